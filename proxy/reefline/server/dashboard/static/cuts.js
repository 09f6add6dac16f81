// A request's cuts and chapters, each a link to its original. During a search, the places that it found.

import { link } from "./address.js";
import { get } from "./data.js";
import { badge, byId, changed, html, reveal, show } from "./dom.js";
import { drawPanes } from "./panes.js";
import { hitsOf } from "./search.js";
import { dotted, short, visible } from "./words.js";

function entry(each, chosen) {
  const current = each.id === chosen.id && [undefined, String(each.message)].includes(chosen.message);
  const sizes = `${short(each.tokens_before)} → ${short(each.tokens_after)} tokens`;
  const isChapter = each.reason === "chapter";
  const href = link({ cut: each.id, message: isChapter ? "" : each.message });
  const title = dotted(each.title, !isChapter && `message ${each.message}`);
  return [
    html(
      "a",
      { class: "item", href, title, "aria-current": current },
      html("b", { class: "name" }, visible(each.title)),
      !isChapter && html("span", { class: "row" }, html("small", {}, sizes), badge(each.reason)),
    ),
    each.parts.length &&
      html(
        "div",
        { class: "parts" },
        each.parts.map((part) => entry(part, chosen)),
      ),
  ];
}

export function drawCuts(view, record, found) {
  const first = record?.cuts[0];
  const chosen = view.cut
    ? { id: view.cut, message: view.message }
    : { id: first?.id, message: first && String(first.message) };
  byId("cuts").hidden = !record || !(chosen.id || (found && record.conversation));
  if (byId("cuts").hidden) return;
  const list = byId("edits");
  if (changed("edits", record, JSON.stringify(view), found?.here.value, found?.here.error)) {
    show(list, found ? hitsOf(view, record, found.here) : record.cuts.map((each) => entry(each, chosen)));
    reveal(list);
  }
  const wanted = { request: record.id, id: chosen.id, message: chosen.message, at: view.start };
  drawPanes(
    byId("pair"),
    chosen.id ? get("cut", wanted) : { error: "Nothing was cut from this request." },
    view,
    record,
  );
}
