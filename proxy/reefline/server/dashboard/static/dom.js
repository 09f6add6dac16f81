// Elements are built from text nodes alone, so nothing in a conversation can become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  return show(element, children);
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);

/** Replace an element's children. Empty ones are dropped, so that `condition && child` works. */
export function show(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const short = (number) => compact.format(number);
export const full = (number) => number.toLocaleString("en");
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const plural = (count, noun) => `${full(count)} ${noun}${count === 1 ? "" : "s"}`;
export const fact = (name, value) => html("div", {}, html("dt", {}, name), html("dd", {}, value));

export function when(seconds) {
  const date = new Date(seconds * 1000);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { timeStyle: "short" } : { month: "short", day: "numeric" });
}

/** Spell out what would be invisible or would reorder the text around it. */
export const visible = (text) =>
  text.replace(
    /(?!\r\n)[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

// The token leaves the address bar at once, so that it stays out of bookmarks and screenshots.
function token() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    sessionStorage.setItem("reefline-token", given);
    history.replaceState(null, "", location.pathname);
  }
  return sessionStorage.getItem("reefline-token") ?? "";
}

export async function api(view, parameters = {}) {
  const headers = { "X-Reefline-Token": token() };
  const reply = await fetch(`api/${view}?${new URLSearchParams(parameters)}`, { headers });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.error.message), { status: reply.status });
  return body;
}
