// Comments on lines. They are drafts until they are sent, all together, as one `revise`.

import { h } from "./dom.js";
import { action } from "./forms.js";
import { counted } from "./parts.js";
import { save, saved } from "./saved.js";
import { redraw } from "./store.js";

/** @typedef {{path: string, line: number, isRemoved: boolean, code: string}} Place */
/** @typedef {Place & {text: string}} Comment */

/** The one whose box is to get the focus when it is next drawn. @type {Comment | undefined} */
let opened;

/** @param {string} task @returns {Comment[]} */
export const commentsOn = (task) => saved(`comments ${task}`, []);

/** @param {string} task @param {Comment[]} comments */
function keep(task, comments) {
  save(`comments ${task}`, comments);
  redraw();
}

/** @param {Place} place */
const where = ({ path, line, isRemoved }) => (isRemoved ? `${path}, removed line ${line}` : `${path}:${line}`);

/** @param {string} task @param {Place} place */
export function addComment(task, place) {
  const earlier = commentsOn(task).find((comment) => where(comment) === where(place) && comment.code === place.code);
  opened = earlier ?? { ...place, text: "" };
  keep(task, earlier ? commentsOn(task) : [...commentsOn(task), opened]);
}

/** @param {string} task @param {Comment} comment */
const remove = (task, comment) => keep(task, commentsOn(task).filter((other) => other !== comment));

/** @param {string} task @param {Comment} comment */
export function commentBox(task, comment) {
  /** @param {{target: HTMLTextAreaElement}} event */
  const oninput = ({ target }) => {
    comment.text = target.value;
    keep(task, commentsOn(task));
  };
  /** Escape goes back to its line. @param {KeyboardEvent & {target: HTMLElement}} event */
  const onkeydown = (event) => {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    event.target.parentElement?.previousElementSibling?.querySelector("button")?.focus();
    if (!comment.text.trim()) remove(task, comment);
  };
  /** @param {HTMLElement | null} field */
  const ref = (field) => {
    if (!field || opened !== comment) return;
    opened = undefined;
    field.focus();
  };
  return h("div.comment.box", { key: where(comment) },
    h("textarea", { rows: 1, value: comment.text, placeholder: "What should change here?", "aria-label": `Comment on ${where(comment)}`, oninput, onkeydown, ref }),
    h("button.quiet", { onclick: () => remove(task, comment) }, "Remove"));
}

/** @param {Fleet.History} shown */
export const canRevise = ({ canSteer, summary }) => canSteer && !["landed", "dropped"].includes(summary.state);

/** @param {Fleet.History} shown */
export function reviseBox(shown) {
  if (!canRevise(shown)) return null;
  const task = shown.task.id;
  const [revise, comments] = [action(`revise ${task}`), commentsOn(task).filter((comment) => comment.text.trim())];
  /** @param {string} words @returns {import("./forms.js").Request} */
  const request = (words) => {
    const sent = new Map(comments.map((comment) => [comment, comment.text]));
    const quoted = comments.map((comment) => `${where(comment)}\n> ${comment.code.slice(0, 300)}\n${comment.text.trim()}`);
    const text = [words.trim(), ...quoted].filter(Boolean).join("\n\n");
    const after = () => keep(task, commentsOn(task).filter((comment) => comment.text.trim() && sent.get(comment) !== comment.text));
    return { calls: [["revise", { task, text }]], done: "Sent to its worker", folder: shown.repo, after };
  };
  const listed = comments.map((comment) => h("li", { key: where(comment) + comment.code },
    h("code", null, where(comment)), h("span.clipped", null, comment.text), h("button.quiet", { onclick: () => remove(task, comment) }, "Remove")));
  return h("div.card.revise", null,
    comments.length > 0 && h("details", null, h("summary", null, `${counted(comments.length, "comment")} to send`), h("ul", null, listed)),
    revise.problem(),
    revise.box({ label: comments.length ? "Anything else to change" : "What should change?", submit: "Ask for changes", optional: comments.length > 0, needsText: true, request }));
}
