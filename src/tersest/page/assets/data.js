// The embedded results, with names for the positions that payload.py gives them, and their wording.

const VERDICTS = {
  compressible: "compressible",
  not_compressible: "proved not compressible",
  unknown: "unknown",
};
const TESTS = ["ratio", "extraction", "Min-K%"];

function readRow([panel, control, place, cells, notices, error, search, reading, answer], index) {
  const [text, kind, tokens, status, lower, upper, ratio, witness, rho, spent, ended, history, frontier, levels] =
    search ?? [];
  const [verdict, copied, flags, pValue, extracted, minK, near] = reading ?? [];
  return {
    index, panel, control, place, cells, notices, error, bad: !search,
    text, kind, tokens, status, lower, upper, ratio, rho, spent, ended, history, frontier, levels,
    verdict, copied, flags, pValue, extracted, minK,
    answer: answer && readAnswer(answer),
    witness: witness && readWitness(witness),
    near: near && { prompt: near[0], output: near[1], distance: near[2] },
  };
}

function readAnswer(answer) {
  const [flagged, pValue, listed, recall, cue, cueTokens, cueRatio, context, measures, searched, fate, compared] = answer;
  return {
    flagged, pValue, listed, recall, cueTokens, context, measures, searched, fate, compared,
    cue: cue && readWitness(cue),
    cueRatio: cue && (cueRatio ?? Infinity),
  };
}

function readWitness([prompt, pieces, needs, rhoNeeded, bits, output, stopped, capped]) {
  return { prompt, pieces, needs, rhoNeeded, bits, output, stopped, capped };
}

const [report, rows] = (([head, body]) => [head, body.map(readRow)])(
  JSON.parse(document.getElementById("data").textContent),
);

const grouped = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const rounded = (value) => String(Number(value.toPrecision(3)));
const nines = (mass) => -Math.log10(1 - mass);
const verdictOf = (row) => (row.bad ? "bad row" : (VERDICTS[row.verdict] ?? row.status));
const isFlagged = (row) => (row.answer ? row.answer.flagged : row.flags?.[0]);
const raisedFlags = (row) => TESTS.filter((_, test) => row.flags?.[test]);

function percent(share) {
  const whole = Math.round(share * 100);
  return `${share < 1 ? Math.min(whole, 99) : whole}%`;
}

function lengthSpan(lower, upper) {
  if (upper === null) return lower ? `at least ${lower}` : "unknown";
  return lower === upper ? `exactly ${upper}` : `${lower} to ${upper}`;
}

function ratioSpan([lower, upper]) {
  const [from, to] = [lower, upper].map((end) => (end === null ? "unbounded" : rounded(end)));
  return lower === upper ? from : `${from} to ${to}`;
}
