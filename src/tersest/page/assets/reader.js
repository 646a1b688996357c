// Moving between a document's passages. The text comes cut into parts, so no offset is counted here.

function startReader(reader) {
  const [running, chosen] = [".running", ".chosen"].map((name) => reader.querySelector(name));
  const cues = reader.querySelectorAll(".stretches li");
  if (!cues.length) return;
  // Where passages overlap, one may show in several parts.
  const parts = Array.from(cues, () => []);
  for (const part of running.children) parts[part.dataset.stretch].push(part);
  const spots = reader.querySelectorAll(".map rect");
  let current = 0;

  function choose(number, scroll) {
    for (const part of [...parts[current], spots[current]]) part.removeAttribute("aria-current");
    current = (number + cues.length) % cues.length;
    for (const part of [...parts[current], spots[current]]) part.setAttribute("aria-current", true);
    const title = html("b", {}, `Passage ${grouped(current + 1)} of ${grouped(cues.length)}. `);
    chosen.replaceChildren(title, ...cues[current].cloneNode(true).childNodes);
    if (scroll) running.scrollTop = parts[current][0].offsetTop - running.clientHeight / 4;
  }

  parts.forEach(([first], number) => filled(first, {
    tabindex: 0, role: "button", "data-signs": `${number + 1} ${"•".repeat(Number(first.className.at(-1)) + 1)}`,
  }, []));
  reader.addEventListener("click", ({ target }) => {
    const { step, stretch } = target.dataset;
    if (step) choose(current + Number(step), true);
    else if (stretch) choose(Number(stretch), !running.contains(target));
  });
  reader.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [step, { stretch }] = [{ n: 1, p: -1 }[event.key.toLowerCase()], event.target.dataset];
    if (step) choose(current + step, true);
    else if (stretch && (event.key === "Enter" || event.key === " ")) choose(Number(stretch), false);
    else return;
    event.preventDefault();
  });
  choose(0, reader.open);
  reader.addEventListener("toggle", () => reader.open && choose(current, true));
}
