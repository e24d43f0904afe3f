// One file of a diff. Its lines are drawn only once it is near the screen, which keeps hundreds of files quick.

import { addComment, commentBox, commentsOn } from "./comments.js";
import { h } from "./dom.js";
import { counted, lines } from "./parts.js";
import { parse } from "./patch.js";
import { redraw } from "./store.js";
import { highlight, visibly } from "./syntax.js";

/** @typedef {import("./patch.js").File} File */
/** @typedef {{place?: import("./comments.js").Place, view: import("./dom.js").View}} Row */

const LINE_PX = 20;
/** A file with more changed lines is drawn on request. */
const MOST_LINES = 1500;

/** @type {WeakMap<File, {facts: string[], rows: Row[]}>} */
const drawn = new WeakMap();
/** @type {WeakMap<Element, () => void>} */
const awaited = new WeakMap();
const nearScreen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) awaited.get(target)?.();
}, { rootMargin: "600px" });

/** Without a `task`, no line takes a comment. @param {File} file @param {string | undefined} task */
function draw(file, task) {
  const { facts, hunks } = parse(file.patch ?? "");
  /** @type {Row[]} */
  const rows = [];
  for (const { heading, lines } of hunks) {
    rows.push({ view: h("div.hunk", { key: rows.length }, visibly(heading)) });
    // Each side is coloured as the text that it is.
    const [old, now] = /** @type {const} */ (["before", "after"]).map((side) => {
      const own = lines.filter((line) => line[side] !== undefined);
      const coloured = highlight(own.map((line) => line.code), file.path);
      return new Map(own.map((line, index) => [line, coloured[index]]));
    });
    for (const line of lines) {
      const { kind, code, before, after } = line;
      const place = { path: file.path, line: after ?? before ?? 0, isRemoved: kind === "removed", code };
      const numbers = [h("span", null, before), h("span", null, after)];
      const label = `Comment on ${place.isRemoved ? "removed " : ""}line ${place.line}`;
      const gutter = task && kind !== "note"
        ? h("button.numbers", { "aria-label": label, title: label, tabindex: rows.length === 1 ? 0 : -1, onclick: () => addComment(task, place) }, numbers)
        : h("span.numbers", null, numbers);
      rows.push({ place, view: h("div.line", { key: rows.length, class: kind }, gutter, h("code", null, now.get(line) ?? old.get(line) ?? code)) });
    }
  }
  drawn.set(file, { facts, rows });
  redraw();
}

/** A file is one stop for Tab, and arrows move within it. @param {KeyboardEvent & {target: HTMLElement, currentTarget: HTMLElement}} event */
function onkeydown(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !event.target.matches(".numbers")) return;
  event.preventDefault();
  const all = [.../** @type {NodeListOf<HTMLElement>} */ (event.currentTarget.querySelectorAll("button.numbers"))];
  all[all.indexOf(event.target) + step]?.focus();
}

/** @param {File} file @param {string | undefined} task */
function body(file, task) {
  const [count, rows] = [(file.added ?? 0) + (file.removed ?? 0), drawn.get(file)?.rows];
  if (file.patch === undefined) return h("p.note", null, "It lies beyond what has been read of this diff.");
  if (!rows && count > MOST_LINES) return h("button.further", { onclick: () => draw(file, task) }, `Show ${counted(count, "changed line")}`);
  if (!rows) {
    /** @param {HTMLElement | null} place */
    const ref = (place) => {
      if (!place) return;
      if (!awaited.has(place)) nearScreen.observe(place);
      awaited.set(place, () => {
        nearScreen.unobserve(place);
        draw(file, task);
      });
    };
    return h("div", { key: `unread ${file.patch.length}`, ref, style: { height: `${(count + 4) * LINE_PX}px` } });
  }
  if (!rows.length) return h("p.note", null, file.added === null ? "A binary file." : "No line has changed.");
  const comments = task ? commentsOn(task).filter((comment) => comment.path === file.path) : [];
  /** @param {Row} row */
  const below = ({ place }) => comments.filter((it) => it.line === place?.line && it.isRemoved === place.isRemoved && it.code === place.code);
  return h("div.lines", { onkeydown }, rows.flatMap((row) => [row.view, ...below(row).map((comment) => task && commentBox(task, comment))]));
}

/** @param {File} file */
export const figures = ({ added, removed }) => (added === null ? h("span.note", null, "binary") : lines({ added, removed: removed ?? 0 }));

/** @param {File} file @param {number} place @param {string | undefined} task */
export const fileCard = (file, place, task) => h("details.card.file", { key: file.path, id: `file-${place}`, open: true },
  h("summary", null, h("strong", null, file.oldPath && [visibly(file.oldPath), " → "], visibly(file.path)),
    h("span.note", null, drawn.get(file)?.facts.join(", ")), figures(file)),
  body(file, task));
