// Builds elements. A string only ever becomes a text node or an attribute's value, so users' text stays text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

/** Replace an element's children. Lists are flattened, and false and null are left out. */
export function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** `tag` may have classes after it, as in "p.faint". */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = fill(document.createElement(name), attributes, children);
  element.classList.add(...classes);
  return element;
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Users' text, kept from reordering the words around it. */
export const text = (value) => h("bdi", {}, String(value));
export const code = (value) => h("code", {}, value);

/** A click handler for a button that Undo replaces, so that a double click does not undo itself. */
export const once = (act) => (event) => event.detail > 1 || act();

const drawn = new WeakMap();

/** Redraw a part only when its data has changed, and keep its focus and scrolling. */
export function redraw(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.focus;
  const scrolled = element.querySelector(".scroll")?.scrollLeft;
  put(element, draw());
  if (scrolled) element.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (focused) element.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

// A pointer that has been left on a part must not freeze it for good.
const IDLE_MS = 60_000;
let touchedAt = -Infinity;
for (const type of ["pointermove", "pointerdown", "keydown"]) addEventListener(type, () => (touchedAt = performance.now()), true);

/** Whether someone is pointing at, or has the keyboard in, anything that the selector matches. */
export function isInUse(selector) {
  return performance.now() < touchedAt + IDLE_MS && document.querySelector(`${selector}:is(:hover, :focus-visible, :has(:focus-visible))`) !== null;
}

export function announce(words) {
  put(document.getElementById("announcer"), words);
}
