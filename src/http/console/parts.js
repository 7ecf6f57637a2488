// What several views show: values, tables, states and notices.

import { request } from "./api.js";
import { h, put } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./api.js").Row} Row */

/** @type {Record<string, string>} */
const TONES = {
  present: "good",
  running: "good",
  ok: "good",
  waiting: "wary",
  deploying: "wary",
  unknown: "wary",
  absent: "bad",
  failed: "bad",
  revoked: "bad",
};
const MOST_PHOTOS = 200;

/** @param {string} state */
export function pill(state) {
  return h("span", { class: `pill ${TONES[state] ?? ""}` }, state);
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 3);
  return `${(count / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {string} at */
export function time(at) {
  const date = new Date(at);
  const isToday = date.toDateString() === new Date().toDateString();
  return h(
    "time",
    { datetime: at, title: at },
    isToday ? date.toLocaleTimeString() : date.toLocaleString(),
  );
}

/** @param {any} value */
export function isPhoto(value) {
  return /^[0-9a-f]{64}$/.test(value?.sha256) && String(value.type).startsWith("image/");
}

/** @type {Map<string, Promise<string>>} */
const photos = new Map();

/**
 * An image cannot send the token, so its bytes are fetched for it.
 * @param {{sha256: string}} blob
 * @param {string} description
 */
export function photo({ sha256 }, description) {
  const load = async () => URL.createObjectURL(await (await request(`v1/blobs/${sha256}`)).blob());
  const url = photos.get(sha256) ?? load();
  photos.set(sha256, url);
  for (const [oldest, unwanted] of [...photos].slice(0, -MOST_PHOTOS)) {
    photos.delete(oldest);
    unwanted.then(URL.revokeObjectURL, () => {});
  }
  const image = h("img", { alt: description, class: "photo" });
  url.then(
    (src) => (image.src = src),
    () => photos.delete(sha256),
  );
  return image;
}

/** @param {any} value */
export function plain(value) {
  if (value?.sha256 && value.bytes) return `${value.type}, ${bytes(value.bytes)}`;
  if (typeof value === "number")
    return String(Number.isInteger(value) ? value : Number(value.toPrecision(7)));
  return typeof value === "string" ? value : (JSON.stringify(value ?? undefined) ?? "NULL");
}

/** @param {Row} row */
export function pairs(row) {
  return Object.entries(row)
    .map(([name, value]) => `${name} = ${plain(value)}`)
    .join(", ");
}

/** @param {any} value */
function cell(value) {
  if (value instanceof Node) return h("td", {}, value);
  if (isPhoto(value)) return h("td", {}, photo(value, plain(value)));
  const kind = value === null ? "faint" : typeof value === "number" ? "number" : undefined;
  return h("td", { class: kind }, plain(value));
}

/**
 * @param {string[]} headings
 * @param {unknown[][]} rows Values, or nodes to show as they are.
 * @param {string} whenEmpty
 */
export function table(headings, rows, whenEmpty) {
  if (rows.length === 0) return h("p", { class: "empty" }, whenEmpty);
  const isNumeric = headings.map((_, column) =>
    rows.some((row) => typeof row[column] === "number"),
  );
  const head = headings.map((it, column) =>
    h("th", { scope: "col", class: isNumeric[column] && "number" }, it),
  );
  const body = rows.map((row) => {
    const cells = row.map(cell);
    cells.forEach((it, column) => (it.dataset.heading = headings[column]));
    return h("tr", {}, cells);
  });
  const grid = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { class: "card scroll", tabindex: 0, "data-key": "table" }, grid);
}

/** A place for what went wrong, and the function that fills or empties it. */
export function notice() {
  const element = h("p", { class: "notice", role: "alert" });
  /** @param {unknown} error */
  const tell = (error) => {
    const text = error instanceof Error ? error.message : "";
    if (element.textContent !== text) put(element, text);
  };
  return /** @type {const} */ ([element, tell]);
}

/**
 * @param {string} title
 * @param {string} summary
 * @param {Child[]} controls
 */
export function heading(title, summary, ...controls) {
  const words = h("div", {}, h("h1", {}, title), h("p", { class: "faint" }, summary));
  return h("div", { class: "heading" }, words, h("div", { class: "controls" }, controls));
}

/**
 * A link in a list beside what it shows.
 * @param {string} view
 * @param {string} name
 * @param {boolean} isChosen
 * @param {Child[]} content
 */
export function choice(view, name, isChosen, ...content) {
  const href = `#${view}/${encodeURIComponent(name)}`;
  return h("a", { href, "data-key": href, "aria-current": isChosen && "true" }, content);
}
