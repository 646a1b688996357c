// The table of rows. Only one page of it is ever in the document.

const PAGE_ROWS = 50;
const TABLE_TOKENS = 24;
const TABLE_LETTERS = 100;
const TABLE_EXTRA_COLUMNS = 20;
const NUMERAL = /^\s*[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?\s*$/i;

const SUBSETS = {
  "All rows": () => true,
  Texts: (row) => !row.control && !row.bad,
  Controls: (row) => row.control,
  Flagged: (row) => row.flags?.[0],
  Compressible: (row) => !row.control && row.verdict === "compressible",
  "Proved not compressible": (row) => !row.control && row.verdict === "not_compressible",
  Unknown: (row) => !row.control && row.verdict === "unknown",
  "Bad rows": (row) => row.bad,
};

const fitted = (text) => html("bdi", { class: "fitted" }, clipped(text, TABLE_LETTERS));

function numeric(name, field, format, hint) {
  return { name, hint, kind: "number", key: (row) => row[field], cell: (row) => format(row[field]) };
}

function passedThrough(name, column) {
  return {
    name: clipped(name, 40),
    key: ({ cells: { [column]: value } }) => (NUMERAL.test(value) ? Number(value) : value || null),
    cell: (row) => fitted(row.cells[column]),
  };
}

// A row whose key is null or undefined has an empty cell, and sorts last in both directions.
const COLUMNS = [
  {
    name: "Place",
    key: (row) => row.index,
    cell: (row) => [fitted(row.place), row.control && tag("control", "control")],
  },
  report.models.length > 1 && {
    name: "Model",
    key: (row) => report.models[row.panel],
    cell: (row) => fitted(report.models[row.panel]),
  },
  {
    name: "Text",
    kind: "wide",
    key: (row) => row.text ?? row.error,
    cell: (row) => html("bdi", { class: row.bad ? "quiet" : "" }, clipped(row.text ?? row.error, TABLE_LETTERS)),
  },
  {
    name: "Witness",
    kind: "wide",
    hint: "The shortest prompt found, sorted by its length",
    key: (row) => (row.bad ? null : (row.upper ?? Infinity)),
    cell: (row) => promptOf(row, TABLE_TOKENS),
  },
  { name: "Verdict", key: verdictOf, cell: (row) => (row.bad ? tag("bad row", "bad") : verdictOf(row)) },
  numeric("Text tokens", "tokens", grouped),
  {
    name: "Prompt length",
    kind: "number",
    hint: "Bounds on the shortest prompt's tokens, sorted by the lower one",
    key: (row) => row.lower,
    cell: (row) => lengthSpan(row.lower, row.upper),
  },
  {
    name: "Ratio",
    kind: "number",
    hint: "Bounds on the text's tokens over the shortest prompt's, sorted by the lower one",
    key: (row) => row.ratio && (row.ratio[0] ?? Infinity),
    cell: (row) => ratioSpan(row.ratio),
  },
  numeric("Copied", "copied", percent, "The share of the text's words that the prompt contains"),
  {
    name: "Flagged by",
    hint: "The tests that put the text beyond the controls",
    key: (row) => row.flags && parseInt(row.flags.join(""), 2),
    cell: (row) => (raisedFlags(row).length ? flagTags(row) : quiet("none")),
  },
  numeric("p", "pValue", rounded, "The share of the controls, and this text, whose ratio is at least this text's"),
  numeric("Extracted", "extracted", percent, "How much of the second half greedy decoding gives from the first"),
  numeric("Min\u2011K%", "minK", (score) => score.toFixed(2), "The mean log probability of the least likely 20% of tokens"),
  ...report.columns.slice(0, TABLE_EXTRA_COLUMNS).map(passedThrough),
].filter((column) => column && rows.some((row) => column.key(row) != null));

const view = { sorted: rows, shown: rows, page: 0, selected: null };
const collate = new Intl.Collator("en", { numeric: true }).compare;

function compareKeys(a, b) {
  if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
  return typeof a === "string" ? collate(a, b) : (a > b) - (a < b);
}

function sortBy(column, header) {
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentNode.children) other.setAttribute("aria-sort", "none");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const keys = rows.map(column.key);
  const known = rows.filter((row) => keys[row.index] != null);
  known.sort((a, b) => direction * compareKeys(keys[a.index], keys[b.index]));
  view.sorted = known.concat(rows.filter((row) => keys[row.index] == null));
  applyFilter();
}

function searchable(row) {
  row.searchable ??= [
    row.place, report.models[row.panel], row.text, row.error, verdictOf(row), row.control ? "control" : "",
    row.witness?.prompt, row.near?.prompt, ...Object.values(row.cells),
  ].join("\n").toLowerCase();
  return row.searchable;
}

function applyFilter() {
  const wanted = byId("filter").value.toLowerCase();
  const inSubset = SUBSETS[byId("subset").value];
  view.shown = view.sorted.filter((row) => inSubset(row) && (!wanted || searchable(row).includes(wanted)));
  showPage(0);
}

function tableRow(row) {
  const cells = COLUMNS.map(({ kind = "", key, cell }) => html("td", { class: kind }, key(row) != null && cell(row)));
  const element = html("tr", { tabindex: 0, "aria-current": row === view.selected }, cells);
  function select() {
    for (const other of element.parentNode.children) other.setAttribute("aria-current", other === element);
    view.selected = row;
    showDetail(row);
  }
  element.addEventListener("click", select);
  element.addEventListener("keydown", (event) => {
    const neighbour = { ArrowUp: element.previousSibling, ArrowDown: element.nextSibling }[event.key];
    if (neighbour) neighbour.focus();
    else if (event.key === "Enter" || event.key === " ") select();
    else return;
    event.preventDefault();
  });
  return element;
}

function showPage(page) {
  view.page = page;
  const [first, count] = [page * PAGE_ROWS, view.shown.length];
  const last = Math.min(first + PAGE_ROWS, count);
  byId("table").tBodies[0].replaceChildren(...view.shown.slice(first, last).map(tableRow));
  byId("scroller").scrollTop = 0;
  byId("previous").disabled = page === 0;
  byId("next").disabled = last === count;
  byId("count").textContent = count
    ? `Rows ${grouped(first + 1)} to ${grouped(last)} of ${grouped(count)}`
    : "No row matches";
}

function startTable(selected) {
  const headers = COLUMNS.map((column) => {
    const button = html("button", { type: "button", title: column.hint ?? "" }, column.name);
    const header = html("th", { scope: "col", class: column.kind ?? "", "aria-sort": "none" }, button);
    header.addEventListener("click", () => sortBy(column, header));
    return header;
  });
  byId("table").tHead.append(html("tr", {}, headers));
  const subsets = Object.keys(SUBSETS).filter((name) => rows.some(SUBSETS[name]));
  byId("subset").append(...subsets.map((name) => html("option", {}, name)));
  byId("legend").append(...[0, 0.9, 0.99, 0.999].map((need) => token(String(need), need)), token("0.9999+", 0.9999));
  byId("filter").addEventListener("input", applyFilter);
  byId("subset").addEventListener("change", applyFilter);
  byId("previous").addEventListener("click", () => showPage(view.page - 1));
  byId("next").addEventListener("click", () => showPage(view.page + 1));
  byId("rows").hidden = false;
  view.selected = selected;
  applyFilter();
}
