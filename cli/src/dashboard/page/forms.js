// Changes that a person makes: each is sent once, and says how it went.

import { asRefusal, call } from "./api.js";
import { h } from "./dom.js";
import { addNotice, isQueued, PATIENCE_MS, whyRefused } from "./notices.js";
import { problem } from "./parts.js";
import { save, saved } from "./saved.js";
import { keep, redraw } from "./store.js";

/** @typedef {[verb: string, given: object][]} Calls */
/**
 * `done` is said when it has worked. With a `title`, its one call is queued while the host is away, and a refusal that
 * would go with its card is kept as a notice. With `outlivesCard`, any refusal is.
 * @typedef {{
 *   calls: Calls, done: string, title?: string, text?: string, outlivesCard?: boolean, folder?: string | null,
 *   after?: (result: any) => void,
 * }} Request
 */

const TOO_LATE = ["answer_conflict", "approval_not_found"];

export const toast = { text: "", timer: 0 };
/** The cards and boxes whose changes are on their way. @type {Set<string>} */
export const sending = new Set();

/** @param {string} text */
function tell(text) {
  clearTimeout(toast.timer);
  toast.text = text;
  if (text) toast.timer = window.setTimeout(() => tell(""), 4000);
  redraw();
}

/** Its retry key is kept until its outcome is known, so that a second try counts once. @param {Calls[number]} wanted */
function keyFor(wanted) {
  const name = `key ${JSON.stringify(wanted)}`;
  save(name, saved(name, `page_${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`));
  return saved(name, "");
}

/** What one card or box can do. */
class Action {
  /** @type {import("./api.js").Refusal | undefined} */
  error;

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** Gives whether its text is in safe hands. @param {Request} request */
  async run(request) {
    if (sending.has(this.id)) return false;
    sending.add(this.id);
    this.error = undefined;
    redraw();
    const error = (this.error = await this.send(request).then(() => undefined, asRefusal));
    if (error && request.outlivesCard) addNotice({ subject: this.id, state: "refused", title: "Your reply", text: request.text, why: error.message });
    if (!error?.isOutage) request.calls.forEach((wanted) => save(`key ${JSON.stringify(wanted)}`, ""));
    sending.delete(this.id);
    redraw();
    return !error;
  }

  /** @param {Request} request */
  async send({ calls, done, title, text, folder, after }) {
    let result;
    for (const [verb, given] of calls) {
      const key = keyFor([verb, given]);
      if (!title) {
        result = await call(verb, given, { key, folder });
        continue;
      }
      const notice = { subject: this.id, title, text };
      /** @param {object} how */
      const queue = (how) => addNotice({ ...notice, state: "queued", change: { verb, given, key }, ...how });
      if (isQueued(this.id)) return queue({ isUnsent: true });
      try {
        result = await call(verb, given, { key, signal: AbortSignal.timeout(PATIENCE_MS) });
      } catch (thrown) {
        const error = asRefusal(thrown);
        if (error.isOutage) return queue({ isUnsent: error.code === "link_down" });
        if (!TOO_LATE.includes(error.code)) throw error;
        return addNotice({ ...notice, state: "refused", why: await whyRefused(error, this.id) });
      }
      if (result.queued) return queue({ isDurable: true });
    }
    for (const { message } of result.warnings ?? []) addNotice({ subject: this.id, state: "note", title: done, why: message });
    tell(result.duplicate ? `${result.message.from_handle} had given the same answer` : done);
    after?.(result);
  }

  /** @param {string} selector @param {string} label @param {Request} request @param {string | false} [warning] */
  button(selector, label, request, warning) {
    const onclick = () => void ((!warning || confirm(warning)) && this.run(request));
    return h(selector, { key: label, type: "button", "aria-disabled": String(sending.has(this.id)), onclick }, label);
  }

  /**
   * A box whose draft is kept until it is sent. Enter sends, and Shift+Enter starts a line. With `needsText`, only its
   * button sends it empty.
   * @param {{label: string, submit: string, optional?: boolean, needsText?: boolean, request: (text: string) => Request}} form
   */
  box({ label, submit, optional, needsText, request }) {
    const draft = `draft ${this.id}`;
    /** @param {SubmitEvent} event */
    const onsubmit = async (event) => {
      event.preventDefault();
      const text = saved(draft, "");
      if ((await this.run({ text, ...request(text) })) && saved(draft, "") === text) save(draft, "");
    };
    /** @param {KeyboardEvent & {target: HTMLTextAreaElement}} event */
    const onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (needsText && !event.target.value.trim()) return;
      event.target.form?.requestSubmit();
    };
    return h("form.box", { key: draft, onsubmit },
      h("textarea", { rows: 1, required: !optional, placeholder: label, "aria-label": label, onkeydown, ...bound(draft) }),
      h("button", { "aria-disabled": String(sending.has(this.id)) }, submit),
    );
  }

  problem() {
    return this.error && problem(this.error);
  }
}

/** The properties of a field whose text is saved under `name`. @param {string} name @param {string} [usual] */
export function bound(name, usual = "") {
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => save(name, target.value);
  return { value: saved(name, usual), oninput };
}

/** @param {string} id */
export const action = (id) => keep(`action ${id}`, () => new Action(id));

/** What a person has chosen in a view, until they leave it. @template {object} T @param {string} id @param {T} first */
export function choices(id, first) {
  const chosen = keep(`choices ${id}`, () => first);
  /** @param {Partial<T>} change */
  const choose = (change) => {
    Object.assign(chosen, change);
    redraw();
  };
  return /** @type {const} */ ([chosen, choose]);
}

/** A box, and the words in it in lower case. @param {string} id @param {string} label */
export function search(id, label) {
  const [{ text }, choose] = choices(`search ${id}`, { text: "" });
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => choose({ text: target.value });
  const box = h("input.search", { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/", value: text, oninput });
  return /** @type {const} */ ([box, text.trim().toLowerCase()]);
}
