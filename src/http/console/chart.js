// One numeric column over time, with a line for each value of the first text column.

import { h, svg } from "./dom.js";
import { plain } from "./parts.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [320, 56, 16, 16, 32];
const MOST_LINES = 6;

/**
 * @param {import("./api.js").Change[]} history
 * @param {string} wanted
 * @param {(column: string) => void} onChoice
 */
export function chart(history, wanted, onChoice) {
  /** @param {string} type */
  const columnsOf = (type) =>
    Object.keys(history.at(-1)?.row ?? {}).filter((column) =>
      history.some(({ row }) => typeof row[column] === type),
    );
  const [numeric, [label]] = [
    [...columnsOf("number"), ...columnsOf("boolean")],
    columnsOf("string"),
  ];
  const measure = numeric.includes(wanted)
    ? wanted
    : (numeric.find((it) => !/(^|_)id$/i.test(it)) ?? numeric[0]);
  const known = history.filter(({ row }) => measure && row[measure] !== null);
  const points = known.map(({ at, row }) => ({
    x: Date.parse(at),
    y: Number(row[measure]),
    line: plain(row[label] ?? measure),
  }));
  if (points.length === 0) return h("p", { class: "empty" }, "Waiting for a row with a number.");

  const groups = [...Map.groupBy(points, (point) => point.line)];
  // A label that seldom repeats, such as a time, does not tell lines apart.
  const lines = groups.length <= MOST_LINES ? groups : [/** @type {const} */ ([measure, points])];
  const buttons = numeric.map((column) =>
    h(
      "button",
      {
        "data-key": column,
        "aria-pressed": String(column === measure),
        onclick: () => onChoice(column),
      },
      column,
    ),
  );
  const legend = lines.map(([name], index) => h("span", { class: `series-${index}` }, name));
  return h(
    "div",
    { class: "card chart" },
    h("div", { class: "controls" }, buttons, h("span", { class: "legend" }, legend)),
    plot(
      points,
      lines.map(([, line]) => line),
      measure,
    ),
  );
}

/**
 * @param {{x: number, y: number}[]} points
 * @param {{x: number, y: number}[][]} lines
 * @param {string} measure
 */
function plot(points, lines, measure) {
  const width = Math.min(Math.max(innerWidth - 80, 300), 900);
  const levels = ticks(points.map((point) => point.y));
  const [low, high] = [levels[0], levels[levels.length - 1]];
  const [first, last] = [points[0].x, Math.max(points[points.length - 1].x, points[0].x + 1000)];
  const x = (/** @type {number} */ at) =>
    LEFT + ((at - first) / (last - first)) * (width - LEFT - RIGHT);
  const y = (/** @type {number} */ value) =>
    HEIGHT - BOTTOM - ((value - low) / (high - low)) * (HEIGHT - TOP - BOTTOM);

  const grid = levels.flatMap((level) => [
    svg("line", { x1: LEFT, x2: width - RIGHT, y1: y(level), y2: y(level) }),
    svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, plain(level)),
  ]);
  const times = Object.entries({ start: first, end: last }).map(([anchor, at]) =>
    svg(
      "text",
      { x: x(at), y: HEIGHT - 8, "text-anchor": anchor },
      new Date(at).toLocaleTimeString(),
    ),
  );
  const drawn = lines.map((line, index) =>
    svg(
      "g",
      { class: `series-${index}` },
      svg("polyline", { points: line.map((point) => `${x(point.x)},${y(point.y)}`).join(" ") }),
      line
        .slice(line.length > 60 ? -1 : 0)
        .map((point) =>
          svg(
            "circle",
            { cx: x(point.x), cy: y(point.y), r: 3.5 },
            svg("title", {}, plain(point.y)),
          ),
        ),
    ),
  );
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": `${measure} over time` },
    grid,
    times,
    drawn,
  );
}

/**
 * A few round numbers that span `values`.
 * @param {number[]} values
 */
function ticks(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = (most - least || Math.abs(most) || 1) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  const first = Math.floor(least / step);
  const count = Math.max(Math.ceil(most / step) - first, 1) + 1;
  return Array.from({ length: count }, (_, index) => (first + index) * step);
}
