// An original beside what was sent in its place. Tints follow position, and the two scroll together.

import { link } from "./address.js";
import { changed, html, legend, warning } from "./dom.js";
import { capital, full, visible } from "./words.js";

/** The server counts characters, and JavaScript counts halves of some. */
function characters(text) {
  const all = /[\u{10000}-\u{10ffff}]/u.test(text) ? Array.from(text) : text;
  return {
    length: all.length,
    at: (index) => all[index],
    slice: (from, to) => (all === text ? text.slice(from, to) : all.slice(from, to).join("")),
  };
}

const linked = (text) =>
  visible(text)
    .split(/(reef:[0-9a-f]{16,64})/)
    .map((piece, index) => (index % 2 ? html("a", { href: link({ cut: piece }), "data-id": piece }, piece) : piece));

/** A text as spans: `kept` for each of the runs, and `rest` between them. Whole lines are tinted across the pane. */
function tinted(text, runs, rest, mark) {
  const all = characters(text),
    spans = [];
  const startsLine = (index) => !index || index >= all.length || all.at(index - 1) === "\n";
  let done = 0;

  function span(end, kind, pair) {
    const start = done;
    if (end <= start) return;
    done = end;
    const [from, to] = (mark ?? [end, end]).map((index) => Math.min(Math.max(index, start), end));
    const marked = mark && mark[0] < end && (mark[1] > start || mark[0] === start);
    const piece = (first, last) => linked(all.slice(first, last));
    const attributes = { class: startsLine(start) && startsLine(end) ? `${kind} lines` : kind, "data-pair": pair };
    spans.push(
      html("span", attributes, piece(start, from), marked && html("mark", {}, piece(from, to)), piece(to, end)),
    );
    return true;
  }

  function add(until, kind, pair) {
    if (until <= done) return;
    const end = Math.min(until + (all.at(until) === "\n" && !startsLine(until)), all.length);
    let [first, last] = [done, end];
    while (first < end && !startsLine(first)) first++;
    while (last > first && !startsLine(last)) last--;
    for (const stop of [first, last, end]) if (span(stop, kind, pair)) pair = undefined;
  }

  for (const [start, end, pair] of runs) {
    add(start, rest);
    add(end, "kept", pair < 0 ? undefined : pair);
  }
  add(all.length, rest);
  return spans;
}

function original(part, view, several, rest) {
  const { id, text, start, length } = part;
  const runs = part.runs.map(([from, to, at]) => [from - start, to - start, at]);
  const mark = view.start && !several ? [view.start - start, (view.end ?? view.start) - start] : undefined;
  const end = start + characters(text).length;
  const jump = (at, words) => html("a", { class: "jump", href: link({ cut: id, start: at }) }, words);
  return [
    html(
      "span",
      { class: "part", "data-part": id },
      several && html("a", { class: "jump", href: link({ cut: id }) }, visible(`${part.title} · ${id}`)),
    ),
    start > 0 && jump(0, `Back to the start, ${full(start)} characters earlier`),
    part.image
      ? html("img", { src: `data:${part.image_type};base64,${part.image}`, alt: part.title })
      : tinted(text, runs, rest, mark),
    end < length && jump(end, `Show the next of ${full(length - end)} more characters`),
  ];
}

const figure = (side, title, note, body) =>
  html(
    "figure",
    { class: side },
    html("figcaption", {}, html("b", {}, title), html("small", { title: note }, note)),
    html("pre", { tabindex: 0 }, body),
  );

/** Heights in the two panes that stand for the same place, in order. */
function anchors([left, right], partial) {
  const found = [];
  const twins = new Map([...right.querySelectorAll("[data-pair]")].map((span) => [span.dataset.pair, span]));
  for (const span of left.querySelectorAll("[data-pair], [data-part]")) {
    const { pair, part } = span.dataset;
    const twin = part ? partial && right.querySelector(`[data-id="${CSS.escape(part)}"]`) : twins.get(pair);
    if (twin) found.push([span.offsetTop, twin.offsetTop]);
    if (twin && pair) found.push([span.offsetTop + span.offsetHeight, twin.offsetTop + twin.offsetHeight]);
  }
  // One chapter's part of the note lies somewhere in its middle.
  const first = [0, partial ? (found[0]?.[1] ?? 0) : 0];
  const last = [left.scrollHeight, partial ? Math.max(first[1], found.at(-1)?.[1] ?? 0) : right.scrollHeight];
  const ordered = [first];
  for (const each of [...found, last]) if (each.every((y, side) => y >= ordered.at(-1)[side])) ordered.push(each);
  return ordered;
}

function scrollTogether(panes, partial) {
  const expected = [];
  let places, measuredAt;
  function follow(side) {
    const [leader, other] = [panes[side], panes[1 - side]];
    if (measuredAt !== leader.clientWidth) [places, measuredAt] = [anchors(panes, partial), leader.clientWidth];
    // The line that is kept level moves from the top to the bottom, so that both ends can be reached.
    const level = (leader.clientHeight * leader.scrollTop) / Math.max(leader.scrollHeight - leader.clientHeight, 1);
    const y = leader.scrollTop + level;
    const next = places.findIndex((place) => place[side] > y);
    const [before, after] = next < 0 ? [places.at(-1), places.at(-1)] : [places[Math.max(next - 1, 0)], places[next]];
    const share = after[side] > before[side] ? (y - before[side]) / (after[side] - before[side]) : 0;
    other.scrollTop = before[1 - side] + share * (after[1 - side] - before[1 - side]) - level;
    if (!leader.scrollTop && !partial) other.scrollTop = 0;
    expected[1 - side] = other.scrollTop;
  }
  panes.forEach((pane, side) =>
    pane.addEventListener("scroll", () => {
      if (pane.scrollTop !== expected[side]) follow(side);
      expected[side] = undefined;
    }),
  );
  follow(0);
}

export function drawPanes(box, { value: cut, error }, view, record) {
  if (!changed("panes", cut, error, view.start, view.end, view.q, view.period, view.show)) return;
  if (!cut) return box.replaceChildren(error ? warning(capital(error)) : "");
  const inPlan = cut.sent !== null,
    several = cut.originals.length + cut.rest.length > 1;
  const would = record.shadow || record.outcome === "refused";
  const title = [cut.title, !several && cut.originals[0]?.id].filter(Boolean).join(" · ");
  box.replaceChildren(
    figure("original", "Original", visible(title), [
      !cut.originals.length && "The archive no longer has this original.",
      cut.originals.map((part) => original(part, view, several, inPlan ? "gone" : "")),
      cut.rest.map((each) => html("a", { class: "jump", href: link({ cut: each.id }) }, visible(`Open ${each.title}`))),
    ]),
    inPlan
      ? figure(
          "sent",
          would ? "Would be sent instead" : "Sent instead",
          "",
          tinted(
            cut.sent,
            cut.quoted.map(([at, end]) => [at, end, at]),
            "note",
          ),
        )
      : warning("This original has no text of its own in this request."),
    inPlan
      ? legend([
          ["kept", would ? "Would be seen" : "Seen by the model"],
          ["gone", would ? "Would be cut" : "Cut"],
          ["note", "Reefline's own words"],
        ])
      : "",
  );
  const panes = [...box.querySelectorAll("pre")];
  const mark = box.querySelector("mark");
  if (mark) panes[0].scrollTop = mark.offsetTop - panes[0].clientHeight / 3;
  if (inPlan) scrollTogether(panes, cut.partial);
}
