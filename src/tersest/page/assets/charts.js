// Every chart of every page. They are drawn at the width they get, so that their labels keep one size.

const HEIGHT = 250;
const [LEFT, RIGHT, TOP, BOTTOM] = [58, 26, 24, HEIGHT - 44];

const scale = (from, to, start, end, warp = Number) => (value) =>
  start + (to > from ? (warp(value) - warp(from)) / (warp(to) - warp(from)) : 0.5) * (end - start);
const range = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => first + index);
const largest = (values) => values.reduce((high, value) => Math.max(high, value), -Infinity);
const smallest = (values) => -largest(values.map((value) => -value));
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const label = (x, y, text, anchor = "middle", more = {}) =>
  svg("text", { x, y, "text-anchor": anchor, ...more }, text);
const xTick = (x, text) => [line("axis", x, BOTTOM, x, BOTTOM + 4), label(x, BOTTOM + 17, text)];
const yTick = (y, text, width) => [line("grid", LEFT, y, width - RIGHT, y), label(LEFT - 6, y + 4, text, "end")];
const xAxis = (width, y = BOTTOM) => line("axis", LEFT, y, width - RIGHT, y);

function mark(x, text, anchor) {
  const nudge = anchor === "start" ? 3 : -3;
  return [line("mark", x, TOP - 18, x, BOTTOM), label(x + nudge, TOP - 8, text, anchor, { class: "mark-label" })];
}

function roundStep(least) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(least, 1e-300)));
  return unit * [1, 2, 5, 10, 20].find((multiple) => unit * multiple >= least);
}

function wholeTicks(most, count) {
  const step = roundStep(Math.max(1, most / count));
  return range(0, Math.floor(most / step)).map((index) => index * step);
}

// From 0 or below, to the largest value or beyond.
function coveringTicks(values, kind) {
  const [low, high] = [Math.min(0, smallest(values)), Math.max(0, largest(values))];
  if (kind === "log") return [0, ...range(1, Math.ceil(Math.log10(Math.max(high, 10)))).map((power) => 10 ** power)];
  const step = roundStep((high - low || 1) / 5);
  const first = Math.floor(low / step + 1e-9);
  return range(first, Math.max(first + 1, Math.ceil(high / step - 1e-9))).map((index) => index * step);
}

// With less room than leastWidth, the whole chart shrinks instead, so that its labels do not collide.
function chart({ title, keys, xTitle, yTitle, draw, leastWidth = 0 }) {
  const canvas = svg("svg", { width: "100%", height: HEIGHT, role: "img", "aria-label": `${title}: ${xTitle}` });
  const legend = Object.entries(keys).map(([kind, text]) => html("span", { class: kind }, text));
  const holder = html("div", {}, canvas);
  const observer = new ResizeObserver(([{ contentRect }]) => {
    if (!holder.isConnected) return observer.disconnect();
    if (!contentRect.width) return;
    const width = Math.max(contentRect.width, leastWidth);
    const upright = { transform: "rotate(-90)" };
    canvas.replaceChildren();
    filled(canvas, { viewBox: `0 0 ${width} ${HEIGHT}` }, [
      svg("g", {}, draw(width)),
      label((LEFT + width - RIGHT) / 2, HEIGHT - 3, xTitle),
      yTitle && label(-(TOP + BOTTOM) / 2, 11, yTitle, "middle", upright),
    ]);
  });
  observer.observe(holder);
  return html("figure", {}, html("figcaption", {}, title), html("div", { class: "keys" }, legend), holder);
}

