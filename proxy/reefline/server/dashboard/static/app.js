// The list of conversations, what is chosen, and keeping both live.

import { drawChart } from "./chart.js";
import { drawDetail } from "./detail.js";
import { api, byId, fact, full, html, percent, plural, short, show, visible, when } from "./dom.js";

const POLL_MS = 1500;
const state = { conversations: [], key: null, points: [], request: null, seen: "" };
const keyOf = (conversation) => `${conversation.caller}/${conversation.id}`;
const chosen = () => state.conversations.find((each) => keyOf(each) === state.key);

function drawTotals() {
  const sum = (name) => state.conversations.reduce((total, each) => total + each[name], 0);
  const saved = sum("received") - sum("forwarded");
  show(
    byId("totals"),
    fact("Recent conversations", full(state.conversations.length)),
    fact("Requests", full(sum("requests"))),
    fact("Tokens not sent", `${short(saved)} (${percent(saved, sum("received"))})`),
    fact("Reliefs", full(sum("reliefs"))),
    fact("Overflows recovered", full(sum("recovered"))),
    fact("Refusals", full(sum("refusals"))),
  );
}

function drawList() {
  const list = byId("conversations");
  const wanted = byId("filter").value.toLowerCase();
  const matches = (each) => `${each.model} ${keyOf(each)}`.toLowerCase().includes(wanted);
  const focused = list.contains(document.activeElement) && document.activeElement.dataset.key;
  show(list, state.conversations.filter(matches).map(entry));
  [...list.children].find((button) => button.dataset.key === focused)?.focus({ preventScroll: true });
}

function entry(each) {
  const badge = (text, kind = "") => html("span", { class: `badge ${kind}` }, text);
  return html(
    "button",
    { "data-key": keyOf(each), "aria-current": keyOf(each) === state.key, click: () => attempt(open(keyOf(each))) },
    html("span", { class: "row" }, html("b", {}, visible(each.model) || "unknown model"), html("small", {}, when(each.last))),
    html("small", {}, html("code", {}, each.id.slice(0, 12)), ` · ${plural(each.requests, "request")}`),
    each.usable &&
      html(
        "span",
        { class: "meter", title: `${full(each.tokens_out)} of ${full(each.usable)} tokens` },
        html("i", { style: { width: percent(each.tokens_out, each.usable) } }),
      ),
    html(
      "span",
      { class: "badges" },
      each.reliefs && badge(plural(each.reliefs, "relief"), "relieved"),
      each.refusals && badge(plural(each.refusals, "refusal"), "refused"),
      each.subagent && badge("sub-agent"),
      each.shadow && badge("shadow"),
      each.caller && badge(each.caller),
    ),
  );
}

function redrawChart() {
  if (state.points.length) drawChart(byId("chart"), state.points, state.request, (id) => attempt(choose(id)));
  else show(byId("chart"), html("p", {}, "The journal holds no generated turn of this conversation."));
}

async function open(key) {
  if (key !== state.key) Object.assign(state, { key, request: null });
  drawList();
  const conversation = chosen();
  const points = await api("conversation", { id: conversation.id, caller: conversation.caller });
  if (key !== state.key) return;
  state.points = points;
  const newest = points.length === 5000 ? " · the newest 5,000 requests" : "";
  show(byId("title"), visible(conversation.model), html("small", {}, html("code", {}, conversation.id), newest));
  redrawChart();
  if (state.request) return;
  const notable = points.findLast((point) => ["relieved", "refused"].includes(point.outcome)) ?? points.at(-1);
  if (notable) await choose(notable.id);
  else show(byId("detail"));
}

async function choose(id) {
  state.request = id;
  redrawChart();
  const record = await api("request", { id });
  if (id === state.request) drawDetail(byId("detail"), record);
}

function announce(status, message = "") {
  show(byId("live"), status).className = status;
  show(byId("notice"), message).hidden = !message;
}

async function attempt(work) {
  try {
    await work;
  } catch (error) {
    state.seen = "";
    if (error.status === 401) announce("locked", "This page needs a token. Open the link that Reefline printed at its start.");
    else announce("offline", error.status ? error.message : "Reefline does not answer. Trying again…");
  }
}

async function refresh() {
  const conversations = await api("conversations");
  announce("live", conversations.length ? "" : "No conversations yet. Point an agent at Reefline, and they appear here.");
  const seen = JSON.stringify(conversations);
  if (seen === state.seen) return;
  Object.assign(state, { conversations, seen });
  byId("content").hidden = !conversations.length;
  drawTotals();
  const first = chosen() ?? conversations.find((each) => each.reliefs) ?? conversations[0];
  if (first) await open(keyOf(first));
}

async function poll() {
  if (!document.hidden) await attempt(refresh());
  setTimeout(poll, POLL_MS);
}

byId("filter").addEventListener("input", drawList);
byId("chart").addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const next = state.points[state.points.findIndex((point) => point.id === state.request) + step];
  if (next) attempt(choose(next.id));
});
addEventListener("resize", redrawChart);
poll();
