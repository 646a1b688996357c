// The table of rows. Only one page of it is ever in the document.

const PAGE_ROWS = 50;

const SUBSETS = {
  "All rows": () => true,
  Texts: (row) => !row.control && !row.bad,
  Controls: (row) => row.control,
  Flagged: (row) => row.answer?.flagged,
  "On the list": (row) => row.answer?.listed,
  Recited: (row) => !row.control && row.answer?.measures?.extracted,
  "With a cue": (row) => !row.control && row.answer?.cueRatio > 1,
  Forgotten: (row) => row.answer?.fate === "forgotten",
  "Only looks forgotten": (row) => row.answer?.fate === "hidden",
  New: (row) => row.answer?.fate === "new",
  Compressible: (row) => !row.control && row.verdict === "compressible",
  "Proved not compressible": (row) => !row.control && row.verdict === "not_compressible",
  Unknown: (row) => !row.control && row.verdict === "unknown",
  "Bad rows": (row) => row.bad,
};

const view = { columns: [], sorted: rows, shown: rows, page: 0, selected: null };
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
    row.witness?.prompt, row.likelier?.prompt, row.answer?.cue?.prompt, row.near,
  ].join("\n").toLowerCase();
  return row.searchable;
}

function applyFilter() {
  const wanted = byId("filter").value.toLowerCase();
  const inSubset = SUBSETS[byId("subset").value];
  // All the lines of an input's row share its cells, which may be long.
  const inCells = new Set(report.cells.filter((cells) => Object.values(cells).join("\n").toLowerCase().includes(wanted)));
  view.shown = view.sorted.filter((row) => inSubset(row) && (inCells.has(row.cells) || searchable(row).includes(wanted)));
  showPage(0);
}

// Each row is a line of cells that wraps. A column has one width in every row, so all rows wrap alike.
function tableCell(name, { kind = "", width, name: heading }, attributes, content) {
  const element = html(name, { class: kind, "data-label": heading, ...attributes }, content);
  element.style.setProperty("--width", `${width}em`);
  return element;
}

// A cell below its row's first line is far from its heading, and so gets its own.
function labelWrappedCells() {
  const table = byId("table");
  const wrapped = [...table.rows[0].cells].map((cell, _, [first]) => cell.offsetTop > first.offsetTop);
  table.classList.toggle("wrapped", wrapped.includes(true));
  for (const line of table.tBodies[0].rows) {
    wrapped.forEach((below, place) => line.cells[place].classList.toggle("labelled", below));
  }
}

function tableRow(row) {
  const cells = view.columns.map((column) => tableCell("td", column, {}, column.key(row) != null && column.cell(row)));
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

function showPage(page, size = PAGE_ROWS) {
  view.page = page;
  const [first, count] = [page * PAGE_ROWS, view.shown.length];
  const last = Math.min(first + size, count);
  byId("table").tBodies[0].replaceChildren(...view.shown.slice(first, last).map(tableRow));
  labelWrappedCells();
  byId("scroller").scrollTop = 0;
  byId("previous").disabled = page === 0;
  byId("next").disabled = last === count;
  byId("count").textContent = count
    ? `Rows ${grouped(first + 1)} to ${grouped(last)} of ${grouped(count)}`
    : "No row matches";
}

function showColumns() {
  view.columns = GROUPS[byId("group").value];
  const headers = view.columns.map((column) => {
    const button = html("button", { type: "button", title: column.hint ?? "" }, column.name);
    const header = tableCell("th", column, { scope: "col", "aria-sort": "none" }, button);
    header.addEventListener("click", () => sortBy(column, header));
    return header;
  });
  byId("table").tHead.replaceChildren(html("tr", {}, headers));
  showPage(view.page);
}

function startTable(selected) {
  byId("group").append(...Object.keys(GROUPS).map((name) => html("option", {}, name)));
  byId("group").hidden = byId("group").length < 2;
  byId("group").addEventListener("change", showColumns);
  addEventListener("resize", labelWrappedCells);
  addEventListener("beforeprint", () => showPage(0, Infinity));
  addEventListener("afterprint", () => showPage(0));
  byId("passed-over").textContent = report.passedOver
    ? `Left out of this table: ${plural(report.passedOver, "window")} that the screen passed over. The CSV file has them.`
    : "";
  const subsets = Object.keys(SUBSETS).filter((name) => rows.some(SUBSETS[name]));
  byId("subset").append(...subsets.map((name) => html("option", {}, name)));
  byId("legend").append(...[0, 0.9, 0.99, 0.999].map((need) => token(String(need), need)), token("0.9999+", 0.9999));
  byId("filter").addEventListener("input", applyFilter);
  byId("subset").addEventListener("change", applyFilter);
  byId("previous").addEventListener("click", () => showPage(view.page - 1));
  byId("next").addEventListener("click", () => showPage(view.page + 1));
  byId("rows").hidden = false;
  view.selected = selected;
  showColumns();
}
