for (const slot of document.querySelectorAll("[data-plot]")) slot.append(plotChart(JSON.parse(slot.dataset.plot)));
