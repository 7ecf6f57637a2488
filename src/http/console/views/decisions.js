import { json, repeat } from "../api.js";
import { h, put, redraw } from "../dom.js";
import { heading, isPhoto, notice, pairs, photo, pill, time } from "../parts.js";

export const title = "Decisions";

/** @typedef {import("../api.js").Row} Row */
/** @typedef {{id: number, query: string | null, at: string, event: Row[], steps: Row[]}} Decision */

/** @type {import("../main.js").View["show"]} */
export function show(page, signal, subject) {
  /** @type {Decision[]} */
  let decisions = [];
  /** @type {Decision | undefined} */
  let pinned;
  const [trouble, tell] = notice();
  const [list, detail] = [h("div", { class: "choices" }), h("div")];
  const summary = `For each event${subject && ` of ${subject}`}: who was asked, who was chosen, and why.`;
  put(page, heading(title, summary), trouble, h("div", { class: "split" }, list, detail));
  const refresh = async () => {
    const parameters = new URLSearchParams({ limit: "40", ...(subject && { query: subject }) });
    decisions = (await json(`v1/decisions?${parameters}`, { signal })).reverse();
    draw();
  };
  repeat(signal, refresh, tell);

  function draw() {
    const latest =
      decisions.find((it) => it.steps.some((step) => step.step === "chosen")) ?? decisions[0];
    const chosen = pinned ? (decisions.find((it) => it.id === pinned?.id) ?? pinned) : latest;
    redraw(list, [decisions, chosen?.id], () =>
      chosen
        ? decisions.map((it) => entry(it, it === chosen))
        : h("p", { class: "empty" }, "No event has reached a device yet."),
    );
    redraw(detail, chosen ?? null, () => chosen && timeline(chosen));
  }

  /**
   * @param {Decision} decision
   * @param {boolean} isChosen
   */
  function entry(decision, isChosen) {
    const onclick = () => {
      pinned = decision;
      draw();
    };
    const event = decision.event.map((change) => pairs(change.row)).join("; ");
    return h(
      "button",
      { "data-key": decision.id, "aria-current": isChosen && "true", onclick },
      h("b", {}, decision.query ?? "by hand"),
      time(decision.at),
      h("small", {}, event),
    );
  }
}

/** @param {Decision} decision */
function timeline({ id, query, at, event, steps }) {
  const since = (/** @type {string} */ then) => Date.parse(then) - Date.parse(at);
  const whole = Math.max(1, ...steps.map((step) => since(step.at)));
  const lines = steps.map((step) => {
    const [from, to] = [since(step.sent ?? step.at), since(step.at)];
    const bar = h("i", { class: step.outcome ?? "moment" });
    Object.assign(bar.style, {
      left: `${(100 * from) / whole}%`,
      width: `${(100 * (to - from)) / whole}%`,
    });
    const words = h(
      "div",
      {},
      step.query && h("span", { class: "pill" }, step.query),
      describe(step),
    );
    return h(
      "li",
      { class: step.step },
      h("span", { class: "number faint" }, `${to} ms`),
      words,
      h("div", { class: "track" }, bar),
    );
  });
  const cause = event.map(({ table, row }) =>
    h("p", {}, h("b", {}, table), " ", h("code", {}, pairs(row))),
  );
  return h(
    "div",
    { class: "card timeline" },
    h("h2", {}, `${query ?? "By hand"} `, h("span", { class: "faint" }, `#${id} · `, time(at))),
    cause,
    h("ol", {}, lines),
  );
}

/** @param {Row} step */
function describe(step) {
  const service = h("b", {}, step.service);
  const because = step.values && h("small", {}, pairs(step.values));
  switch (step.step) {
    case "candidates":
      return [`Candidates in ${step.table}: `, h("b", {}, step.services.join(", ") || "none")];
    case "call":
      return [
        pill(step.outcome),
        service,
        h("code", {}, `.${step.function}(${pairs(step.input)})`),
        h("small", {}, step.error ?? step.rows.map(pairs).join("; "), step.cached && " (cached)"),
      ];
    case "rejected":
      return ["Rejected ", service, `: ${step.reason}`, because];
    case "chosen":
      return ["Chose ", service, because];
    case "result": {
      /** @type {Row[]} */
      const rows = step.changes.map((/** @type {Row} */ change) => change.row);
      const photos = rows
        .flatMap(Object.values)
        .filter(isPhoto)
        .map((blob) => photo(blob, "The photo"));
      return [
        rows.length ? "Result" : "No result",
        h("small", {}, rows.map(pairs).join("; ")),
        ...photos,
      ];
    }
    default:
      return [step.reason ?? step.step, because];
  }
}
