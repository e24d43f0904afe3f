// What became of answers and steers that could not be sent at once, or came too late. Each stays until it is dismissed.

import { asRefusal, call } from "./api.js";
import { h } from "./dom.js";
import { outage } from "./link.js";
import { state } from "./parts.js";
import { save, saved } from "./saved.js";
import { pause, redraw } from "./store.js";

/** @typedef {{verb: string, given: object, key: string}} Change */
/**
 * `subject` is the id of the card or box that it came from, and `change` is set while it is queued. `isDurable` says
 * that the relay's outbox has it, and `isUnsent` that it is known not to have left this tab.
 * @typedef {{
 *   subject: string, title: string, state: "queued" | "applied" | "refused" | "note", text?: string, why?: string,
 *   change?: Change, isDurable?: boolean, isUnsent?: boolean,
 * }} Notice
 */

/** A frozen server never says that it is away. */
export const PATIENCE_MS = 10_000;

/** @type {Notice[]} */
let all = saved("notices", []);

function changed() {
  save("notices", all);
  redraw();
}

/** @param {Notice} notice */
export function addNotice(notice) {
  all.push(notice);
  changed();
}

/** @param {string} subject */
export const isQueued = (subject) => all.some((notice) => notice.change && notice.subject === subject);

/** Closing the tab would lose something. */
export const holdsChanges = () => all.some((notice) => notice.change && !notice.isDurable);

/** Who answered a question, gate or permission prompt, as far as the log shows. @param {string} id */
export async function whoAnswered(id) {
  const kind = ["message_sent", "gate_resolved", "prompt_approved", "prompt_denied"];
  /** @type {Fleet.Event[]} */
  const events = await call("events", { kind, limit: 500 }).then((reply) => reply.events, () => []);
  const event = events.find(({ data }) => [data.questionId, data.gateId, data.approvalId].includes(id));
  const did = { prompt_approved: "allowed", prompt_denied: "denied" }[event?.kind ?? ""] ?? "answered";
  return event ? `It was already ${did} by ${event.actor}.` : "It no longer waits for an answer.";
}

/** @param {import("./api.js").Refusal} error @param {string} subject */
export async function whyRefused({ code, message, answer }, subject) {
  if (code === "approval_not_found") return whoAnswered(subject);
  return code === "answer_conflict" ? `${message.replace(subject, "It")}: “${answer}”` : message;
}

/** The same key gives the outcome of a change that has been made meanwhile. False if it is still queued. @param {Notice} notice */
async function settle(notice) {
  if (!notice.change) return true;
  const { verb, given, key } = notice.change;
  const wasUnsent = notice.isUnsent;
  notice.isUnsent = false;
  try {
    const { queued } = await call(verb, given, { key, signal: AbortSignal.timeout(PATIENCE_MS) });
    Object.assign(notice, queued ? { isDurable: true } : { state: "applied", change: undefined });
  } catch (thrown) {
    const error = asRefusal(thrown);
    if (error.isOutage) notice.isUnsent = wasUnsent && error.code === "link_down";
    else Object.assign(notice, { state: "refused", why: await whyRefused(error, notice.subject), change: undefined });
  }
  changed();
  return !notice.change;
}

/** Sends what is queued, in order, whenever the host can be heard. */
export async function keepSending() {
  for (;;) {
    await pause(1000);
    for (const notice of all.filter((notice) => notice.change)) {
      if (outage() || (all.includes(notice) && !(await settle(notice)))) break;
    }
  }
}

/** @param {Notice} notice */
function dismiss(notice) {
  all = all.filter((other) => other !== notice);
  changed();
}

/** @param {Notice} notice */
function row(notice) {
  const { title, text, change, isDurable, isUnsent } = notice;
  const where = isDurable ? "This machine keeps it until the host is back." : "This tab keeps it until the host is back, so leave the tab open.";
  return h("div.notice", { class: notice.state },
    state(notice.state),
    h("div", null, h("strong", null, title), h("p", null, change ? where : notice.why), text && h("p.text.typed", null, text)),
    (!change || isUnsent) && h("button.quiet", { onclick: () => dismiss(notice) }, change ? "Cancel" : "Dismiss"));
}

export const notices = () => h("div.notices", { role: "status" }, all.map(row));
