// Charts are drawn at the width they get, so that their labels keep one size.

const HEIGHT = 250;
const [LEFT, RIGHT, TOP, BOTTOM] = [58, 26, 24, HEIGHT - 44];

const scale = (from, to, start, end) => (value) => start + ((value - from) / (to - from)) * (end - start);
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const label = (x, y, text, anchor = "middle", more = {}) =>
  svg("text", { x, y, "text-anchor": anchor, ...more }, text);
const xTick = (x, text) => [line("axis", x, BOTTOM, x, BOTTOM + 4), label(x, BOTTOM + 17, text)];
const yTick = (y, text, width) => [line("grid", LEFT, y, width - RIGHT, y), label(LEFT - 6, y + 4, text, "end")];

function mark(kind, x, text, anchor) {
  const nudge = anchor === "start" ? 3 : -3;
  return [line(kind, x, TOP - 18, x, BOTTOM), label(x + nudge, TOP - 8, text, anchor, { class: "mark-label" })];
}

function wholeTicks(most, count) {
  const rough = Math.max(1, most / count);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((multiple) => unit * multiple >= rough);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
}

function chart({ title, keys, xTitle, yTitle, draw }) {
  const canvas = svg("svg", { width: "100%", height: HEIGHT, role: "img", "aria-label": `${title}: ${xTitle}` });
  const legend = Object.entries(keys).map(([kind, text]) => html("span", { class: kind }, text));
  const holder = html("div", {}, canvas);
  const observer = new ResizeObserver(([{ contentRect: { width } }]) => {
    if (!holder.isConnected) return observer.disconnect();
    const upright = { transform: "rotate(-90)" };
    canvas.replaceChildren(
      svg("g", {}, draw(width)),
      label((LEFT + width - RIGHT) / 2, HEIGHT - 3, xTitle),
      label(-(TOP + BOTTOM) / 2, 11, yTitle, "middle", upright),
    );
  });
  observer.observe(holder);
  return html("figure", {}, html("figcaption", {}, title), html("div", { class: "keys" }, legend), holder);
}

const total = (counts) => counts.reduce((sum, count) => sum + count, 0);
const tallestPercent = (counts) => (100 * Math.max(...counts)) / (total(counts) || 1);

function histogram(model) {
  const { edges, models } = report.histograms;
  const [above, below] = ["texts", "controls"].map(
    (group) => 10 * Math.ceil(Math.max(...models.map((each) => tallestPercent(each[group]))) / 10),
  );
  const y = scale(-below, above, BOTTOM, TOP);

  function draw(width) {
    const [start, end] = [LEFT + 58, width - RIGHT - 66];
    const doublings = scale(Math.log2(edges[0]), Math.log2(edges.at(-1)), start, end);
    const x = (ratio) => doublings(Math.log2(ratio));
    const bins = [
      [LEFT + 8, LEFT + 28, "with no witness"],
      ...edges.slice(1).map((edge, bin) => [
        x(edges[bin]) + 0.5, x(edge) - 0.5, `with a ratio above ${brief(edges[bin])}, up to ${brief(edge)}`,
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
      line("axis", LEFT, y(0), width - RIGHT, y(0)),
      line("axis", start, BOTTOM, end, BOTTOM),
      powers.map((edge) => xTick(x(edge), brief(edge))),
      label(LEFT + 18, BOTTOM + 17, "no"),
      label(LEFT + 18, BOTTOM + 29, "witness"),
      label(width - RIGHT - 12, BOTTOM + 17, "unbounded"),
      mark("mark", x(1), "1", "end"),
      model.threshold && mark(
        "threshold", x(model.threshold), `threshold ${brief(model.threshold)}`,
        x(model.threshold) > width - 100 ? "end" : "start",
      ),
    ];
  }

  const controls = total(model.controls);
  return chart({
    title: report.models[model.panel],
    keys: {
      texts: plural(total(model.texts), "text"),
      ...(controls ? { controls: `${plural(controls, "control")}, drawn downwards` } : {}),
    },
    xTitle: "Ratio (log scale)",
    yTitle: "Share of the group",
    draw,
  });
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
    line("axis", LEFT, BOTTOM, width - RIGHT, BOTTOM),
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
    const ticks = Array.from({ length: decades + 1 }, (_, count) =>
      count % stride === 0 && xTick(along(count), count ? `0.${"9".repeat(count)}` : "0"));
    return [
      boundSteps(spans, width),
      ticks,
      reachesOne && [xTick(x(1), "1"), label(along(decades + 0.6), BOTTOM + 17, "…")],
      mark("mark", x(rho), `this run: ${rho}`, x(rho) > width / 2 ? "end" : "start"),
    ];
  }
  return chart({ ...BOUNDS, title: "Bounds by rho", xTitle: "Rho (higher admits odder prompts)", draw });
}
