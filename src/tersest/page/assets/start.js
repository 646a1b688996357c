const inCard = (figure) => html("div", { class: "card" }, figure);

const recalls = report.recalls.flatMap((counts, panel) => (total(counts[0]) ? [recallChart(counts, panel)] : []));
byId("recall").hidden = !recalls.length;
byId("recalls").append(...recalls.map(inCard));

const binned = binnedRatios(rows.filter((row) => row.verdict && row.answer?.searched !== false), report.models);
byId("distribution").hidden = !binned.models.length;
byId("histograms").append(...binned.models.map((model) => inCard(histogram(model, binned))));

document.querySelectorAll(".reader").forEach(startReader);

if (rows.length) {
  const mostTelling = [SUBSETS.Flagged, SUBSETS.Compressible, (row) => row.witness, (row) => !row.bad];
  const selected = mostTelling.map((test) => rows.find(test)).find(Boolean) ?? rows[0];
  startTable(selected);
  showDetail(selected);
}

// Paper cannot be unfolded.
let folded = [];
addEventListener("beforeprint", () => {
  folded = document.querySelectorAll("details:not([open])");
  for (const each of folded) each.open = true;
});
addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
