// Elements are built from text nodes alone, so nothing in a conversation can become markup.

/** Empty children are dropped, so that `condition && child` works. */
const nodes = (children) =>
  children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of nodes(children)) element.append(child);
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);
export const badge = (text, kind = "") => html("span", { class: `badge ${kind}` }, text);
export const fact = (name, value) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
export const warning = (...children) => html("p", { class: "warning" }, children);
export const legend = (items) =>
  html(
    "ul",
    { class: "legend" },
    items.filter(Boolean).map(([kind, text]) => html("li", { class: kind }, text)),
  );

/** Give an element these children by changing what it has, so that focus, scrolling and selection survive. */
export function show(element, ...children) {
  const focused = document.activeElement;
  patch(element, nodes(children));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

function patch(parent, wanted) {
  const keyOf = (node) => node.dataset?.key;
  const keyed = new Map([...parent.childNodes].filter(keyOf).map((node) => [keyOf(node), node]));
  let here = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : here && !keyOf(here) && here;
    keyed.delete(keyOf(node));
    const next = old?.nodeName === node.nodeName ? update(old, node) : node;
    if (next === here) here = here.nextSibling;
    else parent.insertBefore(next, here);
  }
  while (here) {
    const gone = here;
    here = here.nextSibling;
    gone.remove();
  }
}

function update(old, node) {
  if (old.isEqualNode(node)) return old;
  if (node instanceof Text) return Object.assign(old, { data: node.data });
  for (const name of old.getAttributeNames())
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patch(old, [...node.childNodes]);
  return old;
}

const drawnWith = new Map();

/** Whether these values differ from those last given under this name. Costly parts are drawn only then. */
export function changed(name, ...values) {
  const last = drawnWith.get(name);
  drawnWith.set(name, values);
  return !last || values.some((value, index) => value !== last[index]);
}

/** Scroll a list, and not the page, until its current item shows. */
export function reveal(list) {
  const item = list.querySelector("[aria-current=true]")?.getBoundingClientRect();
  const box = list.getBoundingClientRect();
  if (item) list.scrollTop += Math.min(item.top - box.top, Math.max(item.bottom - box.bottom, 0));
}
