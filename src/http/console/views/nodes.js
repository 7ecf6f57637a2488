import { json, repeat } from "../api.js";
import { h, put, redraw } from "../dom.js";
import { heading, notice, pill, table } from "../parts.js";

export const title = "Nodes";

const HEADINGS = ["Name", "State", "Kind", "Address", "Parts"];
const NONE = "No node yet. CREATE NODE names another gateway, or a Flink cluster.";

/** @type {import("../main.js").View["show"]} */
export function show(page, signal) {
  const [trouble, tellTrouble] = notice();
  const list = h("div", { class: "stacked" });
  put(page, heading(title, "Where parts of this gateway's queries run."), trouble, list);
  repeat(signal, refresh, tellTrouble);

  async function refresh() {
    /** @type {import("../api.js").Row[]} */
    const nodes = await json("v1/tables/sys.nodes/rows", { signal });
    redraw(list, nodes, () => [table(HEADINGS, nodes.map(cells), NONE)]);
  }
}

/** @param {import("../api.js").Row} node */
function cells(node) {
  return [
    h("b", {}, node.name),
    h("div", {}, pill(node.state), node.reason && h("small", {}, node.reason)),
    node.kind,
    h("code", {}, node.address),
    h("div", {}, Object.entries(node.parts ?? {}).map(part)),
  ];
}

/** @param {[string, string]} entry A name, `part:query:number:deployment`, and a state. */
function part([name, state]) {
  const [, query, number] = /^part:(.*):(\d+):[^:]*$/s.exec(name) ?? [name, name, "?"];
  return h("div", { title: name }, pill(state), ` ${query}, part ${number}`);
}
