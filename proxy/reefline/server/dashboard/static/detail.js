// One request: its figures, each cut beside its original, or a refusal's diagnosis.

import { api, fact, full, html, percent, plural, short, show, visible } from "./dom.js";

const OUTCOMES = {
  passed: "Passed through unread",
  untouched: "Forwarded byte for byte",
  planned: "Sent under an earlier plan",
  relieved: "Relieved",
  declined: "Relief declined",
  refused: "Refused",
  failed: "Sent on after a failure",
};
const SHARES = { system: "System text", tools: "Tool definitions", user: "User turns", pinned: "Pinned", other: "Other" };

export function drawDetail(box, record) {
  const { usage, judge, timings } = record;
  show(
    box,
    html(
      "div",
      { class: "heading" },
      html(
        "h2",
        {},
        OUTCOMES[record.outcome],
        record.reason && html("span", { class: `badge ${record.outcome}` }, record.reason),
        record.shadow && html("span", { class: "badge" }, "shadow: the original was sent"),
      ),
      html("small", {}, `${new Date(record.time * 1000).toLocaleString()} · `, html("code", {}, record.id)),
    ),
    html(
      "dl",
      {},
      fact("Tokens", `${full(record.tokens_in)} → ${full(record.tokens_out)}`),
      fact("Window", record.window ? `${full(record.window)} (${record.window_source})` : "unknown"),
      record.reserved && fact("Reserved for output", full(record.reserved)),
      usage && fact("Reported", `${full(usage.input)}, ${percent(usage.cached, usage.input)} cached`),
      record.cache_miss && fact("Cache miss", record.cache_miss),
      record.overflows && fact("Overflows", full(record.overflows)),
      record.thinking_dropped && fact("Thinking dropped", plural(record.thinking_dropped, "block")),
      judge && fact("Judge", judge.outcome),
      timings.prepare && fact("Time added", `${timings.prepare.toFixed(1)} ms`),
      fact("Status", String(record.status)),
    ),
    record.warnings.map((warning) => html("p", { class: "warning" }, visible(warning))),
    record.diagnosis && record.outcome === "refused" && diagnosis(record),
    record.edits.length && record.plan && cuts(record),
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
    found.fix && html("p", { class: "warning" }, html("b", {}, "To fix it: "), visible(found.fix)),
    html("div", { class: "shares" }, names.map((name) => html("i", { class: name, style: { flexGrow: found[name] } }))),
    html(
      "ul",
      { class: "legend" },
      names.map((name) => html("li", { class: name }, `${SHARES[name]} ${full(found[name])} (${percent(found[name], whole)})`)),
    ),
    html(
      "div",
      { class: "tables" },
      table("Largest items", found.largest.map((item) => row(item.name, item.tokens))),
      table("What each step saved", steps.map((step) => row(`${step.name}: ${step.stopped}`, step.saved))),
    ),
  );
}

function cuts(record) {
  const pair = html("div", { class: "pair" });
  const saving = (edit) => edit.tokens_before - edit.tokens_after;
  const buttons = [...record.edits]
    .sort((one, other) => saving(other) - saving(one))
    .map((edit) =>
      html(
        "button",
        { click: (event) => open(event.currentTarget, edit) },
        html("span", { class: "row" }, html("b", {}, edit.tool || "Steps"), html("span", { class: "badge" }, edit.reason)),
        html("small", {}, `message ${edit.message} · ${short(edit.tokens_before)} → ${short(edit.tokens_after)} tokens`),
      ),
    );

  async function open(button, edit) {
    for (const each of buttons) each.setAttribute("aria-current", each === button);
    const panes = await api("cut", { request: record.id, id: edit.id }).then(
      (cut) => sideBySide(cut, edit),
      (error) => html("p", { class: "warning" }, error.message),
    );
    if (button.getAttribute("aria-current") === "true") show(pair, panes);
  }

  buttons[0].click();
  return html("div", { class: "cuts" }, html("div", { class: "edits" }, buttons), pair);
}

function sideBySide({ sent, original, omitted }, edit) {
  const pane = (title, note, ...body) =>
    html("figure", {}, html("figcaption", {}, html("b", {}, title), html("small", {}, visible(note))), ...body);
  const [sentLines, originalLines] = [sent, original.text].map((text) => text.split("\n"));
  return [
    pane(
      "Original",
      original.title,
      original.image
        ? html("img", { src: `data:${original.image_type};base64,${original.image}`, alt: original.title })
        : compared(originalLines, sentLines, "gone"),
      omitted && html("small", {}, `${plural(omitted, "more character")}: reefline recall ${original.id}`),
    ),
    pane("Sent instead", `${edit.reason} · ${edit.id}`, compared(sentLines, originalLines, "note")),
  ];
}

/** Some lines, with those that the other side lacks marked. */
function compared(lines, others, kind) {
  const shared = new Set(others);
  const runs = [];
  for (const line of lines) {
    const mark = line.trim() || !runs.length ? (shared.has(line) ? "" : kind) : runs.at(-1).mark;
    if (runs.at(-1)?.mark === mark) runs.at(-1).lines.push(line);
    else runs.push({ mark, lines: [line] });
  }
  return html("pre", { tabindex: 0 }, runs.map((run) => html("span", { class: run.mark }, visible(run.lines.join("\n")))));
}