// A Plot of blocks.py. Each point is [x, y, low, high], with null for what is unknown or not finite.
function plotChart({ title, x_label, series, percent, x_scale, y_scale, names, scatter, diagonal }) {
  series = series.map(([name, own]) => [name, own.filter(([at, value]) => at !== null && value !== null)]);
  const points = series.flatMap(([, own]) => own);
  const known = (place) => points.map((point) => point[place]).filter((value) => value !== null);
  let [xs, ys] = [known(0), [...known(1), ...known(3)]];
  if (smallest(ys) < 0) ys = [...ys, ...known(2)]; // otherwise an interval that reaches below 0 is cut off there
  if (diagonal) xs = ys = [...xs, ...ys];
  const xKind = names.length ? "linear" : x_scale;
  const measured = [...new Set(xs)].sort((a, b) => a - b);
  const xStops = names.length ? [...names.keys()] : scatter ? coveringTicks(xs, xKind) : measured;
  const yStops = coveringTicks(ys, y_scale);

  function axis(stops, kind, start, end) {
    const place = scale(stops[0], stops.at(-1), start, end, kind === "log" ? Math.log1p : Number);
    return (value) => place(Math.max(value, stops[0]));
  }
  const figures = (value, maximumSignificantDigits) => value.toLocaleString("en", {
    maximumSignificantDigits, notation: value && Math.abs(value) < 1e-4 ? "scientific" : "standard",
  }).toLowerCase();
  const xText = (value) => names[value] ?? figures(value, 6);
  const yText = (value) => (percent ? `${figures(100 * value, 3)}%` : figures(value, 3));

  function draw(width) {
    const margin = names.length ? 24 : 8;
    const [x, y] = [axis(xStops, xKind, LEFT + margin, width - RIGHT - margin), axis(yStops, y_scale, BOTTOM, TOP)];
    const spacedOut = [];
    for (const stop of xStops) if (!spacedOut.length || x(stop) - x(spacedOut.at(-1)) >= 28) spacedOut.push(stop);
    const [least, most] = [yStops[0], yStops.at(-1)];
    return [
      yStops.map((stop) => yTick(y(stop), yText(stop), width)),
      xAxis(width),
      spacedOut.map((stop) => xTick(x(stop), xText(stop))),
      diagonal && line("diagonal", x(least), y(least), x(most), y(most)),
      series.map(([, own], index) => {
        const dodged = (value) => x(value) + (scatter ? 0 : 3 * index);
        const joined = own.map(([at, value]) => `${dodged(at)},${y(value)}`).join(" ");
        return svg("g", { class: `series${index + 1}` },
          !scatter && !names.length && svg("polyline", { points: joined }),
          own.map(([at, value, low, high]) => [
            line("interval", dodged(at), y(low ?? value), dodged(at), y(high ?? value)),
            svg("circle", { cx: dodged(at), cy: y(value), r: 3.5 }, svg("title", {}, `${xText(at)}: ${yText(value)}`)),
          ]));
      }),
    ];
  }

  return chart({
    title,
    keys: Object.fromEntries(series.map(([name], index) => [`series${index + 1}`, name])),
    xTitle: x_label + (xKind === "log" ? " (log scale)" : "") + (known(3).length ? ", with 95% intervals" : ""),
    draw,
    leastWidth: 440,
  });
}

const BINS_PER_DOUBLING = 4;
const LEAST_RATIO_RANGE = [0.5, 4];
// A bin holds its upper edge, so that a ratio of exactly 1 is not drawn on the compressible side.
const binOf = (ratio) => Math.ceil(Math.log2(ratio) * BINS_PER_DOUBLING);

// All the models share the bins. A group's counts are: no witness, one for each pair of edges, unbounded.
function binnedRatios(audited, names) {
  const used = audited.map((row) => row.ratio[0]).filter(Boolean).map(binOf);
  const [low, high] = LEAST_RATIO_RANGE.map(binOf);
  const [first, last] = [Math.min(low + 1, smallest(used)), Math.max(high, largest(used))];
  const empty = () => Array(last - first + 3).fill(0);
  const models = names.map((_, panel) => ({ panel, texts: empty(), controls: empty() }));
  for (const { panel, control, ratio: [ratio] } of audited) {
    const bin = ratio === null ? last + 1 : ratio ? binOf(ratio) : first - 1;
    models[panel][control ? "controls" : "texts"][bin - first + 1] += 1;
  }
  return {
    edges: range(first - 1, last).map((edge) => 2 ** (edge / BINS_PER_DOUBLING)),
    models: models.filter(({ texts, controls }) => total(texts) || total(controls)),
  };
}

