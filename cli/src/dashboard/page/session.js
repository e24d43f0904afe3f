// One chat or terminal: its output, a box to steer it and a button to stop it.

import { h } from "./dom.js";
import { action, choices } from "./forms.js";
import { needsOf } from "./needs.js";
import { outputOf } from "./output.js";
import { age, empty, headline, isChat, once, problem, route, shortened, state, tokens } from "./parts.js";
import { read } from "./store.js";
import { transcript } from "./transcript.js";
import { activity, chats, evidence, terminals } from "./workers.js";

/** @typedef {[verb: string, given: object]} Call */

/** @param {string} address @param {Call} source */
function output(address, [verb, given]) {
  const [{ fromStart }, choose] = choices(`output ${address}`, { fromStart: false });
  const { turns, lines, hasEarlier, error } = outputOf({ verb, given, isChat: isChat(address), fromStart });
  return [
    h("div.output", { class: isChat(address) ? "chat" : "terminal", tabindex: 0, role: "log", "aria-label": "Output" }, h("div.scrolled", null,
      hasEarlier && h("button.further", { onclick: () => choose({ fromStart: true }) }, "Show from the start"),
      turns && (turns.length ? transcript(address, turns) : empty("Nothing said yet", "Send it a message below.")),
      lines && h("pre", null, lines.join("\n").trimEnd() || h("span.note", null, "No output yet")),
    )),
    error && problem(error),
  ];
}

/** @param {string} address @param {boolean} hasEnded */
function steering(address, hasEnded) {
  const steer = action(`steer ${address}`);
  const box = isChat(address)
    ? steer.box({ label: hasEnded ? "Send a message to resume this chat" : "Message this chat", submit: "Send", done: "Sent", calls: (text) => [["chat send", { id: address, text, steer: true }]] })
    : !hasEnded && steer.box({ label: "Type a line into this terminal", submit: "Enter", done: "Typed", optional: true, calls: (text) => [["terminal send", { terminal: address, text, enter: true }]] });
  return [steer.problem(), box];
}

/** @param {{address: string, title: string, liveness?: string, source: Call, stop: Call}} it @param {import("./dom.js").Child[]} facts @param {import("./dom.js").Child} [more] */
function page({ address, title, liveness, source, stop }, facts, more) {
  const [stopping, hasEnded] = [action(`stop ${address}`), liveness === "exited"];
  const warning = `Stop "${title}"? Its whole process tree is ended. Its output is kept.`;
  return h("div.session", { key: address },
    h("div.top", null,
      headline(title, liveness && state(liveness), facts, h("span.id", { title: address }, shortened(address))),
      !hasEnded && stopping.button("button.danger", "Stop", [stop], "Told it to stop", warning)),
    stopping.problem(), more, needsOf(address),
    h("div.card.console", null, output(address, source), steering(address, hasEnded)),
  );
}

/** @param {string} dispatch */
export const workerPage = (dispatch) => once(read("worker-show", { dispatch }), ({ worker }) => {
  const { agentTerminalHandle: address, title, projection } = worker;
  const check = worker.evidence?.check;
  return page(
    { address, title, liveness: projection.liveness.verdict, source: ["worker-read", { dispatch }], stop: ["worker-stop", { dispatch }] },
    [activity(worker), h("span", null, [worker.agent, "on", worker.machine].join(" ")), age(worker.startedAt, " old"), tokens(worker.usage), evidence(worker),
      h("a", { href: route("run", worker.runId, worker.taskId) }, "Its task")],
    check && h("details.card.check", null, h("summary", null, "Check: ", h("code", null, check.command)), h("pre", null, check.output || "No output")),
  );
});

/** @param {string} address */
export function sessionPage(address) {
  if (isChat(address)) {
    const [chat, id] = [chats().value?.chats.find((chat) => chat.address === address), { id: address }];
    return page(
      { address, title: chat?.agent ?? "Chat", liveness: chat?.liveness, source: ["chat read", id], stop: ["chat close", id] },
      chat ? [chat.agent && chat.liveness === "live" && state(chat.activity), h("span", null, `on ${chat.machine}`), tokens(chat.usage)] : [],
    );
  }
  const [terminal, id] = [terminals().value?.terminals.find((it) => it.handle === address), { terminal: address }];
  return page(
    { address, title: terminal?.title ?? "Terminal", liveness: terminal?.liveness, source: ["terminal read", id], stop: ["terminal close", id] },
    [terminal && h("span", null, `on ${terminal.machine}`)],
  );
}
