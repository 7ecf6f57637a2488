import { json, repeat, sql } from "../api.js";
import { h, put, redraw } from "../dom.js";
import { highlight } from "../highlight.js";
import { bytes, choice, heading, notice, pill } from "../parts.js";

export const title = "Queries";

/** @typedef {{depth: number, title: string, keeps: string | null, rows: number, state_bytes: number}} Step */
/** @typedef {{at: number, steps: Step[]}} Sample */

/** Rates are taken over this many samples, a second apart. */
const SAMPLES = 10;

/** @type {import("../main.js").View["show"]} */
export function show(page, signal, subject) {
  /** @type {Sample[]} */
  const samples = [];
  const [trouble, tell] = notice();
  const [list, summary, plan] = [
    h("div", { class: "choices" }),
    h("div"),
    h("div", { class: "card scroll plan", tabindex: 0, "aria-label": "Plan" }),
  ];
  const detail = h("div", { hidden: true }, summary, plan);
  put(
    page,
    heading(title, "Rows flow up the plan. Each step shows its rate and what it holds."),
    trouble,
    h("div", { class: "split" }, list, detail),
  );
  repeat(signal, refresh, tell);

  async function refresh() {
    const [{ rows }, { rows: definitions }] = await sql(
      "SELECT * FROM sys.queries; SHOW QUERIES",
      signal,
    );
    const chosen = rows.find((query) => query.name === subject) ?? rows[0];
    const entry = (/** @type {import("../api.js").Row} */ query) =>
      choice(
        "queries",
        query.name,
        query === chosen,
        h("b", {}, query.name),
        pill(query.state),
        h("small", {}, `${query.rows} rows · ${bytes(query.state_bytes)}`),
      );
    redraw(list, rows, () =>
      chosen ? rows.map(entry) : h("p", { class: "empty" }, "No query yet."),
    );
    detail.hidden = !chosen;
    if (!chosen) return;
    const definition = definitions.find((it) => it.name === chosen.name)?.definition ?? "";
    redraw(summary, [chosen, definition], () => summarise(chosen, definition));
    const steps = await json(`v1/queries/${encodeURIComponent(chosen.name)}/plan`, { signal });
    if (steps.length !== samples[0]?.steps.length) samples.length = 0;
    samples.push({ at: performance.now(), steps });
    samples.splice(0, samples.length - SAMPLES);
    const rates = ratesOver(samples);
    redraw(plan, [steps, rates], () => tree(steps, rates));
    // The result is at the top, in the middle of a plan that may be wider than the screen.
    if (samples.length === 1) plan.scrollLeft = (plan.scrollWidth - plan.clientWidth) / 2;
  }
}

/**
 * @param {import("../api.js").Row} query
 * @param {string} definition
 */
function summarise(query, definition) {
  const figures = {
    rows: query.rows,
    state: bytes(query.state_bytes),
    lag: `${query.lag.toFixed(2)} s`,
    errors: query.errors,
  };
  const name = encodeURIComponent(query.name);
  return [
    query.reason && h("p", { class: "notice" }, query.reason),
    h(
      "div",
      { class: "tally" },
      Object.entries(figures).map(([what, value]) =>
        h("div", { class: "card" }, h("b", {}, value), h("span", { class: "faint" }, what)),
      ),
    ),
    h(
      "pre",
      { class: "card code" },
      highlight(definition.replace(/ (?=(SELECT|FROM|WHERE|GROUP BY|COLLAPSE|HAVING) )/g, "\n")),
    ),
    h(
      "p",
      { class: "links" },
      h("a", { href: `#results/${name}`, "data-key": "results" }, "Live results"),
      h("a", { href: `#decisions/${name}`, "data-key": "decisions" }, "Decisions"),
    ),
  ];
}

/** @param {Sample[]} samples */
function ratesOver(samples) {
  const [first, last] = [samples[0], samples[samples.length - 1]];
  const seconds = (last.at - first.at) / 1000 || Infinity;
  return last.steps.map((step, index) =>
    Number((Math.max(step.rows - first.steps[index].rows, 0) / seconds).toPrecision(2)),
  );
}

/**
 * @param {Step[]} steps Each comes before its inputs, which are one deeper.
 * @param {number[]} rates
 */
function tree(steps, rates) {
  const levels = [h("ul")];
  steps.forEach((step, index) => {
    const [, operator, rest] = /^([^:["]*?)(?::| (?=on |by |["[(])|$)(.*)/s.exec(step.title) ?? [
      "",
      step.title,
      "",
    ];
    const figures = h(
      "small",
      {},
      h("span", { class: "rate" }, `${rates[index]} /s`),
      h("span", {}, `${step.rows} rows`),
      step.keeps && h("span", { title: `Keeps ${step.keeps}` }, `holds ${bytes(step.state_bytes)}`),
    );
    const box = h(
      "div",
      { class: `step ${rates[index] > 0 ? "busy" : ""}` },
      h("b", {}, operator),
      rest && h("code", {}, rest.trim()),
      figures,
    );
    levels[step.depth + 1] = h("ul");
    levels[step.depth].append(h("li", {}, box, levels[step.depth + 1]));
  });
  return levels[0];
}
