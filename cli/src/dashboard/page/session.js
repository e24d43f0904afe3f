// One chat or terminal: its output, what it asks, a box to steer it and a button to stop it.

import { h, markdown } from "./dom.js";
import { action, choices } from "./forms.js";
import { listing } from "./lists.js";
import { needsOf } from "./needs.js";
import { outputOf } from "./output.js";
import { age, empty, headline, isChat, once, problem, route, shortened, state, tokens } from "./parts.js";
import { read } from "./store.js";
import { terminal } from "./terminal.js";
import { transcript } from "./transcript.js";
import { activity, checkOutput, evidence } from "./workers.js";

/** @typedef {[verb: string, given: object]} Call */
/**
 * With `canDrive` a person may give it turns or keys. Otherwise they may still be allowed to `steer` its task.
 * @typedef {{address: string, title: string, liveness?: string, source: Call, canDrive: boolean, steer?: string}} Process
 */

/** @param {Process} process */
function output({ address, source: [verb, given] }) {
  const [{ fromStart }, choose] = choices(`output ${address}`, { fromStart: false });
  const { turns, unfinished, lines, hasEarlier, error } = outputOf({ verb, given, isChat: isChat(address), fromStart });
  return [
    h("div.output", { class: isChat(address) ? "chat" : "terminal", tabindex: 0, role: "log", "aria-label": "Output" }, h("div.scrolled", null,
      hasEarlier && h("button.further", { onclick: () => choose({ fromStart: true }) }, "Show from the start"),
      turns && (turns.length ? transcript(address, turns) : empty("Nothing said yet", "Its turns appear here.")),
      unfinished && h("article.turn.assistant.unfinished", { "aria-busy": "true" }, h("header", null, h("strong", null, "Agent"), state("working", "writing")), markdown(unfinished, 0)),
      lines && h("pre", null, lines.join("\n").trimEnd() || h("span.note", null, "No output yet")),
    )),
    error && problem(error),
  ];
}

/** @param {Process} process */
function steering({ address, title, liveness, canDrive, steer: task }) {
  const [steer, hasEnded] = [action(`steer ${address}`), liveness === "exited"];
  /** @param {string} text @returns {import("./forms.js").Request} */
  const say = (text) => ({
    calls: [canDrive ? ["chat send", { id: address, text, steer: true }] : ["steer", { task, text }]],
    done: liveness === "unverifiable" ? "Queued: its machine gets it once that is back" : "Sent",
    title: `Your message to ${title}`,
  });
  /** Keys are never queued, since they would reach another screen. @param {string} text @returns {import("./forms.js").Request} */
  const type = (text) => ({ calls: [["terminal send", { terminal: address, text, enter: true }]], done: "Typed" });
  const box = isChat(address)
    ? (canDrive || task) && steer.box({ label: hasEnded ? "Send a message to resume this chat" : "Message this chat", submit: "Send", request: say })
    : canDrive && !hasEnded && steer.box({ label: "Type a line into this terminal", submit: "Enter", optional: true, request: type });
  return [steer.problem(), box];
}

/** What it asks comes after what it has said. @param {Process} process */
function consoleOf(process) {
  const { address, liveness, canDrive } = process;
  const hasScreen = canDrive && !isChat(address);
  return h("div.card.console", { key: address, class: hasScreen && "with-screen" },
    hasScreen ? terminal(address, liveness !== "exited") : output(process), needsOf(address), steering(process));
}

/** @param {Process} process @param {Call | false} stop @param {import("./dom.js").Child[]} facts @param {import("./dom.js").Child} [more] */
function page(process, stop, facts, more) {
  const { address, title, liveness } = process;
  const stopping = action(`stop ${address}`);
  const warning = `Stop "${title}"? Its whole process tree is ended. Its output is kept.`;
  return h("div.session", { key: address },
    h("div.top", null,
      headline(title, liveness && state(liveness), facts, h("span.id", { title: address }, shortened(address))),
      stop && liveness !== "exited" && stopping.button("button.danger", "Stop", { calls: [stop], done: "Told it to stop" }, warning)),
    stopping.problem(), more, consoleOf(process));
}

/** @param {Fleet.Reads["worker-show"]} shown @returns {Process} */
function processOf({ worker, canSteer, canDrive }) {
  const { agentTerminalHandle: address, dispatchId: dispatch, title, projection, terminalState } = worker;
  const steer = canSteer && terminalState === "active" ? dispatch : undefined;
  return { address, title, liveness: projection.liveness.verdict, source: ["worker-read", { dispatch }], canDrive, steer };
}

/** @param {string} dispatch */
export const workerConsole = (dispatch) => once(read("worker-show", { dispatch }), (shown) => consoleOf(processOf(shown)));

/** @param {string} dispatch */
export const workerPage = (dispatch) => once(read("worker-show", { dispatch }), (shown) => {
  const { worker } = shown;
  const check = worker.evidence?.check;
  return page(processOf(shown), shown.canSteer && ["worker-stop", { dispatch }],
    [activity(worker), h("span", null, [worker.agent, "on", worker.machine].join(" ")), age(worker.startedAt, " old"), tokens(worker.usage), evidence(worker),
      h("a", { href: route("task", worker.taskId) }, "Its task")],
    check && h("div.card.check", null, checkOutput(check)));
});

/** @param {string} address */
export function sessionPage(address) {
  const canDrive = !read("status").value?.isViewer;
  if (isChat(address)) {
    const id = { id: address };
    const chat = listing("chat list", {}, "chats", Infinity).value?.rows.find((chat) => chat.address === address);
    return page({ address, title: chat?.agent ?? "Chat", liveness: chat?.liveness, source: ["chat read", id], canDrive }, canDrive && ["chat close", id],
      chat ? [chat.agent && chat.liveness === "live" && state(chat.activity), h("span", null, `on ${chat.machine}`), tokens(chat.usage)] : []);
  }
  const id = { terminal: address };
  const shown = listing("terminal list", {}, "terminals", Infinity).value?.rows.find((terminal) => terminal.handle === address);
  return page({ address, title: shown?.title ?? "Terminal", liveness: shown?.liveness, source: ["terminal read", id], canDrive }, canDrive && ["terminal close", id],
    [shown && h("span", null, `on ${shown.machine}`)]);
}
