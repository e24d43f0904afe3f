// Machines and their links.

import { post } from "./api.js";
import { h } from "./dom.js";
import { counted, state } from "./parts.js";
import { live } from "./store.js";

/** Who is signed in, and the relay that serves the page. @returns {Fleet.Session | undefined} */
export const signedIn = () => live("session", () => post("session")).value;

/** @param {Fleet.Machine} machine @param {Fleet.Worker[]} workers */
function card({ name, kind, trusted, rttMs, waitingOrders = 0, maxWorkers, lastError, state: link }, workers) {
  const relay = signedIn()?.relay;
  const calls = relay?.machine === name ? relay.queued : 0;
  const queue = [waitingOrders && counted(waitingOrders, "order"), calls && counted(calls, "call")].filter(Boolean);
  const busy = workers.filter((worker) => worker.machine === name).length;
  const facts = [
    ["Workers", typeof maxWorkers === "number" ? `${busy} of ${maxWorkers}` : busy],
    ["Round trip", kind === "host" ? "local" : rttMs === null ? "–" : `${rttMs.toFixed(rttMs < 10 ? 1 : 0)} ms`],
    ["Queue", queue.join(", ") || "empty"],
  ];
  return h("article.card.machine", { key: name, "aria-label": name },
    h("header", null, h("strong", null, name), h("span.note", null, kind === "host" ? "" : `${kind}, ${trusted ? "trusted" : "confined"}`), state(link)),
    h("dl", null, facts.map(([label, value]) => h("div", null, h("dt", null, label), h("dd", null, value)))),
    lastError && h("p.note", null, lastError),
  );
}

/** @param {Fleet.Status} status */
export const machines = (status) => h("div.machines", null, status.machines.map((machine) => card(machine, status.workers)));
