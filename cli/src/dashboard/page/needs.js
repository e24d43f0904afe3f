// What waits for a person, each with the means to answer it.

import { h } from "./dom.js";
import { action } from "./forms.js";
import { age, isChat, route, shortened } from "./parts.js";
import { read } from "./store.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./forms.js").Calls} Calls */

export const pending = () => read("pending", { limit: 200 });

/** @param {string} address */
function asker(address) {
  const worker = read("status").value?.workers.find((worker) => worker.agentTerminalHandle === address);
  if (worker) return h("a", { href: route("worker", worker.dispatchId) }, `${worker.title}, on ${worker.machine}`);
  const isProcess = isChat(address) || address.startsWith("term_");
  return h(isProcess ? "a" : "span", { href: isProcess && route("session", address) }, shortened(address));
}

/** @param {string} run @param {string[]} task */
function inRun(run, ...task) {
  const objective = read("status").value?.runs.find((summary) => summary.run.id === run)?.run.objective;
  return h("a", { href: route("run", run, ...task) }, objective ?? run);
}

/** @param {string} id @param {string} kind @param {Child} from @param {string} at @param {Child[]} body */
function card(id, kind, from, at, ...body) {
  const header = h("header", null, h("span.kind", null, kind), from, age(at, " ago"));
  return { at, view: h("article.card.need", { key: id, "aria-label": kind }, header, body, action(id).problem()) };
}

/** @param {string} id @param {string[]} options @param {string} done @param {(answer: string) => Calls} calls */
const answers = (id, options, done, calls) => h("div.answers", null,
  options.map((option) => action(id).button("button.primary", option, calls(option), done)),
  action(id).box({ label: options.length ? "Another answer" : "Your answer", submit: "Answer", done, calls }),
);

/** @param {Fleet.Question} it */
const question = ({ message_id: id, ...it }) => card(id, "Question", asker(it.asker_handle), it.created_at,
  h("p.asked", null, it.question),
  answers(id, it.options, "Answered", (body) => [["reply", { id, body }]]),
);

/** @param {Fleet.Gate} it */
const gate = ({ id, ...it }) => card(id, "Gate", inRun(it.run_id, it.task_id), it.created_at,
  h("p.asked", null, it.question),
  answers(id, JSON.parse(it.options), "Resolved", (resolution) => [["gate-resolve", { id, resolution }]]),
);

/** @param {Fleet.Approval} it */
function approval({ id, address, ...it }) {
  const prompt = { id: address, approval: id };
  /** @type {(reason: string) => Calls} */
  const calls = (reason) => [["chat deny", { ...prompt, reason: reason || undefined }]];
  return card(id, "Permission", asker(address), it.createdAt,
    h("p.asked", null, `Allow “${it.tool}”?`),
    it.detail && h("pre", null, it.detail),
    it.answerable
      ? h("div.answers", null,
        it.isCut
          ? h("p.note", null, "It is too long to be shown whole, so it cannot be allowed here.")
          : action(id).button("button.primary", "Allow", [["chat approve", prompt]], "Allowed"),
        action(id).box({ label: "A reason, if you deny it", submit: "Deny", done: "Denied", optional: true, needsText: true, calls }))
      : h("p.note", null, "It takes an answer only in ", h("a", { href: route("session", address) }, "its terminal"), "."),
  );
}

/** @param {Fleet.Comment} it */
function comment({ runId, url, ...it }) {
  const id = `${url} ${it.createdAt}`;
  /** @type {Calls} */
  const take = [["run-use", { id: runId }]];
  /** @type {(body: string) => Calls} */
  const calls = (body) => [...take, [/\/pull\/\d+/.test(url) ? "comment-pr" : "comment-issue", { body }]];
  const source = h("a", { href: /^https?:/.test(url) && url, target: "_blank", rel: "noreferrer" }, it.author ?? "GitHub");
  // Taking the run clears the card, and a failure to post must outlive it.
  const reply = action("comments");
  return card(id, "Comment", [source, inRun(runId)], it.createdAt,
    h("p.asked", null, it.body),
    h("p.note", null, `No coordinator has it: ${it.reason}. Replying makes you the run's coordinator.`),
    h("div.answers", null,
      reply.button("button.primary", "Take the run", take, "The run is yours"),
      reply.box({ label: "A reply on GitHub", submit: "Reply", done: "Replied", calls })),
  );
}

/** The cards, longest waiting first. @param {Fleet.Pending} all */
export function needs({ questions, gates, approvals, comments }) {
  const cards = [...questions.map(question), ...gates.map(gate), ...approvals.map(approval), ...comments.map(comment)];
  cards.sort((a, b) => a.at.localeCompare(b.at));
  return [action("comments").problem(), cards.length > 0 && h("div.needs", null, cards.map(({ view }) => view))];
}

/** Those of one chat or terminal. @param {string} address */
export function needsOf(address) {
  const all = pending().value;
  if (!all) return null;
  const questions = all.questions.filter((it) => it.asker_handle === address);
  return needs({ ...all, questions, approvals: all.approvals.filter((it) => it.address === address), gates: [], comments: [] });
}

/** Those of one run. @param {string} run */
export function needsIn(run) {
  const all = pending().value;
  if (!all) return null;
  const [questions, gates] = [all.questions.filter((it) => it.run_id === run), all.gates.filter((it) => it.run_id === run)];
  return needs({ ...all, questions, gates, approvals: [], comments: all.comments.filter((it) => it.runId === run) });
}

/** How long a button that has just appeared or moved takes no click, which was meant for what was there before. */
const SETTLING_MS = 1000;
/** @type {WeakMap<Element, number>} */
const settling = new WeakMap();

const places = () => new Map([...document.querySelectorAll(".need button")].map((button) => {
  const { x, y } = button.getBoundingClientRect();
  return [/** @type {HTMLButtonElement} */ (button), `${Math.round(x)} ${Math.round(y)}`];
}));

/** Redraws the page so that an answer can only go to a card that was on screen. @param {() => void} draw */
export function guardingAnswers(draw) {
  const before = places();
  draw();
  for (const [button, place] of places()) {
    if (before.get(button) === place) continue;
    button.disabled = true;
    clearTimeout(settling.get(button));
    settling.set(button, window.setTimeout(() => (button.disabled = false), SETTLING_MS));
  }
}
