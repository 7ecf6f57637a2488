import { Problem, json } from "../api.js";
import { h, put } from "../dom.js";
import { heading, notice, table } from "../parts.js";

export const title = "Rules";

/** The counts of a change, by their headings. */
const COUNTS = {
  Kept: "kept",
  "Brought back": "returned",
  "Set aside": "set_aside",
  "Partly set aside": "narrowed",
  "May not fit": "unchecked",
  Refilled: "refilled",
  Restarted: "restarted",
  "Would fire": "firing",
};

/** @type {import("../main.js").View["show"]} */
export function show(page, signal) {
  const [trouble, tell] = notice();
  const hint = h("p", { class: "empty" }, "A plan changes nothing.");
  const outcome = h("div", { class: "stacked", "aria-live": "polite" }, hint);
  put(
    page,
    heading(
      title,
      "After an edit of the rules files, see what a reload would do, and then do it.",
      h("button", { onclick: () => ask("GET", "A reload would do this") }, "Plan"),
      h("button", { class: "primary", onclick: () => ask("POST", "Reloaded") }, "Reload"),
    ),
    trouble,
    outcome,
  );

  /**
   * @param {string} method
   * @param {string} caption
   */
  async function ask(method, caption) {
    tell(null);
    put(outcome, h("p", { class: "empty" }, "Reading the rules…"));
    try {
      const { changes, warnings } = await json("v1/reload", { method, signal });
      put(outcome, h("h2", {}, caption), list(changes), diagnostics(warnings));
    } catch (error) {
      tell(error);
      put(outcome, diagnostics(error instanceof Problem ? error.details.excerpt : undefined));
    }
  }
}

/** @param {import("../api.js").Row[]} changes */
function list(changes) {
  const cells = changes.map((change) => [
    change.action,
    h("b", {}, change.object),
    ...Object.values(COUNTS).map((count) => change[count]),
    change.reason ?? "",
  ]);
  const headings = ["Change", "Object", ...Object.keys(COUNTS), "Why"];
  return table(headings, cells, "No change: the gateway runs what the files say.");
}

/** @param {string | undefined} text */
function diagnostics(text) {
  return text ? [h("pre", { class: "card code" }, text)] : [];
}
