// Shows a feed of changes as a table, a chart or a wall of photos.

import { changes, repeat } from "./api.js";
import { chart } from "./chart.js";
import { h, put, redraw } from "./dom.js";
import { isPhoto, notice, pairs, photo, table, time } from "./parts.js";

/** @typedef {import("./api.js").Change} Change */

export const MOST_KEPT = 2000;
const MOST_LISTED = 200;
const MOST_PHOTOS = 48;
const FRAME_MS = 200;

/**
 * @param {HTMLElement} parent
 * @param {AbortSignal} signal
 * @param {() => Promise<Response>} open Called again whenever the feed breaks.
 */
export function follow(parent, signal, open) {
  /** @type {{present: Change[], history: Change[], count: number}} */
  const feed = { present: [], history: [], count: 0 };
  let measure = "";
  /** @type {Record<string, () => import("./dom.js").Child | import("./dom.js").Child[]>} */
  const forms = {
    Table: () => list(feed.present),
    Chart: () => chart(feed.history, measure, (chosen) => (measure = chosen)),
    Photos: () => wall(feed.history),
  };
  let form = Object.keys(forms).find((it) => it === sessionStorage.getItem("form")) ?? "Table";
  const radios = Object.keys(forms).map((name) => {
    const onchange = () => sessionStorage.setItem("form", (form = name));
    return h(
      "label",
      {},
      h("input", { type: "radio", name: "form", checked: name === form, onchange }),
      name,
    );
  });
  const [trouble, tell] = notice();
  const content = h("div");
  put(
    parent,
    h("div", { class: "segments", role: "radiogroup", "aria-label": "Show as" }, radios),
    trouble,
    content,
  );

  const frames = setInterval(
    () => redraw(content, [feed.count, form, measure], forms[form]),
    FRAME_MS,
  );
  signal.addEventListener("abort", () => clearInterval(frames));
  repeat(signal, read, tell);

  async function read() {
    const response = await open();
    tell(null);
    // A new feed starts with the present rows.
    Object.assign(feed, { present: [], count: feed.count + 1 });
    for await (const batch of changes(response)) {
      for (const change of batch) apply(change);
      for (const kept of [feed.present, feed.history]) kept.splice(0, kept.length - MOST_KEPT);
      feed.count += 1;
    }
  }

  /** @param {Change} change */
  function apply(change) {
    if (change.op === "+") return [feed.present, feed.history].forEach((kept) => kept.push(change));
    const gone = JSON.stringify(change.row);
    const place = feed.present.findIndex((it) => JSON.stringify(it.row) === gone);
    if (place >= 0) feed.present.splice(place, 1);
  }
}

/** @param {Change[]} present */
function list(present) {
  const latest = present.slice(-MOST_LISTED).reverse();
  const rows = latest.map(({ at, row }) => [time(at), ...Object.values(row)]);
  return [
    table(["Arrived", ...Object.keys(latest[0]?.row ?? {})], rows, "Waiting for rows."),
    present.length > MOST_LISTED && h("p", { class: "faint" }, `The latest ${MOST_LISTED} rows.`),
  ];
}

/** @param {Change[]} history */
function wall(history) {
  const shots = history.flatMap(({ at, row }) =>
    Object.values(row)
      .filter(isPhoto)
      .map((blob) => ({ at, row, blob })),
  );
  if (shots.length === 0) return h("p", { class: "empty" }, "Waiting for a row with a photo.");
  const figures = shots
    .slice(-MOST_PHOTOS)
    .reverse()
    .map(({ at, row, blob }) => {
      const caption = pairs(
        Object.fromEntries(Object.entries(row).filter(([, value]) => !isPhoto(value))),
      );
      return h(
        "figure",
        { class: "card" },
        photo(blob, caption),
        h("figcaption", {}, time(at), caption),
      );
    });
  return h("div", { class: "wall" }, figures);
}