const total = (counts) => counts.reduce((sum, count) => sum + count, 0);
const tallestPercent = (counts) => (100 * Math.max(...counts)) / (total(counts) || 1);

const groupKeys = ({ texts, controls }) => ({
  texts: plural(total(texts), "text"),
  ...(total(controls) ? { controls: `${plural(total(controls), "control")}, drawn downwards` } : {}),
});

function histogram(model, { edges, models }) {
  const [above, below] = ["texts", "controls"].map(
    (group) => 10 * Math.ceil(Math.max(...models.map((each) => tallestPercent(each[group]))) / 10),
  );
  const y = scale(-below, above, BOTTOM, TOP);

  function draw(width) {
    const [start, end] = [LEFT + 58, width - RIGHT - 66];
    const x = scale(edges[0], edges.at(-1), start, end, Math.log2);
    const bins = [
      [LEFT + 8, LEFT + 28, "with no witness"],
      ...edges.slice(1).map((edge, bin) => [
        x(edges[bin]) + 0.5, x(edge) - 0.5, `with a ratio above ${rounded(edges[bin])}, up to ${rounded(edge)}`,
      ]),
      [width - RIGHT - 22, width - RIGHT - 2, "with an unbounded ratio: the empty prompt works"],
    ];
    const bars = (group, noun, direction) => bins.map(([left, right, words], bin) => {
      const count = model[group][bin];
      const height = Math.max(1.5, y(0) - y((100 * count) / total(model[group])));
      const box = { x: left, width: Math.max(1, right - left), y: direction > 0 ? y(0) - height : y(0), height };
      return count && svg("rect", { class: group, ...box }, svg("title", {}, `${plural(count, noun)} ${words}`));
    });
    const shares = wholeTicks(above + below, 7).flatMap((share) => (share ? [share, -share] : [0]));
    const stride = Math.ceil(34 / (x(2) - x(1)));
    const powers = edges.filter((edge) => Math.log2(edge) % stride === 0);
    return [
      shares.filter((share) => -below <= share && share <= above)
        .map((share) => yTick(y(share), `${Math.abs(share)}%`, width)),
      bars("texts", "text", 1),
      bars("controls", "control", -1),
      xAxis(width, y(0)),
      line("axis", start, BOTTOM, end, BOTTOM),
      powers.map((edge) => xTick(x(edge), rounded(edge))),
      label(LEFT + 18, BOTTOM + 17, "no"),
      label(LEFT + 18, BOTTOM + 29, "witness"),
      label(width - RIGHT - 12, BOTTOM + 17, "unbounded"),
      mark(x(1), "1", "end"),
    ];
  }

  return chart({
    title: report.models[model.panel],
    keys: groupKeys(model),
    xTitle: "Ratio (log scale)",
    yTitle: "Share of the group",
    draw,
  });
}

// Counts are on a log scale, so that a few windows can be seen beside a book's thousands.
function recallChart([texts, controls], panel) {
  const [above, below] = [texts, controls].map((counts) => Math.log1p(largest(counts)));
  const height = scale(-below, above, BOTTOM, TOP);
  const y = (count, direction) => height(direction * Math.log1p(count));
  function draw(width) {
    const x = scale(0, texts.length, LEFT, width - RIGHT);
    const share = (bin) => percent(bin / texts.length);
    const side = (counts, kind, noun, direction) => [
      (above + below < 7 ? [1, 3, 10, 30, 100] : [1, 10, 100, 1e3, 1e4]).filter((count) => count <= largest(counts))
        .map((count) => yTick(y(count, direction), grouped(count), width)),
      counts.map((count, bin) => count && svg("rect", {
        class: kind, x: x(bin) + 0.5, width: Math.max(1, x(1) - x(0) - 1),
        y: Math.min(y(0, 1), y(count, direction)), height: Math.abs(y(0, 1) - y(count, direction)),
      }, svg("title", {}, `${plural(count, noun)} from ${share(bin)} to ${share(bin + 1)}`))),
    ];
    return [
      side(texts, "texts", "text", 1),
      side(controls, "controls", "control", -1),
      xAxis(width, y(0, 1)),
      range(0, 4).map((quarter) => xTick(x((quarter * texts.length) / 4), percent(quarter / 4))),
    ];
  }
  const keys = groupKeys({ texts, controls });
  return chart({ title: report.models[panel], keys, xTitle: "Recall", yTitle: "Count (log scale)", draw });
}

