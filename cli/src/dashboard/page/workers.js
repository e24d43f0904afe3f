// Workers, and the chats and terminals that are nobody's worker.

import { h } from "./dom.js";
import { choices, search } from "./forms.js";
import { age, empty, headline, named, once, route, section, shortened, state, table, tokens } from "./parts.js";
import { read } from "./store.js";

const MOST = 100;

/** The newest. @param {string} run */
export const workersOf = (run) => read("worker-list", { run, limit: MOST });
export const chats = () => read("chat list", { limit: MOST });
export const terminals = () => read("terminal list", { limit: MOST });

/** What it is doing, or how it ended. @param {Fleet.Worker} worker */
export function activity({ workerState, checkingSince, projection }) {
  const word = checkingSince ? "checking" : workerState === "ready" ? projection.stage.activity : workerState;
  return state(word, word === "done" ? "idle" : undefined);
}

/** @param {Fleet.Worker} worker */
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

/** @param {Fleet.Status} status @param {string} words */
function everybody({ runs, workers: active }, words) {
  const lists = runs.map(({ run }) => workersOf(run.id).value);
  const all = new Map([...active, ...lists.flatMap((list) => list?.workers ?? [])].map((worker) => [worker.dispatchId, worker]));
  const taken = new Set([...all.values()].map((worker) => worker.agentTerminalHandle));
  /** @param {(string | null)[]} texts */
  const fits = (...texts) => texts.join(" ").toLowerCase().includes(words);
  const workers = [...all.values()].filter(({ projection: { liveness, stage }, ...it }) =>
    fits(it.title, it.machine, it.agent, it.dispatchId, it.agentTerminalHandle, it.workerState, liveness.verdict, stage.activity));
  const others = [
    ...(chats().value?.chats ?? []).map((chat) => ({ ...chat, title: chat.agent ?? "Chat" })),
    ...(terminals().value?.terminals ?? []).map((it) => ({ ...it, address: it.handle, title: it.title ?? "Terminal", usage: null })),
  ].filter((it) => !taken.has(it.address) && fits(it.title, it.address, it.machine, it.liveness));
  return [
    section("In open runs", lists.some((list) => list?.page.hasMore) && h("span.note", null, `The newest ${MOST} of each run`),
      workers.length ? workerTable(workers)
        : words ? empty("No worker matches", "Try part of a title, a machine or a state.")
          : empty("No workers yet", "Give an agent or a command a task:", 'towline worker-start --agent codex --spec "Fix the lexer"')),
    section("Other chats and terminals", null,
      others.length ? table(["Name", "Machine", "Liveness", "Tokens"], others.map((it) =>
        [it.address, named(route("session", it.address), it.title, shortened(it.address)), it.machine, state(it.liveness), it.usage && tokens(it.usage)]))
        : empty("None here", "Talk to an agent without giving it a task:", "towline chat start --agent claude")),
  ];
}

export function workerList() {
  const [{ words }, choose] = choices("workers", { words: "" });
  return [
    headline("Workers", search("Find by title, machine or state", (words) => choose({ words }))),
    once(read("status"), (status) => everybody(status, words)),
  ];
}
