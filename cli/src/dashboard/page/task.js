// One task: its page, and the card that a run's graph shows for it.

import { changes } from "./changes.js";
import { reviseBox } from "./comments.js";
import { controls } from "./controls.js";
import { h } from "./dom.js";
import { attempts } from "./history.js";
import { needsOf } from "./needs.js";
import { empty, field, headline, lines, once, route, state, tabs, tokens } from "./parts.js";
import { workerConsole } from "./session.js";
import { read } from "./store.js";
import { checksOf, isAsking, pullLink } from "./tasks.js";

/** Whatever JSON the coordinator gave, unless it is a report, which its round shows. @param {Fleet.History} shown */
function givenResult({ task: { result }, attempts }) {
  const given = JSON.parse(result ?? "null");
  const isShown = given?.messageId && attempts.some(({ rounds }) => rounds.at(-1)?.report);
  return given !== null && !isShown && field("Result", h("p.text", null, typeof given === "string" ? given : JSON.stringify(given, null, 2)));
}

/** What it waits on, down to the root cause, and what would move it. @param {string} id */
const explanation = (id) => once(read("explain", { id }), ({ causes, next }) => [
  h("ul.causes", null, causes.map(({ depth, text, root }) =>
    h("li", { class: root && "root", style: { marginLeft: `${Math.min(depth, 8) * 14}px` } }, text))),
  next.map(({ why, command }) => h("p.step", null, h("span.note", null, why), h("code", null, command))),
]);

/** @param {Fleet.History} shown */
const fields = (shown) => h("div.fields", null,
  field("Spec", h("p.text", null, shown.task.spec)),
  givenResult(shown),
  !["completed", "cancelled"].includes(shown.task.status) && field("Why", explanation(shown.task.id)));

/** @param {HTMLElement | null} card */
const reveal = (card) => card?.scrollIntoView({ block: "nearest" });

/** @param {string} id */
export const taskCard = (id) => once(read("task-show", { task: id }), (shown) => [
  h("article.card.task", { key: id, "aria-label": "Task", ref: reveal },
    h("header", null, h("h3", null, shown.summary.title), state(shown.task.status), h("span.id", null, id),
      h("a", { href: route("task", id) }, "Open its page"),
      h("a.more", { href: route("run", shown.task.run_id) }, "Close")),
    fields(shown)),
  attempts(shown),
]);

/** @param {Fleet.History} shown */
function heading({ summary, usage }) {
  const { id, name, runId, agent, machine, pullRequest: pull, verdict } = summary;
  return headline(summary.title,
    state(summary.state), h("span.id", { title: id }, name), machine && h("span", null, `${agent ?? "A command"} on ${machine}`),
    summary.added + summary.removed > 0 && lines(summary), tokens(usage), verdict && state(verdict, verdict === "approve" ? "approved" : "changes asked"),
    pull && [pullLink(pull), checksOf(pull)], h("a", { href: route("run", runId, id) }, "Its run"));
}

/** @param {string} id @param {string} [view] @param {string} [round] */
export const taskPage = (id, view = "", round) => once(read("task-show", { task: id }), (shown) => {
  const { summary } = shown;
  const worker = shown.attempts.at(-1)?.worker;
  /** @param {string} label @param {string} name @returns {[string, string, boolean]} */
  const tab = (label, name) => [label, name ? route("task", id, name) : route("task", id), view === name];
  const body = () => {
    if (view === "changes") return changes(shown, round);
    if (view === "transcript") return worker ? workerConsole(worker.dispatchId) : empty("No worker yet", "Its transcript appears once it has started.");
    return [h("article.card.task", null, fields(shown)), attempts(shown), shown.rounds > 0 && reviseBox(shown)];
  };
  return h("div.session", { key: id },
    h("div.top", null, heading(shown), controls(shown)),
    summary.detail && !isAsking(summary) && h("p.text.detail", { class: ["needs_you", "failed"].includes(summary.state) && "card warning" }, summary.detail),
    needsOf(view === "transcript" ? undefined : worker?.agentTerminalHandle, summary.id),
    tabs([tab("Summary", ""), tab("Changes", "changes"), tab("Transcript", "transcript")]),
    h("div.body", { key: view }, body()));
});