// Each span is a stretch of the x axis, in pixels, over which both bounds hold still.
function boundSteps(spans, width) {
  const most = spans.reduce((high, { lower, upper }) => Math.max(high, lower, upper ?? 0), 1);
  const open = spans.some(({ upper }) => upper === null);
  const y = scale(0, most, BOTTOM, open ? TOP + 28 : TOP + 6);
  const steps = (bound) => {
    const known = spans.filter((span) => span[bound] !== null);
    const moves = known.map(({ from, to, [bound]: value }, index) =>
      `${known[index - 1]?.to === from ? "L" : "M"}${from},${y(value)}H${to}`);
    const last = known.at(-1);
    return last && [
      svg("path", { class: bound, d: moves.join("") }),
      svg("circle", { class: bound, cx: last.to, cy: y(last[bound]), r: 3 }),
    ];
  };
  return [
    wholeTicks(most, 6).map((length) => yTick(y(length), String(length), width)),
    open && yTick(TOP, "none", width),
    spans.map(({ from, to, lower, upper, words }) => {
      const top = upper === null ? TOP : y(upper);
      const box = { x: from, width: Math.max(0, to - from), y: top, height: Math.max(0, y(lower) - top) };
      return svg("rect", { class: "gap", ...box }, svg("title", {}, `${words}: ${lengthSpan(lower, upper)}`));
    }),
    xAxis(width),
    steps("upper"),
    steps("lower"),
  ];
}

const BOUNDS = {
  keys: { upper: "upper bound (witness)", lower: "lower bound (proof)" },
  yTitle: "Prompt length (tokens)",
};

function historyChart({ history, spent }) {
  const steps = history[0][0] ? [[0, 0, null], ...history] : history;
  const last = Math.max(spent, steps.at(-1)[0], 1);
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
  function draw(width) {
    const x = scale(0, last, LEFT, width - RIGHT);
    const spans = steps.map(([tokens, lower, upper], index) => ({
      from: x(tokens), to: x(steps[index + 1]?.[0] ?? last), lower, upper,
      words: `after ${plural(tokens, "model token")}`,
    }));
    return [boundSteps(spans, width), wholeTicks(last, width / 80).map((at) => xTick(x(at), compact.format(at)))];
  }
  return chart({ ...BOUNDS, title: "Bounds over time", xTitle: "Model tokens spent", draw });
}

function frontierChart({ frontier, rho }) {
  const masses = [rho, ...frontier.map(([edge]) => edge)];
  const decades = Math.max(4, ...masses.filter((mass) => mass < 1).map((mass) => Math.ceil(nines(mass) - 1e-6)));
  // 1 is infinitely far along this scale, so it gets a place of its own at the end.
  const reachesOne = masses.includes(1);
  function draw(width) {
    const along = scale(0, decades + reachesOne, LEFT, width - RIGHT);
    const x = (mass) => along(mass < 1 ? nines(mass) : decades + 1);
    const spans = frontier.map(([edge, lower, upper], index) => ({
      from: x(frontier[index - 1]?.[0] ?? 0), to: x(edge), lower, upper, words: `up to rho ${edge}`,
    }));
    const stride = Math.ceil((7 * decades + 14) / (along(1) - along(0)));
    const ticks = range(0, decades).map((count) =>
      count % stride === 0 && xTick(along(count), count ? `0.${"9".repeat(count)}` : "0"));
    return [
      boundSteps(spans, width),
      ticks,
      reachesOne && [xTick(x(1), "1"), label(along(decades + 0.6), BOTTOM + 17, "…")],
      mark(x(rho), `this run: ${rho}`, x(rho) > width / 2 ? "end" : "start"),
    ];
  }
  return chart({ ...BOUNDS, title: "Bounds by rho", xTitle: "Rho (higher admits odder prompts)", draw });
}
