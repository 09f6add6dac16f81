// The answer on money, in the words that `reefline report` uses, and the period's totals.

import { byId, fact, html, show } from "./dom.js";
import { full, visible } from "./words.js";

export const onlyShadow = (summary) => summary.shadow?.requests === summary.requests;
export const hueOf = ({ money_saved }) => (money_saved > 0 ? "less" : money_saved < 0 ? "more" : "");

/** What happened, and for requests in shadow mode what would have. */
export function money(summary) {
  return [!onlyShadow(summary) && summary, summary.shadow].filter(Boolean).map((each) => {
    const { money, against, gains } = each.verdict;
    return html(
      "p",
      { class: "money" },
      each === summary.shadow && html("small", {}, "In shadow mode "),
      html("b", { class: hueOf(each) }, money),
      html("span", {}, ` ${against}.`),
      gains && html("span", { class: "gains" }, ` ${gains}`),
    );
  });
}

export function drawTotals({ total, caveats }) {
  const reliefs = onlyShadow(total) ? ["Would-be reliefs", total.shadow.reliefs] : ["Reliefs", total.reliefs];
  const counts = [["Requests", total.requests], reliefs, ["Errors", total.errors]];
  show(
    byId("totals"),
    total.requests ? money(total) : html("p", {}, "No requests in this period."),
    html(
      "dl",
      {},
      counts.map(([name, count]) => fact(name, full(count))),
    ),
    html(
      "details",
      { "data-key": "caveats" },
      html("summary", {}, "How the money is estimated"),
      caveats.map((text) => html("p", {}, visible(text))),
    ),
  );
}
