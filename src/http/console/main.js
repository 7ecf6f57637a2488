// The frame: which view is shown, the state of the link, the token and the theme.

import { json, link, repeat } from "./api.js";
import { find, h, put } from "./dom.js";
import * as building from "./views/building.js";
import * as decisions from "./views/decisions.js";
import * as devices from "./views/devices.js";
import * as editor from "./views/editor.js";
import * as errors from "./views/errors.js";
import * as nodes from "./views/nodes.js";
import * as queries from "./views/queries.js";
import * as results from "./views/results.js";
import * as rules from "./views/rules.js";

/** @typedef {{title: string, show: (page: HTMLElement, signal: AbortSignal, subject: string) => void}} View */

const isDemo = "demo" in document.body.dataset;
/** @type {[string, View][]} */
const views = Object.entries({
  ...(isDemo && { building }),
  devices,
  nodes,
  queries,
  results,
  decisions,
  errors,
  rules,
  sql: editor,
});
let shown = new AbortController();

function route() {
  const [name, subject = ""] = location.hash.slice(1).split("/");
  const [current, view] = views.find(([id]) => id === name) ?? views[0];
  for (const anchor of document.querySelectorAll("nav a")) {
    anchor.ariaCurrent = anchor.getAttribute("href") === `#${current}` ? "page" : null;
  }
  document.title = `${view.title} · Transom`;
  shown.abort();
  shown = new AbortController();
  const page = find("main", HTMLElement);
  if (page.contains(document.activeElement)) page.focus();
  page.className = current;
  view.show(page, shown.signal, decodeURIComponent(subject));
}

function showLink() {
  const status = find("#link", HTMLElement);
  for (const [state, words] of Object.entries({
    online: "Live",
    offline: "Reconnecting…",
    locked: "Locked",
  })) {
    link.addEventListener(state, () => {
      if (status.className !== state) put(status, words);
      status.className = state;
    });
  }
}

function askForToken() {
  const [dialog, input] = [find("#unlock", HTMLDialogElement), find("#token", HTMLInputElement)];
  link.addEventListener("locked", () => {
    if (dialog.open) return;
    const reason = sessionStorage.getItem("token")
      ? "That token is wrong, or has been revoked."
      : "It is kept until this tab closes.";
    put(find("#unlock-reason", HTMLElement), reason);
    dialog.showModal();
  });
  dialog.addEventListener("submit", () => {
    sessionStorage.setItem("token", input.value.trim().replace(/[^ -~]/g, "?"));
    input.value = "";
  });
}

function offerThemes() {
  const root = document.documentElement;
  root.style.colorScheme = localStorage.getItem("theme") ?? "";
  find("#theme", HTMLElement).addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.style.colorScheme = (root.style.colorScheme || system) === "dark" ? "light" : "dark";
    localStorage.setItem("theme", root.style.colorScheme);
  });
}

showLink();
askForToken();
offerThemes();
put(
  find("nav", HTMLElement),
  views.map(([id, view]) => h("a", { href: `#${id}` }, view.title)),
);
addEventListener("hashchange", route);
route();
// Not every view asks for anything, and the header must still tell the truth.
repeat(
  new AbortController().signal,
  () => json("v1/access"),
  () => {},
  2000,
);
