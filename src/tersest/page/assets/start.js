if (report.histograms.models.length) {
  byId("distribution").hidden = false;
  byId("histograms").append(
    ...report.histograms.models.map((model) => html("div", { class: "card" }, histogram(model))),
  );
}

if (rows.length) {
  const mostTelling = [SUBSETS.Flagged, SUBSETS.Compressible, (row) => row.witness, (row) => !row.bad];
  const selected = mostTelling.map((test) => rows.find(test)).find(Boolean) ?? rows[0];
  startTable(selected);
  showDetail(selected);
}
