// A terminal's screen and keys. `terminal-frame.js` is the other side.

import { asRefusal, call, fromBase64, toBase64 } from "./api.js";
import { h } from "./dom.js";
import { problem } from "./parts.js";
import { keep, news, pause, redraw, untilShown, whileShowing } from "./store.js";

/** Of earlier output, to scroll back through. */
const HISTORY_BYTES = 256 * 1024;
/** For a phone, whose keyboard lacks them. */
const KEYS = ["Ctrl-C", "Esc", "Tab", "Up", "Down"];

class Screen {
  /** @type {HTMLIFrameElement | null} */
  frame = null;
  /** Why its output cannot be read, and why its last keys were not typed. @type {Record<"reading" | "typing", import("./api.js").Refusal | undefined>} */
  errors = { reading: undefined, typing: undefined };
  /** @type {number[]} */
  unsent = [];
  isTyping = false;
  onDrawn = () => {};

  /** @param {string} terminal @param {AbortSignal} ended */
  constructor(terminal, ended) {
    this.terminal = terminal;
    let following = new AbortController();
    addEventListener("message", ({ source, data }) => {
      if (!this.frame || source !== this.frame.contentWindow) return;
      if (data === "ready") {
        following.abort();
        following = new AbortController();
        this.follow(AbortSignal.any([ended, following.signal]));
      } else if (data === "drawn") this.onDrawn();
      else if (data === "leave") document.querySelector("main")?.focus({ preventScroll: true });
      else if (data instanceof Uint8Array) this.type(data);
      else if (Number.isFinite(data)) this.frame.style.height = `${data}px`;
    }, { signal: ended });
  }

  /** @param {object} message */
  tell(message) {
    this.frame?.contentWindow?.postMessage(message, "*");
  }

  /** Old output may ask the terminal things, which must not be answered again. @param {Uint8Array} bytes @param {boolean} isOld @returns {Promise<void>} */
  show(bytes, isOld) {
    return new Promise((resolve) => {
      this.onDrawn = resolve;
      this.tell({ bytes, isOld });
    });
  }

  /** @param {AbortSignal} ended */
  async follow(ended) {
    /** @type {number | undefined} */
    let cursor;
    while (!ended.aborted) {
      await untilShown();
      const signal = AbortSignal.any([ended, whileShowing()]);
      /** @param {number} [from] */
      const read = async (from) => (await call("terminal attach", { terminal: this.terminal, cursor: from }, { signal })).output;
      try {
        const output = await read(cursor);
        if (cursor === undefined) {
          const earlier = output.size && output.cursor > 0 && (await read(Math.max(0, output.cursor - HISTORY_BYTES)));
          const history = fromBase64(earlier ? earlier.bytes : "");
          this.tell({ size: output.size ?? null });
          await this.show(history.subarray(0, history.length - Math.max(0, earlier ? earlier.cursor - output.cursor : 0)), true);
        }
        await this.show(fromBase64(output.bytes), cursor === undefined);
        cursor = output.cursor;
        this.note("reading", undefined);
        if (output.exit) return;
      } catch (thrown) {
        // Whatever it asked meanwhile, its keeper has answered.
        cursor = undefined;
        if (signal.aborted) continue;
        this.note("reading", asRefusal(thrown));
        if (!this.errors.reading?.isOutage) return;
        await Promise.race([news(), pause(10_000)]);
      }
    }
  }

  /** In order, and at most once: keys that failed are dropped with those behind them. @param {Uint8Array} bytes */
  async type(bytes) {
    bytes.forEach((byte) => this.unsent.push(byte));
    if (this.isTyping) return;
    this.isTyping = true;
    try {
      while (this.unsent.length) {
        await call("terminal attach", { terminal: this.terminal, keys: { bytes: toBase64(Uint8Array.from(this.unsent.splice(0, 64 * 1024))) } });
        this.note("typing", undefined);
      }
    } catch (thrown) {
      this.unsent = [];
      const error = asRefusal(thrown);
      error.message = `your last keys may not have been typed: ${error.message}`;
      this.note("typing", error);
    }
    this.isTyping = false;
  }

  /** @param {"reading" | "typing"} what @param {import("./api.js").Refusal | undefined} error */
  note(what, error) {
    if (this.errors[what] !== error) redraw();
    this.errors[what] = error;
  }
}

/** @param {string} handle @param {boolean} isLive */
export function terminal(handle, isLive) {
  const screen = keep(`screen ${handle}`, (ended) => new Screen(handle, ended));
  /** @param {HTMLIFrameElement | null} frame */
  const ref = (frame) => void (screen.frame = frame ?? screen.frame);
  const error = screen.errors.typing ?? screen.errors.reading;
  return [
    h("iframe.screen", { key: handle, ref, src: "/terminal", sandbox: "allow-scripts", title: "Terminal" }),
    error && problem(error),
    isLive && h("div.keys", null,
      KEYS.map((key) => h("button.quiet", { key, onclick: () => screen.tell({ key }) }, key)),
      h("span.note", null, "Ctrl-] leaves the terminal")),
  ];
}
