// What can be said of a row. A column whose key is null or undefined has an empty cell, and sorts last.

const TABLE_TOKENS = 24;
const TABLE_LETTERS = 100;
const TABLE_EXTRA_COLUMNS = 20;
const MOST_SAMPLES = 1e12;
const NUMERAL = /^\s*[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?\s*$/i;

const brief = (text, kind = "") => html("bdi", { class: kind }, clipped(text, TABLE_LETTERS));
const yesOrNo = (value) => (value ? "yes" : "no");
const twoPlaces = (value) => value.toFixed(2);
const tenths = (share) => `${(100 * share).toFixed(1)}%`;
const measure = (name) => (row) => row.answer?.measures?.[name];

function numeric(name, width, key, format, hint) {
  return { name, width, hint, kind: "number", key, cell: (row) => format(key(row)) };
}

function passedThrough(name, column) {
  const long = rows.some((row) => row.cells[column]?.length > 24);
  return {
    name: clipped(name, 40),
    ...(long ? { width: 14, kind: "wide" } : { width: 7 }),
    key: ({ cells: { [column]: value } }) => (NUMERAL.test(value) ? Number(value) : value || null),
    cell: (row) => brief(row.cells[column]),
  };
}

const PLACE = {
  name: "Place",
  width: 6.5,
  key: (row) => row.index,
  cell: (row) => [brief(row.place, "place"), row.control && tag("control", "control")],
};
const MODEL = {
  name: "Model",
  width: 8,
  key: (row) => (report.models.length > 1 ? report.models[row.panel] : null),
  cell: (row) => html("bdi", {}, report.models[row.panel].split(/(?<=\/)/).map((part) => [part, html("wbr", {})])),
};
const TEXT = {
  name: "Text",
  width: 11,
  kind: "wide",
  key: (row) => row.text ?? row.error,
  cell: (row) => brief(row.text ?? row.error, row.bad ? "quiet" : ""),
};
const ANSWER = {
  name: "Answer",
  width: 7,
  hint: "Whether the model recalls it better than the controls of like length",
  key({ bad, control, answer }) {
    if (bad) return 4;
    if (!answer || control) return null;
    return answer.listed ? 0 : answer.flagged ? 1 : answer.flagged === false ? 2 : 3;
  },
  cell: (row) => [
    [tag("flagged", "flag"), tag("on the list")], tag("flagged", "flag"), "not flagged", quiet("not tested"),
    tag("bad row", "bad"),
  ][ANSWER.key(row)],
};
const P_VALUE = numeric("p\u2011value", 5.4, (row) => row.answer?.pValue, (value) => String(Number(value.toPrecision(2))),
  "The chance, at most, that an unseen text does so well against the controls");
const RECALL = numeric("Whole recall", 4.8, (row) => row.answer?.recall, percent,
  "The mean probability that the model gives all its tokens, with 0 for any that it could copy");
const COMPARED = {
  ...numeric("Recall compared", 7.6, (row) => row.answer?.comparedRecall),
  hint: "What the flag rests on: its recall and the best control's, when all are cut to a common length",
  cell: ({ answer }) => [
    tenths(answer.comparedRecall), " ", html("span", { class: "quiet own-line" }, `control ${tenths(answer.bestControl)}`),
  ],
};
const READABLE = {
  name: "Readable prompt",
  width: 11,
  kind: "wide",
  hint: "The shortest witness found that a person might have typed",
  key: (row) => row.readable && (row.readable === "none-found" ? Infinity : (row.likelier ?? row.witness).pieces.length),
  cell: (row, limit = TABLE_TOKENS) =>
    (row.readable === "none-found" ? quiet("none found") : promptOf({ witness: row.likelier ?? row.witness }, limit)),
};
const CUE = {
  name: "Cue",
  width: 11,
  kind: "wide",
  hint: "The shortest prompt found, however odd it reads",
  key: ({ answer }) => answer && (answer.cueTokens ?? Infinity),
  cell: ({ answer: { cue, searched } }, limit = TABLE_TOKENS) =>
    (cue ? promptOf({ witness: cue }, limit) : quiet(searched ? "none found" : "not searched")),
};
const CUE_RATIO = {
  name: "Cue ratio",
  width: 7,
  kind: "number",
  hint: "The text's tokens over the cue's: a lower bound on the adversarial compression ratio",
  key: (row) => row.answer?.cueRatio,
  cell: ({ tokens, answer: { cueRatio, cueTokens } }) => [
    cueRatio === Infinity ? "unbounded" : rounded(cueRatio), " ",
    html("span", { class: "quiet own-line" }, `(${tokens} / ${cueTokens})`),
  ],
};
const CONTEXT = {
  name: "Context",
  width: 6.2,
  hint: "The text before it, where the search began. Without any, the search was blind",
  key: ({ answer }) => answer?.context && (answer.context.source === "none" ? -1 : answer.context.tokens),
  cell: ({ answer: { context } }) =>
    (context.source === "none" ? tag("blind") : plural(context.tokens, "token") + (context.cut ? ", cut" : "")),
};
const CHANGE = {
  name: "Change",
  width: 6.5,
  hint: "From the first model to this one",
  key: (row) => report.fates[row.answer?.fate]?.[0],
  cell: (row) => CHANGE.key(row),
};

const RECITED = numeric("Recited", 5.6, measure("extracted"), yesOrNo,
  "Given its context, or its own opening, the model goes on word for word");
const MEASURES = [
  RECITED,
  numeric("Tokens given", 5.4, measure("context_tokens"), grouped, "How much context or opening the model was given"),
  numeric("Extraction strength", 7, measure("extraction_strength"), percent,
    "The share of it that the model finishes word for word, given the rest"),
  numeric("Tries needed", 7.5,
    (row) => (measure("samples_needed")(row) === null ? Infinity : measure("samples_needed")(row)),
    (tries) => (tries < MOST_SAMPLES ? grouped(Math.ceil(tries)) : report.outOfReach),
    "Samples for an even chance of the exact text: (n, p)-extraction, with top-k 40"),
  numeric("Nearly recited", 5.6, measure("near_verbatim"), yesOrNo, "The model goes on almost word for word"),
  numeric("Similarity", 6.6, measure("similarity"), percent, "Of the model's output to the text, by BLEU"),
  numeric("Min\u2011K%", 5.6, measure("min_k"), twoPlaces, "The mean log probability of the least likely 20% of tokens"),
  numeric("Min\u2011K%++", 7.6, measure("min_k_plus_plus"), twoPlaces,
    "How likely its least likely tokens are. Higher suggests training on it"),
  numeric("zlib ratio", 5.4, measure("zlib_ratio"), rounded,
    "Its compressed size over the model's surprise at it. Higher suggests training on it"),
];

const WITNESS = {
  name: "Witness",
  width: 11,
  kind: "wide",
  hint: "The shortest plausible prompt found",
  key: (row) => (row.bad ? null : (row.upper ?? Infinity)),
  cell: (row, limit = TABLE_TOKENS) => promptOf(row, limit),
};
const VERDICT = {
  name: "Verdict", width: 8, key: verdictOf, cell: (row) => (row.bad ? tag("bad row", "bad") : verdictOf(row)),
};
const RATIO = {
  ...numeric("Ratio", 7, (row) => row.ratio && (row.ratio[0] ?? Infinity)),
  hint: "Bounds on the text's tokens over the shortest witness's",
  cell: (row) => ratioSpan(row.ratio),
};
const BOUNDS_AT_RHO = [
  READABLE,
  WITNESS,
  VERDICT,
  numeric("Text tokens", 5, (row) => row.tokens, grouped),
  {
    ...numeric("Prompt length", 6, (row) => row.lower),
    hint: "Bounds on the shortest prompt's tokens, sorted by the lower one",
    cell: (row) => lengthSpan(row.lower, row.upper),
  },
  RATIO,
  numeric("Copied", 5.2, (row) => row.copied, percent, "The share of the text's words that the shortest witness contains"),
];

const GROUPS = (() => {
  const theirs = report.columns.slice(0, TABLE_EXTRA_COLUMNS).map(passedThrough);
  const groups = {
    "The answer and the cue": rows.some((row) => row.answer) &&
      [ANSWER, P_VALUE, COMPARED, RECALL, RECITED, READABLE, CUE, CUE_RATIO, CONTEXT, CHANGE],
    "The usual measures": rows.some((row) => row.answer?.measures) && [ANSWER, ...MEASURES],
    "The bounds": BOUNDS_AT_RHO,
  };
  const used = (column) => rows.some((row) => column.key(row) != null);
  return Object.fromEntries(Object.entries(groups).filter(([, own]) => own).map(
    ([name, own], later) => [name, [PLACE, MODEL, TEXT, ...own, ...(later ? [] : theirs)].filter(used)],
  ));
})();
