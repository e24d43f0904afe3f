// Changes that a person makes: each is sent once, and says how it went.

import { asRefusal, call } from "./api.js";
import { h } from "./dom.js";
import { problem } from "./parts.js";
import { keep, redraw } from "./store.js";

/** @typedef {[verb: string, given: object][]} Calls */

export const toast = { text: "", timer: 0 };

/** @param {string} text */
function tell(text) {
  clearTimeout(toast.timer);
  toast.text = text;
  if (text) toast.timer = window.setTimeout(() => tell(""), 4000);
  redraw();
}

/** What one card or box can do. */
class Action {
  busy = false;
  /** @type {import("./api.js").Refusal | undefined} */
  error;
  /** Retry keys by call, kept until the outcome is known, so that a second try counts once. @type {Map<string, string>} */
  keys = new Map();

  /** Gives whether it worked. @param {Calls} calls @param {string} done */
  async run(calls, done) {
    if (this.busy) return false;
    Object.assign(this, { busy: true, error: undefined });
    redraw();
    try {
      let result;
      for (const [verb, given] of calls) {
        const what = JSON.stringify([verb, given]);
        const key = this.keys.get(what) ?? `page_${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;
        this.keys.set(what, key);
        result = await call(verb, given, { key });
      }
      tell(result.queued ? "Queued: the host gets it once the link is back" : done);
    } catch (thrown) {
      this.error = asRefusal(thrown);
    }
    if (!this.error?.isOutage) this.keys.clear();
    this.busy = false;
    redraw();
    return !this.error;
  }

  /** @param {string} selector @param {string} label @param {Calls} calls @param {string} done @param {string} [warning] */
  button(selector, label, calls, done, warning) {
    const onclick = () => void ((!warning || confirm(warning)) && this.run(calls, done));
    return h(selector, { type: "button", "aria-disabled": String(this.busy), onclick }, label);
  }

  /**
   * A box whose text is kept unless it was sent. Enter sends, and Shift+Enter starts a line. With `needsText`, only
   * its button sends it empty.
   * @param {{label: string, submit: string, done: string, optional?: boolean, needsText?: boolean, calls: (text: string) => Calls}} form
   */
  box({ label, submit, done, optional, needsText, calls }) {
    /** @param {SubmitEvent & {target: HTMLFormElement}} event */
    const onsubmit = async (event) => {
      event.preventDefault();
      const field = /** @type {HTMLTextAreaElement} */ (event.target.elements[0]);
      const text = field.value;
      if ((await this.run(calls(text), done)) && field.value === text) field.value = "";
    };
    /** @param {KeyboardEvent & {target: HTMLTextAreaElement}} event */
    const onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (needsText && !event.target.value.trim()) return;
      event.target.form?.requestSubmit();
    };
    return h("form.box", { onsubmit },
      h("textarea", { rows: 1, required: !optional, placeholder: label, "aria-label": label, onkeydown }),
      h("button", { "aria-disabled": String(this.busy) }, submit),
    );
  }

  problem() {
    return this.error && problem(this.error);
  }
}

/** @param {string} id */
export const action = (id) => keep(`action ${id}`, () => new Action());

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

/** @param {string} label @param {(words: string) => void} onWords */
export function search(label, onWords) {
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => onWords(target.value.trim().toLowerCase());
  return h("input.search", { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/", oninput });
}
