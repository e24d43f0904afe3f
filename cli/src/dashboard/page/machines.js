// Machines and their links.

import { h } from "./dom.js";
import { session } from "./link.js";
import { counted, state } from "./parts.js";

/** @param {Fleet.Machine} machine @param {number} busy */
function card({ name, kind, trusted, isHost, isStandby, rttMs, waitingOrders = 0, maxWorkers, lastError, state: link }, busy) {
  const relay = session?.relay;
  const calls = relay?.machine === name ? relay.queued : 0;
  const queue = [waitingOrders && counted(waitingOrders, "order"), calls && counted(calls, "call")].filter(Boolean);
  const roles = [kind !== "host" && kind, isHost ? "the host" : isStandby ? "a standby" : trusted ? "trusted" : "confined"];
  const facts = [
    ["Workers", typeof maxWorkers === "number" ? `${busy} of ${maxWorkers}` : busy],
    ["Round trip", isHost ? "local" : rttMs === null ? "–" : `${rttMs.toFixed(rttMs < 10 ? 1 : 0)} ms`],
    ["Queue", queue.join(", ") || "empty"],
  ];
  return h("article.card.machine", { key: name, "aria-label": name },
    h("header", null, h("strong", null, name), h("span.note", null, roles.filter(Boolean).join(", ")), state(link)),
    h("dl", null, facts.map(([label, value]) => h("div", null, h("dt", null, label), h("dd", null, value)))),
    lastError && h("p.note", null, lastError),
  );
}

/** @param {Fleet.Status} status */
export const machines = (status) => h("div.machines", null, status.machines.map((machine) => card(machine, status.machineWorkers[machine.name] ?? 0)));
