// What waits for a person, each with the means to answer it.

import { h } from "./dom.js";
import { action, sending } from "./forms.js";
import { firstOf, pages } from "./lists.js";
import { addNotice, isQueued, whoAnswered } from "./notices.js";
import { age, isChat, outsideLink, route, shortened, state } from "./parts.js";
import { save, saved, savedNames } from "./saved.js";
import { live, read } from "./store.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./forms.js").Calls} Calls */
/**
 * @typedef {{
 *   id: string, kind: string, at: string, text: string, isReadOnly: boolean, address?: string, task?: string,
 *   from: () => Child, detail?: Child, answers: () => Child,
 * }} Need
 */

/** The ids of questions, gates and permission prompts. */
const ANSWERABLE = /^(msg|gate|approval)_/;
/** What each card that has been shown asked, for a notice that outlasts it. @type {Map<string, string>} */
const asked = new Map();

/** @param {string} address */
function asker(address) {
  const worker = read("status").value?.workers.find((worker) => worker.agentTerminalHandle === address);
  if (worker) return h("a", { href: route("task", worker.taskId, "transcript") }, `${worker.title}, on ${worker.machine}`);
  const isProcess = isChat(address) || address.startsWith("term_");
  return h(isProcess ? "a" : "span", { href: isProcess && route("session", address) }, shortened(address));
}

/** @param {string} run @param {string[]} task */
function inRun(run, ...task) {
  const objective = read("status").value?.runs.find((summary) => summary.run.id === run)?.run.objective;
  return h("a", { href: route("run", run, ...task) }, objective ?? run);
}

/** @param {string} id */
const titleOf = (id) => `Your answer to “${(asked.get(id) ?? id).slice(0, 120)}”`;

/** @param {string} id @param {string[]} options @param {string} done @param {(answer: string) => Calls} calls */
function answers(id, options, done, calls) {
  /** @param {string} text */
  const request = (text) => ({ calls: calls(text), done, title: titleOf(id), text });
  return h("div.answers", null,
    [...new Set(options)].map((option) => action(id).button("button.primary", option, { ...request(option), after: () => save(`draft ${id}`, "") })),
    action(id).box({ label: options.length ? "Another answer" : "Your answer", submit: "Answer", request }));
}

/** @param {Fleet.Question} it */
const question = ({ message_id: id, ...it }) => ({
  id, kind: "Question", at: it.created_at, text: it.question, address: it.asker_handle,
  from: () => asker(it.asker_handle),
  answers: () => answers(id, it.options, "Answered", (body) => [["reply", { id, body }]]),
});

/** @param {Fleet.Gate} it */
const gate = ({ id, ...it }) => ({
  id, kind: "Gate", at: it.created_at, text: it.question, task: it.task_id,
  from: () => inRun(it.run_id, it.task_id),
  answers: () => answers(id, JSON.parse(it.options), "Resolved", (resolution) => [["gate-resolve", { id, resolution }]]),
});

/** @param {Fleet.Approval} it */
function approval({ id, address, ...it }) {
  const prompt = { id: address, approval: id };
  /** @returns {import("./forms.js").Request} */
  const allow = () => ({ calls: [["chat approve", prompt]], done: "Allowed", title: titleOf(id), text: "Allow", after: () => save(`draft ${id}`, "") });
  /** @param {string} reason @returns {import("./forms.js").Request} */
  const request = (reason) => ({ calls: [["chat deny", { ...prompt, reason: reason || undefined }]], done: "Denied", title: titleOf(id), text: `Deny ${reason}` });
  const answers = () => it.answerable
    ? h("div.answers", null,
      it.isCut ? h("p.note", null, "It is too long to be shown whole, so it cannot be allowed here.") : action(id).button("button.primary", "Allow", allow()),
      action(id).box({ label: "A reason, if you deny it", submit: "Deny", optional: true, needsText: true, request }))
    : h("p.note", null, "It takes an answer only in ", h("a", { href: route("session", address) }, "its terminal"), ".");
  return { id, kind: "Permission", at: it.createdAt, text: `Allow “${it.tool}”?`, address, from: () => asker(address), detail: it.detail, answers };
}

/** @param {Fleet.Comment} it */
function comment({ runId, url, ...it }) {
  const id = `${url} ${it.createdAt}`;
  /** @type {Calls} */
  const take = [["run-use", { id: runId }]];
  /** Taking the run clears the card, and a failure to post must outlive it. @param {string} body */
  const request = (body) => ({ calls: /** @type {Calls} */ ([...take, [/\/pull\/\d+/.test(url) ? "comment-pr" : "comment-issue", { body }]]), done: "Replied", outlivesCard: true });
  return {
    id, kind: "Comment", at: it.createdAt, text: it.body, run: runId,
    from: () => [outsideLink(url, it.author ?? "GitHub"), inRun(runId)],
    answers: () => [
      h("p.note", null, `No coordinator has it: ${it.reason}. Replying makes you the run's coordinator.`),
      h("div.answers", null,
        action(id).button("button.primary", "Take the run", { calls: take, done: "The run is yours" }),
        action(id).box({ label: "A reply on GitHub", submit: "Reply", request })),
    ],
  };
}

/** All that waits, longest first. @param {string} [run] @returns {import("./store.js").Loaded<Need[]>} */
export const pending = (run) => live(`pending ${run}`, async () => {
  /** @type {Fleet.Pending[]} */
  const replies = (await pages("pending", { run }, () => [])).replies;
  return replies.flatMap(({ questions, gates, approvals, comments, readOnly = [] }) =>
    [...questions.map(question), ...gates.map(gate), ...approvals.map(approval), ...comments.map(comment)]
      .map((need) => ({ ...need, isReadOnly: readOnly.includes("run" in need ? need.run : need.id) })),
  ).sort((a, b) => a.at.localeCompare(b.at));
});

/** @param {Need} need */
function card({ id, kind, at, text, isReadOnly, from, detail, answers }) {
  asked.set(id, text);
  return h("article.card.need", { key: id, "aria-label": kind },
    h("header", null, h("span.kind", null, kind), from(), age(at, " ago")),
    h("p.asked", null, text),
    detail && h("pre", null, detail),
    isReadOnly ? h("p.note", null, "Somebody else has to answer this, since you may only view it.")
      : isQueued(id) ? h("p", null, state("queued", "Your answer is queued")) : answers(),
    action(id).problem());
}

/** @param {string} id @param {Need[]} [all] */
export function cards(id, all = []) {
  const { rows, more } = firstOf(`needs ${id}`, all);
  return [rows.length > 0 && h("div.needs", null, rows.map(card)), more];
}

/** Those of one chat or terminal, and of its task. @param {string | undefined} address @param {string} [task] */
export const needsOf = (address, task) =>
  cards(`${address} ${task}`, pending().value?.filter((need) => (address && need.address === address) || (task && need.task === task)));

/** Tells whoever was typing an answer that somebody else was quicker. @param {Need[]} all */
export function noticeLostDrafts(all) {
  for (const name of savedNames("draft ")) {
    const [id, text] = [name.slice("draft ".length), saved(name, "")];
    if (!ANSWERABLE.test(id) || sending.has(id) || isQueued(id) || all.some((need) => need.id === id)) continue;
    save(name, "");
    whoAnswered(id).then((why) => addNotice({ subject: id, state: "note", title: `${titleOf(id)} was not sent`, text, why }));
  }
}
