// The keyboard: between requests and reliefs, along a list, and from one part of the page to another.

import { move } from "./address.js";
import { endOf, neighbour } from "./conversation.js";
import { byId } from "./dom.js";

const choose = (point) => point && move({ request: point.id });
const focusOn = (list) => (list.querySelector("[aria-current=true]") ?? list.querySelector("a"))?.focus();

function along(list, item, direction) {
  const items = [...list.querySelectorAll("a.item")];
  items[items.indexOf(item) + direction]?.focus();
}

function toChart(item) {
  if (item.getAttribute("aria-current") !== "true") item.click();
  setTimeout(() => (byId("conversation").hidden ? focusOn(byId("other")) : byId("chart").focus()));
}

function actionsFor({ target, shiftKey }) {
  if (target.matches("input, select")) return { Escape: () => target.value === "" && target.blur() };
  const anywhere = {
    "/": () => byId("search").select(),
    "[": () => choose(neighbour(-1, true)),
    "]": () => choose(neighbour(1, true)),
    ArrowLeft: () => choose(neighbour(-1, shiftKey)),
    ArrowRight: () => choose(neighbour(1, shiftKey)),
    Escape: () => focusOn(byId("conversations")),
  };
  if (target === byId("chart")) {
    return {
      ...anywhere,
      Home: () => choose(endOf(-1)),
      End: () => choose(endOf(1)),
      ArrowDown: () => focusOn(byId("edits")),
    };
  }
  const list = target.matches("a.item") && target.closest("nav");
  if (!list) return anywhere;
  const inList = { ...anywhere, ArrowUp: () => along(list, target, -1), ArrowDown: () => along(list, target, 1) };
  return list === byId("conversations") ? { ...inList, ArrowRight: () => toChart(target) } : inList;
}

document.addEventListener("keydown", (event) => {
  const shortcut = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]/".includes(event.key)); // AltGr types these
  const action = !shortcut && actionsFor(event)[event.key];
  if (!action) return;
  if (event.key !== "Escape") event.preventDefault();
  action();
});
