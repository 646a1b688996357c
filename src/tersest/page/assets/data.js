// The embedded results, with names for the positions that payload.py gives them, and their wording.

function readRow([panel, control, place, cells, notices, error, search, reading, answer], index, inputs) {
  const [text, kind, tokens, status, lower, upper, ratio, witness, rho, spent, history, frontier, levels, readable,
    likelier, facts] = search ?? [];
  const [verdict, copied, near] = reading ?? [];
  return {
    index, panel, control, place, notices, error, bad: !search,
    cells: inputs[cells],
    text, kind, tokens, status, lower, upper, ratio, rho, spent, history, frontier, levels, readable, facts,
    verdict, copied, near,
    answer: answer && readAnswer(answer),
    witness: witness && readWitness(witness),
    likelier: likelier && readWitness(likelier),
  };
}

function readAnswer(answer) {
  const [flagged, pValue, listed, recall, cue, cueTokens, cueRatio, context, measures, searched, fate, compared, recalls] =
    answer;
  return {
    flagged, pValue, listed, recall, cueTokens, context, measures, searched, fate, compared,
    comparedRecall: recalls?.[0],
    bestControl: recalls?.[1],
    cue: cue && readWitness(cue),
    cueRatio: cue && (cueRatio ?? Infinity),
  };
}

function readWitness([prompt, pieces, needs]) {
  return { prompt, pieces, needs };
}

const [report, rows] = (([head, body]) => [head, body.map((row, index) => readRow(row, index, head.cells))])(
  JSON.parse(document.getElementById("data").textContent),
);

const grouped = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const rounded = (value) => String(Number(value.toPrecision(3)));
const nines = (mass) => -Math.log10(1 - mass);
const verdictOf = (row) => (row.bad ? "bad row" : (report.verdicts[row.verdict] ?? row.status));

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
