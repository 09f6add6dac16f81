// One conversation: whose it is, what it cost, and the way from one of its requests to another.

import { OTHER, address, complete, link } from "./address.js";
import { drawChart, legendOf } from "./chart.js";
import { get, proxy } from "./data.js";
import { byId, changed, html, show, warning } from "./dom.js";
import { money } from "./totals.js";
import { dotted, full, nameOf, when } from "./words.js";

let points = [];

/** The request before or after the chosen one; with `marked`, the nearest relief or trouble. */
export function neighbour(direction, marked = false) {
  const ordered = direction > 0 ? points : points.toReversed();
  const { request } = address();
  return ordered.slice(ordered.findIndex((point) => point.id === request) + 1).find((point) => !marked || point.mark);
}

export const endOf = (direction) => points.at(direction > 0 ? -1 : 0);

function heading(each) {
  const session = each.session && `session ${each.session}`;
  const partial =
    points.length < each.summary.requests && points.length && `the newest ${full(points.length)} requests`;
  return html(
    "div",
    { class: "heading" },
    html(
      "div",
      {},
      html(
        "h2",
        {},
        nameOf(each),
        html("small", {}, dotted(each.project && each.agent, (each.project || each.agent) && each.model)),
      ),
      html("small", {}, dotted(`Started ${when(each.first)}`, session, `id ${each.id}`, partial)),
    ),
    html("div", { class: "verdict", title: each.caveats.join("\n") }, money(each.summary)),
  );
}

function steps() {
  const step = (direction, marked, text, label, keys) => {
    const point = neighbour(direction, marked);
    return html(
      "a",
      { class: "step", href: point && link({ request: point.id }), "aria-label": label, title: `${label} (${keys})` },
      text,
    );
  };
  return html(
    "nav",
    { class: "steps", "aria-label": "Requests" },
    html(
      "small",
      {},
      html("kbd", {}, "←"),
      html("kbd", {}, "→"),
      " requests ",
      html("kbd", {}, "["),
      html("kbd", {}, "]"),
      " reliefs",
    ),
    step(-1, true, "«", "Previous relief or error", "["),
    step(-1, false, "‹", "Previous request", "←"),
    step(1, false, "›", "Next request", "→"),
    step(1, true, "»", "Next relief or error", "]"),
  );
}

export function drawConversation(view) {
  byId("conversation").hidden = !view.conversation || view.conversation === OTHER;
  if (byId("conversation").hidden) return void (points = []);
  const named = { id: view.conversation, caller: view.caller };
  const { value: each, error } = get("summary", named, proxy.version);
  const loaded = each && get("conversation", named, each.summary.requests).value;
  points = loaded ?? [];
  if (!view.request && points.length) {
    const notable = points.findLast(({ mark }) => mark === "relief" || mark === "refusal") ?? points.at(-1);
    complete({ request: notable.id });
  }
  const { request } = address();
  show(byId("title"), each ? heading(each) : error && warning(error));
  if (changed("chart", loaded, request, byId("chart").clientWidth)) drawChart(byId("chart"), points, request);
  show(byId("under"), points.length && [legendOf(points), steps()]);
}
