// The list of conversations, which a search narrows to those that it found.

import { AGES, OTHER, link } from "./address.js";
import { get, proxy } from "./data.js";
import { badge, byId, changed, html, reveal, show, warning } from "./dom.js";
import { hueOf, onlyShadow } from "./totals.js";
import { dotted, full, nameOf, percent, plural, visible, when } from "./words.js";

const PAGE = 50;
const TABS = { all: "All", shortened: "Shortened", trouble: "Trouble" };
const tabOf = (view) => (view.show in TABS ? view.show : "all");
const limitOf = (view) => Number(view.limit) || PAGE;
const keyOf = (conversation) => `${conversation.caller}/${conversation.id}`;
let shown = {};

export function listed(view) {
  return get("conversations", { age: AGES[view.period], show: tabOf(view), limit: limitOf(view) }, proxy.version);
}

export function badges(conversation) {
  const { summary, faults } = conversation;
  const errors = Math.max(summary.errors - summary.refusals, 0);
  return [
    summary.reliefs && badge(plural(summary.reliefs, "relief"), "relief"),
    summary.shadow && badge(summary.shadow.reliefs ? `shadow: ${plural(summary.shadow.reliefs, "relief")}` : "shadow"),
    summary.refusals && badge(plural(summary.refusals, "refusal"), "refusal"),
    errors && badge(plural(errors, "error"), "error"),
    faults && badge(plural(faults, "fault"), "error"),
    conversation.subagent && badge("sub-agent"),
    conversation.caller && badge(visible(conversation.caller)),
  ];
}

const item = (key, changes, current, title, aside, ...rest) =>
  html(
    "a",
    { "data-key": key, class: "item", href: link(changes), "aria-current": current },
    html("span", { class: "row" }, html("b", {}, title), html("small", {}, aside)),
    rest,
  );

function entry(each, view) {
  const priced = onlyShadow(each.summary) ? each.summary.shadow : each.summary;
  const session = each.session ? `session ${each.session.slice(0, 8)}` : each.id.slice(0, 12);
  return item(
    keyOf(each),
    { conversation: each.id, caller: each.caller },
    each.id === view.conversation && each.caller === (view.caller ?? ""),
    nameOf(each),
    when(each.first),
    (each.project || each.agent) && html("small", {}, dotted(each.project && each.agent, each.model)),
    html("small", {}, dotted(session, plural(each.summary.requests, "request"))),
    each.usable &&
      html(
        "span",
        { class: "meter", title: `Its newest request had ${full(each.tokens_out)} of ${full(each.usable)} tokens` },
        html("i", { style: { width: percent(each.tokens_out, each.usable) } }),
      ),
    html(
      "span",
      { class: "badges" },
      each.has_text && badge("has this text", "seen"),
      badges(each),
      priced.money_saved &&
        html("span", { class: `badge ${hueOf(priced)}`, title: priced.verdict.against }, priced.verdict.money),
    ),
  );
}

/** Busy conversations overtake each other, which must not happen under the pointer. */
function steady(conversations) {
  if (!byId("conversations").matches(":hover")) return conversations;
  const places = new Map([...byId("conversations").children].map((child, index) => [child.dataset.key, index]));
  const place = (each) => places.get(keyOf(each)) ?? places.size;
  return conversations.toSorted((one, other) => place(one) - place(other));
}

const more = (changes, text) => html("a", { "data-key": "more", class: "item more-items", href: link(changes) }, text);
const note = (text) => html("p", { class: "faint" }, text);

function everything(view, other) {
  const answer = listed(view);
  // While a longer list loads, the shorter one stays, and so does the place that it was scrolled to.
  const same = shown.tab === tabOf(view) && shown.period === view.period;
  const conversations = answer.value ?? (same ? shown.conversations : undefined);
  shown = { tab: tabOf(view), period: view.period, conversations };
  const wanted = { all: other.requests, trouble: other.errors }[tabOf(view)];
  const count = `${other.more ? "at least " : ""}${plural(other.requests, "request")}`;
  return [
    answer.error && warning(answer.error),
    wanted &&
      item(
        OTHER,
        { conversation: OTHER },
        view.conversation === OTHER,
        "Other traffic",
        count,
        html("span", { class: "badges" }, other.errors && badge(plural(other.errors, "error"), "error")),
      ),
    steady(conversations ?? []).map((each) => entry(each, view)),
    conversations?.length === 0 && !wanted && note("No such conversation in this period."),
    conversations?.length >= limitOf(view) && more({ limit: limitOf(view) * 2 }, "Show older conversations"),
  ];
}

function results(view, { here, elsewhere }) {
  const request = (each) =>
    item(
      each.id,
      { request: each.id },
      each.id === view.request,
      `Request ${each.id}`,
      when(each.time),
      html("small", {}, dotted(each.model || each.path)),
    );
  return [
    here.value?.requests.map(request),
    elsewhere.value?.conversations.map((each) => entry(each, view)),
    elsewhere.error && warning(elsewhere.error),
    !elsewhere.value && !elsewhere.error && note("Searching other conversations…"),
    elsewhere.value?.conversations.length === 0 && !elsewhere.value.before && note("No other conversation matches."),
    elsewhere.value?.before && more({ before: elsewhere.value.before }, "Search older conversations"),
  ];
}

export function drawList(view, other, found) {
  const tab = ([name, label]) =>
    html(
      "a",
      { href: link({ show: name === "all" ? "" : name, limit: "" }), "aria-current": name === tabOf(view) },
      label,
    );
  show(
    byId("tabs"),
    found ? html("a", { href: link({ q: "", before: "" }) }, "Clear the search") : Object.entries(TABS).map(tab),
  );
  show(byId("conversations"), found ? results(view, found) : everything(view, other));
  if (changed("list", view.conversation, Boolean(shown.conversations))) reveal(byId("conversations"));
}
