// One request: what became of it, its figures, and a refusal's diagnosis.

import { badge, byId, fact, html, legend, show, warning } from "./dom.js";
import { capital, full, percent, plural, visible, when } from "./words.js";

const SHARES = {
  system: "System text",
  tools: "Tool definitions",
  user: "User turns",
  pinned: "Pinned results",
  other: "The rest",
};

function heading(record) {
  const { outcome, error } = record.words;
  const failed = error && (record.outcome !== "refused" || record.shadow);
  const title = failed ? `Failed${record.status >= 400 ? ` with ${record.status}` : ""}` : capital(outcome);
  const reason = record.reason.split(":")[0];
  return [
    html(
      "div",
      { class: "heading" },
      html(
        "h2",
        { class: error ? "failed" : "" },
        title,
        reason && badge(visible(reason), error ? "error" : "relief"),
        record.counting && badge("count only"),
      ),
      html("small", {}, `${when(record.time, true)} · request `, html("code", {}, record.id)),
    ),
    error &&
      html("p", { class: "warning problem" }, visible(`${error}.${failed && record.conversation ? ` The request was ${outcome}.` : ""}`)),
  ];
}

function figures(record) {
  const { usage, judge, timings, words } = record;
  const refused = record.outcome === "refused" && !record.shadow; // its cause names the one limit that matters
  const tokens = [...new Set([record.tokens_in, record.tokens_out])].map(full).join(" → ");
  return html(
    "dl",
    {},
    !record.conversation && fact("Request", visible(`${record.method} ${record.path}`)),
    record.tokens_in ? fact("Tokens", tokens) : fact("Bytes", full(record.bytes_in)),
    !refused &&
      record.conversation &&
      fact("Window", record.window ? `${full(record.window)} (${record.window_source})` : "unknown"),
    !refused && words.trigger && fact("Trigger", visible(words.trigger)),
    usage && fact("Provider's count", `${full(usage.input)}, ${percent(usage.cached, usage.input)} cached`),
    record.cache_miss && fact("Cache miss", record.cache_miss),
    record.overflows && fact("Overflows", full(record.overflows)),
    record.thinking_dropped && fact("Thinking dropped", plural(record.thinking_dropped, "block")),
    judge && judge.outcome !== "off" && fact("Judge", judge.outcome),
    timings.prepare && fact("Time added", `${timings.prepare.toFixed(1)} ms`),
  );
}

function diagnosis({ diagnosis: found, steps }) {
  const names = Object.keys(SHARES).filter((name) => found[name]);
  const whole = names.reduce((sum, name) => sum + found[name], 0);
  const row = (name, tokens) => html("tr", {}, html("td", {}, visible(name)), html("td", {}, full(tokens)));
  const table = (title, rows) => rows.length && html("table", {}, html("caption", {}, title), rows);
  return html(
    "div",
    { class: "diagnosis" },
    found.fix && warning(html("b", {}, "To fix it: "), visible(found.fix)),
    html(
      "div",
      { class: "shares" },
      names.map((name) => html("i", { class: name, style: { flexGrow: found[name] } })),
    ),
    legend(names.map((name) => [name, `${SHARES[name]} ${full(found[name])} (${percent(found[name], whole)})`])),
    html(
      "div",
      { class: "tables" },
      table(
        "Largest items",
        found.largest.map((item) => row(item.name, item.tokens)),
      ),
      table(
        "What each step saved",
        steps.map((step) => row(`${step.name}: ${step.stopped}`, step.saved)),
      ),
    ),
  );
}

export function drawDetail(view, { value: record, error }) {
  byId("request").hidden = !view.request;
  // While it loads, the card keeps its height, so that the page does not jump.
  byId("request").style.minHeight = record || error ? "" : `${byId("request").offsetHeight}px`;
  if (!record) return show(byId("detail"), error ? warning(capital(error)) : html("p", { class: "faint" }, "Loading…"));
  show(
    byId("detail"),
    heading(record),
    figures(record),
    record.words.events.map(([title, text]) => warning(html("b", {}, `${title}: `), visible(text))),
    record.warnings.map((text) => warning(visible(text))),
    record.diagnosis && record.outcome === "refused" && diagnosis(record),
  );
}
