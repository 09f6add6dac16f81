// Draws every part of the page from the address and the proxy's answers, whenever either changes.

import { AGES, OTHER, address, complete, go } from "./address.js";
import { drawConversation } from "./conversation.js";
import { drawCuts } from "./cuts.js";
import { checkPulse, get, keepFresh, proxy, takeToken } from "./data.js";
import { drawDetail } from "./detail.js";
import { byId } from "./dom.js";
import "./keys.js";
import { drawList, listed } from "./list.js";
import { drawNotice } from "./notice.js";
import { drawOther } from "./other.js";
import { drawSearch, searched } from "./search.js";
import { drawTotals } from "./totals.js";

/** Settle what the address leaves open, so that a reload shows the same view. */
function resolve(totals) {
  let view = address();
  const record = view.request && get("request", { id: view.request }).value;
  if (record) complete({ request: record.id, conversation: record.conversation || OTHER, caller: record.caller });
  if (!view.conversation && !view.request) {
    const conversations = listed(view).value;
    const first = conversations?.find(({ summary }) => (summary.shadow ?? summary).reliefs) ?? conversations?.[0];
    if (first) complete({ conversation: first.id, caller: first.caller });
    else if (conversations && totals?.other.requests) complete({ conversation: OTHER });
  }
  return address();
}

function draw() {
  const asking = !["connecting", "locked"].includes(proxy.state);
  const totals = asking ? get("totals", { age: AGES[address().period] }, proxy.version) : {};
  drawNotice(totals);
  byId("content").hidden = !totals.value || totals.value.empty;
  byId("period").value = address().period in AGES ? address().period : "";
  if (byId("content").hidden) return;
  const view = resolve(totals.value);
  drawTotals(totals.value, view);
  drawConversation(view);
  drawOther(view);
  const chosen = address(); // a conversation that was opened has now chosen a request
  const found = searched(chosen);
  const request = chosen.request ? get("request", { id: chosen.request }) : {};
  drawSearch(chosen, found);
  drawList(chosen, totals.value.other, found);
  drawDetail(chosen, request);
  drawCuts(chosen, request.value, found);
}

// Nothing moves between a press and its release, or the click would be lost.
let pressed = false,
  due = false;

function redraw() {
  due = pressed;
  if (!pressed) draw();
}

function release() {
  pressed = false;
  if (due) setTimeout(redraw);
}

addEventListener("pointerdown", (event) => (pressed = !event.target.closest("select")));
for (const type of ["click", "auxclick", "contextmenu", "pointercancel", "blur"]) addEventListener(type, release);
addEventListener("pointerup", () => setTimeout(release, 100));
addEventListener("pointermove", (event) => pressed && !event.buttons && event.pointerType === "mouse" && release());

addEventListener("hashchange", () => {
  if (address().token) checkPulse(takeToken());
  else draw();
});
addEventListener("resize", redraw);
document.addEventListener("visibilitychange", checkPulse);
byId("conversations").addEventListener("pointerleave", () => setTimeout(redraw));
byId("period").addEventListener("change", (event) => go({ period: event.target.value }));
takeToken();
keepFresh(redraw);
