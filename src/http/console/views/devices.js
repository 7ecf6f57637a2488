import { json, quoted, repeat, sql } from "../api.js";
import { h, put, redraw } from "../dom.js";
import { heading, notice, pill, plain, table, time } from "../parts.js";

export const title = "Devices";

const HEADINGS = ["Name", "State", "Interface", "Address", "Attributes", "Last seen", "Trust"];
const MOST_SHOWN = 500;

/** @type {import("../main.js").View["show"]} */
export function show(page, signal) {
  /** @type {import("../api.js").Row[]} */
  let services = [];
  const [trouble, tellTrouble] = notice();
  const [refusal, tellRefusal] = notice();
  const [tally, list] = [h("div", { class: "tally" }), h("div", { class: "stacked" })];
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter",
    oninput: draw,
  });
  put(
    page,
    heading(title, "What has been declared or found, and whether it may be called.", filter),
    trouble,
    refusal,
    tally,
    list,
  );
  repeat(signal, refresh, tellTrouble);

  async function refresh() {
    services = await json("v1/tables/sys.services/rows", { signal });
    draw();
  }

  function draw() {
    const states = [...Map.groupBy(services, (service) => service.state)].map(([state, all]) => [
      state,
      all.length,
    ]);
    redraw(tally, states, () =>
      states.map(([state, count]) => h("div", { class: "card" }, h("b", {}, count), pill(state))),
    );
    const wanted = filter.value.toLowerCase();
    const matching = services.filter((it) =>
      JSON.stringify(Object.values(it)).toLowerCase().includes(wanted),
    );
    const none = wanted
      ? "No device matches."
      : "No device yet. CREATE DISCOVERY finds them, and CREATE SERVICE names one.";
    redraw(list, [matching, none], () => [
      table(HEADINGS, matching.slice(0, MOST_SHOWN).map(cells), none),
      matching.length > MOST_SHOWN &&
        h("p", { class: "faint" }, `Filter to see the other ${matching.length - MOST_SHOWN}.`),
    ]);
  }

  /** @param {import("../api.js").Row} service */
  function cells(service) {
    const verb = ["present", "absent"].includes(service.state) ? "Revoke" : "Admit";
    const onclick = () =>
      sql(`${verb} SERVICE ${quoted(service.name)}`)
        .then(refresh)
        .then(tellRefusal, tellRefusal);
    const attributes = Object.entries(service.attributes ?? {});
    return [
      h("b", {}, service.name),
      h("div", {}, pill(service.state), service.reason && h("small", {}, service.reason)),
      service.interface,
      h("code", {}, service.address),
      h(
        "div",
        { class: "tags" },
        attributes.map(([key, value]) => h("span", {}, h("i", {}, key), plain(value))),
      ),
      service.last_seen ? time(service.last_seen) : "never",
      h(
        "button",
        {
          class: verb === "Admit" && "primary",
          "aria-label": `${verb} ${service.name}`,
          "data-key": `trust ${service.name}`,
          onclick,
        },
        verb,
      ),
    ];
  }
}
