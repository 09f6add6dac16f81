// One conversation's size, request by request, against its trigger and window.

import { full, short, show, svg } from "./dom.js";

const HEIGHT = 260;
const MARGIN = { top: 24, right: 112, bottom: 26, left: 46 };
const MAX_WINDOWS = 4; // what clients send can be many windows high, which would flatten all the rest

// A refused or shadow request was not sent at its shortened size.
const word = (name, point) => (name === "forwarded" && (point.shadow || point.outcome === "refused") ? "after cuts" : name);

function ticks(top, count) {
  const unit = 10 ** Math.floor(Math.log10(top / count));
  const step = Math.max(1, [1, 2, 5, 10].find((factor) => factor * unit >= top / count) * unit);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step);
}

export function drawChart(box, points, selected, choose) {
  const [left, right, bottom] = [MARGIN.left, box.clientWidth - MARGIN.right, HEIGHT - MARGIN.bottom];
  const most = (name) => Math.max(...points.map((point) => point[name] ?? 0));
  const received = Math.min(most("tokens_in"), most("usable") * MAX_WINDOWS || Infinity);
  const top = Math.max(received, most("tokens_out"), most("usable"), most("trigger"), 10) * 1.04;
  const x = (index) => left + (right - left) * (points.length > 1 ? index / (points.length - 1) : 0.5);
  const y = (tokens) => bottom - ((bottom - MARGIN.top) * tokens) / top;
  const trace = (name) =>
    points.flatMap((point, index) => (point[name] === null ? [] : [`${x(index)},${y(point[name])}`]));
  const curve = (name, kind) =>
    svg("polyline", { class: kind, points: trace(name).join(" "), "clip-path": "url(#plot)" });

  const last = points.at(-1);
  const ends = [
    ["received", last.tokens_in],
    ["window", last.usable],
    ["trigger", last.trigger],
    ["forwarded", last.tokens_out],
  ].filter(([, tokens]) => tokens !== null);
  let floor = bottom + 14;
  const labels = ends
    .sort((one, other) => one[1] - other[1])
    .map(([name, tokens]) => {
      floor = Math.min(floor - 14, y(Math.min(tokens, top)) + 4);
      return svg("text", { class: `end ${name}`, x: right + 10, y: floor }, `${word(name, last)} ${short(tokens)}`);
    });

  const marks = points.map((point, index) => {
    const [cx, cy] = [x(index), y(point.tokens_out)];
    if (point.outcome === "refused") return svg("path", { class: "refused", d: `M${cx},${cy - 7}l7,7l-7,7l-7,-7z` });
    if (point.outcome === "relieved") return svg("circle", { class: "relieved", cx, cy, r: points.length > 600 ? 3 : 5 });
    return points.length === 1 && svg("circle", { class: "only", cx, cy, r: 4 });
  });
  const rule = (index, kind) => svg("line", { class: kind, x1: x(index), x2: x(index), y1: MARGIN.top, y2: bottom });
  const hover = svg("g");

  // A mark within a few pixels wins over the plain request under the pointer.
  function nearest(event) {
    const at = event.clientX - box.getBoundingClientRect().left;
    const distance = (index) => Math.abs(x(index) - at) - (marks[index] ? 6 : 0);
    return points.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0);
  }

  function pointermove(event) {
    const index = nearest(event);
    const { outcome, tokens_in, tokens_out } = points[index];
    const sent = word("forwarded", points[index]);
    const text = `Request ${index + 1}, ${outcome}: ${full(tokens_in)} received, ${full(tokens_out)} ${sent}`;
    show(hover, rule(index, "hover"), svg("text", { class: "readout", x: left, y: 12 }, text));
  }

  const chosen = points.findIndex((point) => point.id === selected);
  const events = { pointermove, pointerleave: () => show(hover), click: (event) => choose(points[nearest(event)].id) };
  const base = [`${x(points.length - 1)},${bottom}`, `${x(0)},${bottom}`];
  const chart = svg(
    "svg",
    { width: box.clientWidth, height: HEIGHT, ...events },
    svg("clipPath", { id: "plot" }, svg("rect", { y: MARGIN.top, width: box.clientWidth, height: HEIGHT })),
    ticks(top, 6).map((tokens) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tokens), y2: y(tokens) }),
      svg("text", { x: left - 8, y: y(tokens) + 4, "text-anchor": "end" }, short(tokens)),
    ]),
    ticks(points.length, 8).map(
      (number) => number && svg("text", { x: x(number - 1), y: HEIGHT - 6, "text-anchor": "middle" }, full(number)),
    ),
    svg("text", { x: right + 24, y: HEIGHT - 6 }, "request"),
    svg("polygon", { class: "area", points: [...trace("tokens_out"), ...base].join(" ") }),
    [curve("usable", "window"), curve("trigger", "trigger")],
    [curve("tokens_in", "received"), curve("tokens_out", "forwarded")],
    [chosen >= 0 && rule(chosen, "chosen"), hover, marks, labels],
  );
  show(box, chart);
}
