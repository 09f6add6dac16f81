// The search box, and for each place that it finds, whether the model could see it at the chosen request.

import { address, go, link, move } from "./address.js";
import { get } from "./data.js";
import { badge, byId, changed, html, show, warning } from "./dom.js";
import { plural, visible } from "./words.js";

const TYPING_MS = 250;
const VERDICTS = {
  seen: ["Seen", "seen", "The model could see this at the chosen request"],
  partly: ["Partly seen", "partly", "The model could see only some of this at the chosen request"],
  cut: ["Not seen", "gone", "This was cut from the chosen request"],
  whole: ["Seen", "seen", "The chosen request had this whole. The link leads to a later one, which cut it"],
  later: ["Came later", "", "This was not yet in the conversation at the chosen request"],
  "not-cut": ["Not cut yet", "", "This was cut only after the chosen request"],
  elsewhere: ["Another request", "", "The link leads to the newest request that cites this id"],
};
let typing, opening;

export function searched({ q, request, conversation, before }) {
  if (!q?.trim()) return null;
  return { here: get("search", { q, request }), elsewhere: get("elsewhere", { q, conversation, before }) };
}

const placeOf = (hit) => ({
  request: hit.request,
  cut: hit.id,
  message: hit.message || "",
  start: hit.start,
  end: hit.end,
});

export function hitsOf(view, record, { value, error }) {
  if (!value) return error ? warning(error) : html("p", { class: "faint" }, "Searching…");
  function item(hit) {
    const [words, kind, title] = VERDICTS[hit.verdict];
    const [before, match, after] = hit.line.map(visible);
    const current = hit.id === view.cut && `${hit.start} ${hit.end}` === `${view.start} ${view.end}`;
    return html(
      "a",
      { class: "item hit", href: link(placeOf(hit)), "aria-current": current, title },
      html("b", { class: "name" }, visible(hit.title)),
      match && html("code", {}, before.length > 36 ? `…${before.slice(-32)}` : before, html("mark", {}, match), after),
      html("span", { class: "row" }, html("small", {}, hit.step ? `step ${hit.step}` : hit.reason), badge(words, kind)),
    );
  }
  const unseen = value.hits.length && !value.hits.some((hit) => VERDICTS[hit.verdict][1] === "seen");
  const notes = [
    !value.hits.length &&
      "Nothing that was cut from this conversation has these words. If its history has them, they were never cut.",
    value.hits.length && record.shadow && "In shadow mode the model saw everything. This is what would have been.",
    value.hits.length && record.words.error && "This request failed. This is what it held.",
    unseen && value.in_sent && "The words do appear in what was sent instead, such as in a list of names.",
    unseen && "Only what was cut is searched. A newer step, sent whole, may have the same words.",
    value.more && "There are more. Narrow the search to see them.",
  ];
  return [notes.filter(Boolean).map((text) => html("p", { class: "faint" }, text)), value.hits.map(item)];
}

/** Enter opens the best result, once the results are in. */
function openBest({ here, elsewhere }) {
  const [request] = here.value.requests,
    [hit] = here.value.hits;
  const conversation = elsewhere.value?.conversations[0];
  if (!(request || hit || conversation || elsewhere.value)) return;
  opening = false;
  if (request) go({ request: request.id, q: "" });
  else if (hit) go(placeOf(hit));
  else if (conversation) go({ conversation: conversation.id, caller: conversation.caller });
  if (request || hit) byId("request").scrollIntoView({ block: "nearest" });
}

export function drawSearch(view, found) {
  if (changed("search", view.q) && !typing) byId("search").value = view.q ?? "";
  const { hits, more, requests } = found?.here.value ?? {};
  const others = found?.elsewhere.value?.conversations.length;
  const counts = hits && [
    requests.length && plural(requests.length, "request"),
    hits.length && `${more ? "over " : ""}${plural(hits.length, "place")} here`,
    others && plural(others, "conversation"),
  ];
  show(byId("found"), counts && (counts.filter(Boolean).join(", ") || (found.elsewhere.value && "nothing found")));
  if (opening && hits && view.q === byId("search").value) openBest(found);
}

function apply() {
  typing = clearTimeout(typing);
  (address().q ? move : go)({ q: byId("search").value, before: "" });
}

byId("search").addEventListener("input", () => {
  clearTimeout(typing);
  [typing, opening] = [setTimeout(apply, TYPING_MS), false];
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  opening = true;
  apply();
  drawSearch(address(), searched(address()));
});
