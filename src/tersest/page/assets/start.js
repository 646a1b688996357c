const binned = binnedRatios(rows.filter((row) => row.verdict), report.thresholds);
byId("distribution").hidden = !binned.models.length;
byId("histograms").append(...binned.models.map((model) => html("div", { class: "card" }, histogram(model, binned))));

if (rows.length) {
  const mostTelling = [SUBSETS.Flagged, SUBSETS.Compressible, (row) => row.witness, (row) => !row.bad];
  const selected = mostTelling.map((test) => rows.find(test)).find(Boolean) ?? rows[0];
  startTable(selected);
  showDetail(selected);
}
