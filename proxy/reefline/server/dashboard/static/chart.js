// One conversation's size, request by request, against its trigger and its limit.

import { go } from "./address.js";
import { byId, html, legend, show, svg } from "./dom.js";
import { full, short } from "./words.js";

const HEIGHT = 190,
  TOP = 8,
  BOTTOM = HEIGHT - 22,
  LEFT = 42,
  NARROW = 560;
const MAX_SCALE = 3.5; // a line that is many times higher than the others would flatten them
const CURVES = {
  usable: "limit",
  trigger: "trigger",
  without: "without",
  tokens_in: "received",
  tokens_out: "forwarded",
};
const MARKS = { relief: "Relief", refusal: "Refusal", error: "Error", compaction: "The client compacted" };
let drawn = { points: [], x: () => 0 };

// A refused or shadow request was not sent at its shortened size.
const sentWord = (point) => (point.shadow || point.mark === "refusal" ? "after cuts" : "forwarded");

function ticks(top, count) {
  const unit = 10 ** Math.floor(Math.log10(top / count));
  const step = Math.max(1, [1, 2, 5, 10].find((factor) => factor * unit >= top / count) * unit);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step);
}

export function legendOf(points) {
  const has = (name) => points.some((point) => point[name] !== null);
  return legend([
    ["line received", "Received"],
    ["line forwarded", points.at(-1).shadow ? "Would be forwarded" : "Forwarded"],
    has("without") && ["line without", "If the client compacted"],
    has("trigger") && ["line trigger", "Trigger"],
    has("usable") && ["line limit", "Limit"],
    ...Object.entries(MARKS).filter(([kind]) => points.some(({ mark }) => mark === kind)),
  ]);
}

function readout(points, index) {
  const point = points[index];
  if (!point) return "\u00a0";
  const sizes = `${full(point.tokens_in)} received, ${full(point.tokens_out)} ${sentWord(point)}`;
  const what = point.mark === "error" && point.status >= 400 ? `Error ${point.status}` : MARKS[point.mark];
  return `Request ${full(index + 1)} of ${full(points.length)}: ${sizes}${what ? ` · ${what}` : ""}`;
}

function markOf(point, cx, cy, size) {
  const diamond = `M${cx},${cy - size - 2}l${size + 2},${size + 2}l-${size + 2},${size + 2}l-${size + 2},-${size + 2}z`;
  if (point.mark === "refusal") return svg("path", { class: "mark refusal", d: diamond });
  if (point.mark === "relief") return svg("circle", { class: "mark relief", cx, cy, r: size });
  return (
    point.mark &&
    svg("rect", { class: `mark ${point.mark}`, x: cx - size, y: cy - size, width: 2 * size, height: 2 * size })
  );
}

function endLabels(last, y, x) {
  let floor = BOTTOM + 14;
  return Object.entries(CURVES)
    .filter(([name]) => last[name] !== null && name !== "without")
    .sort(([one], [other]) => last[one] - last[other])
    .map(([name, kind], index, all) => {
      floor = Math.min(floor - 13, Math.max(y(last[name]) + 4, TOP + 4 + 13 * (all.length - 1 - index)));
      return svg(
        "text",
        { class: kind, x, y: floor },
        `${kind === "forwarded" ? sentWord(last) : kind} ${short(last[name])}`,
      );
    });
}

export function drawChart(box, points, selected) {
  const width = box.clientWidth,
    wide = width >= NARROW,
    right = width - (wide ? 104 : 10);
  const most = (name) => Math.max(...points.map((point) => point[name] ?? 0));
  const forwarded = Math.max(most("tokens_out"), 10);
  const limits = [most("trigger"), most("usable")].filter((tokens) => tokens <= forwarded * MAX_SCALE);
  const top = Math.max(forwarded, ...limits, Math.min(most("tokens_in"), forwarded * MAX_SCALE)) * 1.04;
  const x = (index) => LEFT + (right - LEFT) * (points.length > 1 ? index / (points.length - 1) : 0.5);
  const y = (tokens) => BOTTOM - ((BOTTOM - TOP) * tokens) / top;
  const chosen = points.findIndex((point) => point.id === selected);
  drawn = { points, x, chosen };
  if (!points.length) return show(box);

  function trace(name) {
    const known = points.flatMap((point, index) => (point[name] === null ? [] : [[x(index), y(point[name])]]));
    return (points.length === 1 && known.length ? [LEFT, right].map((at) => [at, known[0][1]]) : known).join(" ");
  }
  const size = points.filter(({ mark }) => mark).length * 14 > right - LEFT ? 3 : 5;
  show(
    box,
    html("p", { id: "readout" }, readout(points, chosen)),
    svg(
      "svg",
      { width, height: HEIGHT, "aria-hidden": true },
      svg("clipPath", { id: "plot" }, svg("rect", { y: TOP, width, height: HEIGHT })),
      ticks(top, 5).map((tokens) => [
        svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(tokens), y2: y(tokens) }),
        svg("text", { x: LEFT - 8, y: y(tokens) + 4, "text-anchor": "end" }, short(tokens)),
      ]),
      ticks(points.length, Math.max((right - LEFT) / 80, 3))
        .filter(Boolean)
        .map((number) =>
          svg(
            "text",
            { x: x(number - 1), y: HEIGHT - 4, "text-anchor": x(number - 1) > width - 24 ? "end" : "middle" },
            full(number),
          ),
        ),
      svg("polygon", { class: "area", points: `${trace("tokens_out")} ${right},${BOTTOM} ${LEFT},${BOTTOM}` }),
      Object.entries(CURVES).map(([name, kind]) =>
        svg("polyline", { class: kind, points: trace(name), "clip-path": "url(#plot)" }),
      ),
      chosen >= 0 &&
        svg("line", { class: "chosen", "data-request": selected, x1: x(chosen), x2: x(chosen), y1: TOP, y2: BOTTOM }),
      svg("line", { id: "hover", y1: TOP, y2: BOTTOM, visibility: "hidden" }),
      points.map((point, index) => markOf(point, x(index), y(point.tokens_out), size)),
      wide && endLabels(points.at(-1), y, right + 12),
    ),
  );
}

/** A mark within a few pixels wins over the plain request under the pointer. */
function nearest(event) {
  const at = event.clientX - byId("chart").getBoundingClientRect().left;
  const distance = (index) => Math.abs(drawn.x(index) - at) - (drawn.points[index].mark ? 6 : 0);
  return drawn.points.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0);
}

function hover(index) {
  if (!drawn.points.length) return;
  const at = drawn.x(index ?? 0),
    visibility = index === undefined ? "hidden" : "visible";
  for (const [name, value] of Object.entries({ x1: at, x2: at, visibility })) byId("hover").setAttribute(name, value);
  show(byId("readout"), readout(drawn.points, index ?? drawn.chosen));
}

byId("chart").addEventListener("pointermove", (event) => event.pointerType === "mouse" && hover(nearest(event)));
byId("chart").addEventListener("pointerleave", () => hover());
byId("chart").addEventListener(
  "click",
  (event) => drawn.points.length && go({ request: drawn.points[nearest(event)].id }),
);
