// Elements are built from nodes and never from markup, so that text stays text.

const DARKEST_NINES = 4;
const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function html(name, attributes, ...children) {
  return filled(document.createElement(name), attributes, children);
}

function svg(name, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
}

const tag = (label, kind = "") => html("span", { class: `tag ${kind}` }, label);
const quiet = (text) => html("span", { class: "quiet" }, text);

function clipped(text, limit) {
  if (text.length <= limit) return text;
  return `${text.slice(0, limit).replace(/\p{Cs}$/u, "")}…`;
}

function spaced(text) {
  return text.split(/(\s)/).map((part, odd) => (odd % 2 ? html("span", { class: "space" }, part) : part));
}

function token(piece, need) {
  const element = html("span", { class: "token", title: `needs rho ${need}` }, spaced(piece));
  element.style.setProperty("--depth", Math.min(nines(need), DARKEST_NINES).toFixed(4));
  return element;
}

function plainPrompt(prompt, limit) {
  return prompt ? html("bdi", { class: "prompt" }, spaced(clipped(prompt, limit))) : quiet("the empty prompt");
}

function promptOf({ witness, near }, tokenLimit = Infinity) {
  const letterLimit = tokenLimit * 5;
  if (!witness) return [tag("no witness"), near && [quiet(" nearest: "), plainPrompt(near, letterLimit)]];
  const { prompt, pieces, needs } = witness;
  if (!pieces.length || pieces.length !== needs.length) return plainPrompt(prompt, letterLimit);
  const shown = pieces.slice(0, tokenLimit).map((piece, place) => token(piece, needs[place]));
  return [shown, pieces.length > tokenLimit && "…"];
}
