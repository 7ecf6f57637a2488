import { Problem, json, request, sql } from "../api.js";
import { h, put } from "../dom.js";
import { highlight } from "../highlight.js";
import { follow } from "../live.js";
import { heading, notice, table } from "../parts.js";

export const title = "SQL";

/** @typedef {import("../highlight.js").Mark & {line: number, column: number}} Remark */

const TYPING_PAUSE_MS = 300;
const MOST_ROWS = 1000;

/** @type {import("../main.js").View["show"]} */
export function show(page, signal) {
  let [checking, running] = [0, new AbortController()];
  signal.addEventListener("abort", () => running.abort());
  const [refusal, tell] = notice();
  // The text is typed, unseen, over a coloured copy of itself.
  const copy = h("pre", { class: "code", "aria-hidden": "true" });
  const input = h("textarea", {
    class: "code",
    "aria-label": "Statements",
    spellcheck: "false",
    autocapitalize: "off",
    oninput: edited,
    onkeydown,
  });
  const [remarks, output] = [
    h("ul", { class: "remarks", "aria-live": "polite" }),
    h("div", { class: "output" }),
  ];
  const buttons = [
    h("button", { onclick: watch }, "Watch live"),
    h("button", { class: "primary", onclick: run }, "Run"),
  ];
  put(
    page,
    heading(
      title,
      "Ctrl+Enter runs the statements. With Shift, it follows one SELECT live.",
      ...buttons,
    ),
    h("div", { class: "card editor" }, copy, input),
    remarks,
    refusal,
    output,
  );
  input.value =
    sessionStorage.getItem("statements") ?? "SELECT name, state, address\nFROM sys.services";
  edited();

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    (event.shiftKey ? watch : run)();
  }

  function edited() {
    sessionStorage.setItem("statements", input.value);
    put(copy, highlight(input.value), "\n");
    clearTimeout(checking);
    checking = setTimeout(() => check(input.value).catch(() => put(remarks)), TYPING_PAUSE_MS);
  }

  /** @param {string} source */
  async function check(source) {
    /** @type {Remark[]} */
    const found = (await json("v1/check", { method: "POST", body: source, signal })).remarks;
    if (source !== input.value) return;
    // What is missing at the end is marked on the last thing that is there.
    const last = [...source.trimEnd()].length - 1;
    put(
      copy,
      highlight(
        source,
        found.map((it) => ({ ...it, start: Math.min(it.start, last) })),
      ),
      "\n",
    );
    put(remarks, found.map(describe));
  }

  /** @param {Remark} remark */
  function describe({ severity, detail, line, column, start, end }) {
    const offset = (/** @type {number} */ count) =>
      [...input.value].slice(0, count).join("").length;
    const onclick = () => {
      input.focus();
      input.setSelectionRange(offset(start), offset(end));
    };
    return h(
      "li",
      { class: severity },
      h("button", { class: "quiet", onclick }, `${line}:${column}`),
      detail,
    );
  }

  function restart() {
    running.abort();
    running = new AbortController();
    tell(null);
    put(output);
    return running.signal;
  }

  async function run() {
    const results = await sql(input.value, restart()).catch((error) => {
      if (error.name !== "AbortError") tell(error);
      return error instanceof Problem ? (error.details.results ?? []) : [];
    });
    put(output, results.flatMap(draw));
  }

  function watch() {
    const [body, signal] = [input.value, restart()];
    follow(output, signal, opener(body, signal));
  }
}

/**
 * Opens a live SELECT, and does so again only if that cannot repeat an action.
 * @param {string} body
 * @param {AbortSignal} signal
 */
function opener(body, signal) {
  let [mayAct, mayHaveRun] = [true, false];
  return async () => {
    if (mayAct && mayHaveRun) {
      const detail = "This SELECT has stopped. Following it again may repeat its actions.";
      throw new Problem({ status: 410, detail });
    }
    mayHaveRun = true;
    try {
      const response = await request("v1/live", { method: "POST", body, signal });
      mayAct = response.headers.get("transom-acts") !== "false";
      return response;
    } catch (error) {
      // One that was refused has done nothing.
      if (error instanceof Problem && error.details.status < 500) mayHaveRun = false;
      throw error;
    }
  };
}

/**
 * @param {import("../api.js").Result} result
 * @returns {import("../dom.js").Child[]}
 */
function draw({ columns, rows, is_plan, changed }) {
  if (!columns)
    return [
      h("p", { class: "faint" }, changed === undefined ? "Done." : `Rows changed: ${changed}.`),
    ];
  if (is_plan) return [h("pre", { class: "card code" }, rows.map((row) => row.plan).join("\n"))];
  const cells = rows.slice(0, MOST_ROWS).map((row) => columns.map((column) => row[column]));
  const more =
    rows.length > MOST_ROWS &&
    h("p", { class: "faint" }, `The first ${MOST_ROWS} of ${rows.length} rows.`);
  return [table(columns, cells, "No rows."), more];
}
