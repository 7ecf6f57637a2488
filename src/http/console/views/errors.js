import { repeat, sql } from "../api.js";
import { h, put, redraw } from "../dom.js";
import { heading, notice, table, time } from "../parts.js";

export const title = "Errors";

const LATEST = `
  SELECT max(at) AS latest, source, message, count(*) AS times
  FROM (SELECT now() AS at, source, message FROM sys.errors) e
  GROUP BY source, message ORDER BY latest DESC LIMIT 200`;

/** @type {import("../main.js").View["show"]} */
export function show(page, signal) {
  const [trouble, tell] = notice();
  const list = h("div", { class: "stacked" });
  put(
    page,
    heading(
      title,
      "Messages that could not be read, and whatever else went wrong. The latest come first.",
    ),
    trouble,
    list,
  );
  const refresh = async () => {
    const [{ rows }] = await sql(LATEST, signal);
    const cells = () =>
      rows.map((row) => [time(row.latest), h("b", {}, row.source), row.message, row.times]);
    redraw(list, rows, () =>
      table(["Latest", "Source", "Message", "Times"], cells(), "Nothing has gone wrong."),
    );
  };
  repeat(signal, refresh, tell, 2000);
}
