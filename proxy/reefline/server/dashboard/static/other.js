// The requests that belong to no conversation: what Reefline cannot edit, and what it turned away itself.

import { AGES, OTHER, address, complete, link } from "./address.js";
import { get, proxy } from "./data.js";
import { badge, byId, html, show, warning } from "./dom.js";
import { dotted, visible, when } from "./words.js";

export function drawOther(view) {
  byId("other").hidden = view.conversation !== OTHER;
  if (byId("other").hidden) return;
  const { value: requests = [], error } = get("other", { age: AGES[view.period] }, proxy.version);
  if (!view.request && requests.length) complete({ request: (requests.find((each) => each.error) ?? requests[0]).id });
  const { request } = address();
  const row = (each) =>
    html(
      "a",
      { "data-key": each.id, class: "item", href: link({ request: each.id }), "aria-current": each.id === request },
      html(
        "span",
        { class: "row" },
        html("b", {}, badge(String(each.status), each.error ? "error" : ""), visible(` ${each.method} ${each.path}`)),
        html("small", {}, when(each.time, true)),
      ),
      html("small", {}, dotted(each.error || each.reason, each.caller)),
    );
  show(
    byId("other"),
    html("h2", {}, "Other traffic"),
    html(
      "p",
      { class: "faint" },
      "These requests held no history that Reefline could read, so it could shorten nothing. The newest come first.",
    ),
    error && warning(error),
    html("nav", { "data-key": "rows", "aria-label": "Requests" }, requests.map(row)),
  );
}
