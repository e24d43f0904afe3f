// The frame in which xterm.js draws a terminal. It is served inside a script element, and must never spell that
// element's end tag.

/** @type {typeof import("@xterm/xterm").Terminal} */
const Terminal = Reflect.get(window, "Terminal");
const BACKGROUND = "#0b0e11";
/** That of a worker's terminal, for one that has ended and so has no size. */
const USUAL = { rows: 40, cols: 120 };

/** @param {unknown} message */
const tell = (message) => parent.postMessage(message, "*");

const terminal = new Terminal({
  ...USUAL, scrollback: 5000, fontSize: 12, fontFamily: 'ui-monospace, "SF Mono", "Cascadia Mono", Menlo, "DejaVu Sans Mono", monospace',
  theme: { background: BACKGROUND, foreground: "#d7dde4" },
});
let isMuted = false;

document.body.style.cssText = `margin: 0; padding: 10px 12px; width: max-content; background: ${BACKGROUND}; color-scheme: dark`;
terminal.open(document.body);
terminal.onData((text) => isMuted || tell(new TextEncoder().encode(text)));
terminal.onBinary((text) => isMuted || tell(Uint8Array.from(text, (letter) => letter.charCodeAt(0))));
// Tab and Escape are the program's, so this is the keyboard's way out, as it is from `terminal attach`.
terminal.attachCustomKeyEventHandler((event) => {
  const leaves = event.ctrlKey && event.key === "]";
  if (leaves && event.type === "keydown") tell("leave");
  return !leaves;
});
// With room for a scroll bar.
new ResizeObserver(() => tell(document.body.offsetHeight + 16)).observe(document.body);

addEventListener("message", ({ source, data }) => {
  if (source !== parent) return;
  if (data.bytes) {
    isMuted = data.isOld;
    terminal.write(data.bytes, () => {
      isMuted = false;
      tell("drawn");
    });
  } else if (data.key) {
    const arrow = terminal.modes.applicationCursorKeysMode ? "\x1bO" : "\x1b[";
    /** @type {Record<string, string>} */
    const keys = { "Ctrl-C": "\x03", Esc: "\x1b", Tab: "\t", Up: `${arrow}A`, Down: `${arrow}B` };
    terminal.input(keys[data.key]);
  } else {
    const { cols, rows } = data.size ?? USUAL;
    terminal.reset();
    terminal.resize(cols, rows);
    // A process on pipes ends its lines with no carriage return.
    terminal.options.convertEol = !data.size;
  }
});
tell("ready");

export {};
