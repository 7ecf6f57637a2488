import { repeat, request, sql } from "../api.js";
import { h, put, redraw } from "../dom.js";
import { MOST_KEPT, follow } from "../live.js";
import { choice, heading, notice } from "../parts.js";

export const title = "Results";

/** @type {import("../main.js").View["show"]} */
export function show(page, signal, subject) {
  const [trouble, tell] = notice();
  const [list, detail] = [h("div", { class: "choices" }), h("div")];
  put(
    page,
    heading(title, "The rows of a query, stream or table, as they change."),
    trouble,
    h("div", { class: "split" }, list, detail),
  );
  let followed = "";
  const refresh = async () => {
    const results = await sql("SHOW QUERIES; SHOW STREAMS; SHOW TABLES", signal);
    const relations = results
      .flatMap(({ rows }) => rows)
      .filter((it) => it.kind !== "virtual table");
    if (!followed) {
      followed = subject || relations[0].name;
      follow(detail, signal, () =>
        request(`v1/tables/${encodeURIComponent(followed)}/changes?latest=${MOST_KEPT}`, {
          signal,
        }),
      );
    }
    redraw(list, relations, () =>
      relations.map(({ name, kind }) =>
        choice(
          "results",
          name,
          name === followed,
          h("b", {}, name),
          h("span", { class: "faint" }, kind),
        ),
      ),
    );
  };
  repeat(signal, refresh, tell, 3000);
}
