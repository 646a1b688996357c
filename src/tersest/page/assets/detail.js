// The evidence for one row.

const MOST_COMPARED = 20;

const verbatim = (text) => html("bdi", { class: "verbatim" }, `“${text}”`);

function factList(facts) {
  const pairs = facts.filter(Boolean);
  return html("dl", {}, pairs.map(([name, ...value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

function smallTable(headers, body) {
  const across = (name, cells) =>
    html("tr", {}, cells.map((cell, place) => html(name, { "data-label": headers[place] }, cell)));
  const lines = body.map((cells) => across("td", cells));
  const table = html("table", { class: "plain" }, html("thead", {}, across("th", headers)), html("tbody", {}, lines));
  return html("div", { class: "scroller" }, table);
}

const cellOf = (column, row) => column.key(row) != null && column.cell(row, Infinity);
const explained = (columns, row) => columns.map((column) =>
  column.key(row) != null && [column.name, cellOf(column, row), " ", html("span", { class: "hint" }, column.hint)]);

function textFact(row) {
  const matched = row.tokens === null ? row.kind : `${row.kind} match of ${plural(row.tokens, "token")}`;
  return [row.tokens === null ? "Behaviour" : "Text", verbatim(row.text), quiet(` ${matched}`)];
}

function answerFacts(row) {
  const { cue, fate, compared } = row.answer;
  return [
    ...explained([ANSWER, P_VALUE], row),
    compared && ["Compared", compared],
    ...explained([RECALL, READABLE, CUE], row),
    cue && ["Cue as text", html("bdi", { class: "prompt" }, `“${cue.prompt}”`)],
    ...explained([CUE_RATIO, CONTEXT], row),
    fate && ["Change", report.fates[fate].join(": ")],
  ];
}

function ruledOut({ levels, upper }) {
  const body = levels.map(([length, prompts, belowRho, complete, capped, undecided]) => {
    const part = belowRho ? `those that need rho below ${belowRho}` : "no part in full";
    const extent = complete ? "every plausible prompt" : part + (length === upper ? " (the witness's length)" : "");
    const caveats = [
      capped && `the cap cut off ${plural(capped, "output")}`,
      undecided && `${plural(undecided, "prompt")} could not be decided`,
    ];
    return [plural(length, "token"), grouped(prompts), [extent, ...caveats].filter(Boolean).join("; ")];
  });
  return [
    html("h3", {}, "Lengths ruled out"),
    body.length ? smallTable(["Length", "Prompts refuted", "Ruled out"], body) : quiet("No length was ruled out."),
  ];
}

function comparison(row) {
  const same = rows.filter((other) => other.text === row.text && other.control === row.control);
  const firsts = new Map(same.reverse().map((other) => [other.panel, other])).set(row.panel, row);
  if (firsts.size < 2) return null;
  const others = [...firsts.values()].sort((a, b) => a.panel - b.panel).slice(0, MOST_COMPARED);
  const wanted = others.every((other) => other.answer) ? [ANSWER, P_VALUE, RECITED, CUE_RATIO, CUE] : BOUNDS_AT_RHO;
  const columns = [MODEL, ...wanted].filter((column) => others.some((other) => column.key(other) != null));
  const headers = columns.map(({ name }) => name);
  const body = others.map((other) => columns.map((column) => cellOf(column, other)));
  return [html("h3", {}, "The same text on each model"), smallTable(headers, body)];
}

function showDetail(row) {
  const theirs = Object.entries(row.cells).map(([column, value]) => [report.columns[column], value]);
  const heading = [html("bdi", {}, row.place), " · ", html("bdi", {}, report.models[row.panel]), " "];
  const detail = byId("detail");
  detail.hidden = false;
  detail.replaceChildren();
  filled(detail, {}, [
    html("h2", {}, heading, row.control && tag("control", "control")),
    factList([row.bad ? ["Error", row.error] : textFact(row), ...(row.answer ? answerFacts(row) : []), ...theirs]),
    row.answer?.measures && [html("h3", {}, "The usual measures"), factList(explained(MEASURES, row))],
    !row.bad && [
      html("h3", {}, `Bounds at rho ${row.rho}`),
      factList([...row.facts.map((place) => report.facts[place]), ...explained([WITNESS, VERDICT, RATIO], row)]),
    ],
    row.notices.map((notice) => html("p", { class: "notice" }, `Note: ${notice}`)),
    !row.bad && [
      html("div", { class: "columns plots" },
        row.history.length && historyChart(row), row.frontier.length && frontierChart(row)),
      ruledOut(row),
      comparison(row),
    ],
  ]);
}
