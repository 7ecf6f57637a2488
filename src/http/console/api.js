// Talks to the gateway, and keeps trying when it is away.

/** @typedef {Record<string, any>} Row */
/** @typedef {{at: string, table: string, op: "+" | "-", row: Row}} Change */
/** @typedef {{columns?: string[], rows: Row[], is_plan?: boolean, changed?: number}} Result */

const RETRY_MS = 1000;

/** Says `online`, `offline` or `locked` whenever a request shows which the gateway is. */
export const link = new EventTarget();

/** The gateway's own refusal of a request. */
export class Problem extends Error {
  /** @param {{status: number, detail: string, excerpt?: string, results?: Result[]}} details */
  constructor(details) {
    super(details.detail);
    this.details = details;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
export async function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : undefined;
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    if (!options.signal?.aborted) link.dispatchEvent(new Event("offline"));
    throw error;
  });
  // A refusal of the token before this one says nothing of this one.
  if (token === sessionStorage.getItem("token")) {
    link.dispatchEvent(new Event({ 401: "locked", 502: "offline" }[response.status] ?? "online"));
  }
  if (response.ok) return response;
  const unexplained = { status: response.status, detail: response.statusText };
  throw new Problem(await response.json().catch(() => unexplained));
}

/**
 * JSON in which an integer too large for a number keeps its digits, as text.
 * @param {string} text
 */
function parse(text) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const revive = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
  return JSON.parse(text, revive);
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
export async function json(path, options = {}) {
  return parse(await (await request(path, options)).text());
}

/**
 * @param {string} statements
 * @param {AbortSignal} [signal]
 * @returns {Promise<Result[]>}
 */
export async function sql(statements, signal) {
  return (await json("v1/sql", { method: "POST", body: statements, signal })).results;
}

/** @param {string} name */
export function quoted(name) {
  return `"${name.replaceAll('"', '""')}"`;
}

/**
 * Runs `work` again and again until `signal`, pausing while the page is hidden.
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} work
 * @param {(problem: Problem | null) => void} onOutcome
 */
export async function repeat(signal, work, onOutcome, pause = RETRY_MS) {
  while (!signal.aborted) {
    try {
      if (!document.hidden) await work().then(() => onOutcome(null));
    } catch (error) {
      // A lost connection shows in the page's header instead.
      if (error instanceof Problem) onOutcome(error);
      else if (!signal.aborted) console.warn(error);
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/**
 * The changes in a response, as many at a time as have arrived.
 * @param {Response} response
 * @returns {AsyncGenerator<Change[]>}
 */
export async function* changes(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  while (reader) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (pending + value).split("\n");
    pending = lines.pop() ?? "";
    const parsed = lines.filter(Boolean).map(parse);
    yield parsed.filter((line) => line.row);
    const end = parsed.find((line) => line.error);
    if (end) throw new Problem({ status: 410, detail: end.error });
  }
}
