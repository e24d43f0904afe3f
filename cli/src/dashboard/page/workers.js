// Workers, chats and terminals.

import { h } from "./dom.js";
import { search } from "./forms.js";
import { firstOf, listing } from "./lists.js";
import { age, counted, empty, headline, named, once, route, section, shortened, state, table, tokens } from "./parts.js";

/** What it is doing, or how it ended. @param {Fleet.Worker} worker */
export function activity({ workerState, checkingSince, projection }) {
  const word = checkingSince ? "checking" : workerState === "ready" ? projection.stage.activity : workerState;
  return state(word === "done" ? "idle" : word);
}

/** @param {Fleet.Check} check */
export const checkOutput = ({ command, output }) => h("details", null, h("summary", null, "Output of ", h("code", null, command)), h("pre", null, output || "No output"));

/** @param {{evidence?: Fleet.Evidence | null}} of */
export function evidence({ evidence }) {
  if (!evidence) return null;
  const { check, branch, isUnchanged, leftOut = [], conflicts = [], failure } = evidence;
  const result = evidence.snapshot ?? evidence.commit;
  const missing = leftOut.map(({ path, reason }) => `${path} (${reason})`).join("\n");
  return h("span.evidence", null,
    check && state(check.passed ? "passed" : "failed", check.passed ? "check passed" : check.timedOut ? "check timed out" : "check failed"),
    (failure || conflicts.length > 0) && state("failed", failure ? "no result" : "conflicts open"),
    result && h("span.id", { title: branch }, result.slice(0, 8), isUnchanged && ", unchanged"),
    missing && h("span", { title: missing }, "files left out"),
  );
}

/** @param {Fleet.Worker[]} workers */
export const workerTable = (workers) => table(
  ["Worker", "Machine", "Liveness", "Activity", "Age", "Tokens", "Evidence"],
  workers.map((worker) => [
    worker.dispatchId,
    named(route("worker", worker.dispatchId), worker.title, [worker.agent, shortened(worker.agentTerminalHandle)].filter(Boolean).join(" · ")),
    worker.machine, state(worker.projection.liveness.verdict), activity(worker), age(worker.startedAt), tokens(worker.usage), evidence(worker),
  ]),
);

/** A search looks at all that there are. @param {string} words @param {(...texts: (string | null)[]) => boolean} fits */
function workers(words, fits) {
  return once(listing("worker-list", { all: true }, "workers", words ? Infinity : undefined), ({ rows, total = 0, more }) => {
    const found = rows.filter(({ projection: { liveness, stage }, ...it }) =>
      fits(it.title, it.machine, it.agent, it.dispatchId, it.agentTerminalHandle, it.workerState, liveness.verdict, stage.activity));
    const shown = words ? firstOf("workers", found) : { rows, more };
    return section("Newest first", h("span.note", null, counted(words ? found.length : total, "worker")),
      shown.rows.length ? workerTable(shown.rows)
        : words ? empty("No worker matches", "Try part of a title, a machine or a state.") : empty("No workers yet", "Give an agent a task:", 'towline do "Fix the lexer"'),
      shown.more);
  });
}

/** @param {string} words @param {(...texts: (string | null)[]) => boolean} fits */
function processes(words, fits) {
  const first = words ? Infinity : undefined;
  const [chats, terminals] = [listing("chat list", {}, "chats", first).value, listing("terminal list", {}, "terminals", first).value];
  /** @param {string} title @param {{address: string, title: string, machine: string, liveness: string, usage?: Fleet.Usage}[]} all @param {import("./dom.js").Child} more */
  const list = (title, all, more) => {
    const found = all.filter((it) => fits(it.title, it.address, it.machine, it.liveness));
    const shown = words ? firstOf(title, found) : { rows: all, more };
    return found.length > 0 && section(title, null, table(["Name", "Machine", "Liveness", "Tokens"], shown.rows.map((it) =>
      [it.address, named(route("session", it.address), it.title, shortened(it.address)), it.machine, state(it.liveness), it.usage && tokens(it.usage)])), shown.more);
  };
  return [
    list("Chats", chats?.rows.map((chat) => ({ ...chat, title: chat.agent ?? "Chat" })) ?? [], chats?.more),
    list("Terminals", terminals?.rows.map((it) => ({ ...it, address: it.handle, title: it.title ?? "Terminal" })) ?? [], terminals?.more),
  ];
}

export function workerList() {
  const [box, words] = search("workers", "Find by title, machine or state");
  /** @param {(string | null)[]} texts */
  const fits = (...texts) => texts.join(" ").toLowerCase().includes(words);
  return [headline("Workers", box), workers(words, fits), processes(words, fits)];
}
