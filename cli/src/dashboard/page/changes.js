// A task's diff: of all its rounds or of one, with the list of its files.

import { canRevise, reviseBox } from "./comments.js";
import { h } from "./dom.js";
import { figures, fileCard } from "./file.js";
import { choices } from "./forms.js";
import { age, counted, empty, lines, once, route, tabs } from "./parts.js";
import { readPatch } from "./patch.js";
import { fixed } from "./store.js";
import { visibly } from "./syntax.js";

const FIRST_BYTES = 3 << 20;

/** @param {number} place */
function goTo(place) {
  const file = document.getElementById(`file-${place}`);
  file?.scrollIntoView();
  file?.querySelector("summary")?.focus({ preventScroll: true });
}

/** @param {import("./patch.js").File[]} files */
function fileList(files) {
  /** @param {"added" | "removed"} side */
  const sum = (side) => files.reduce((sum, file) => sum + (file[side] ?? 0), 0);
  /** The list is one stop for Tab. @param {KeyboardEvent & {target: HTMLElement}} event */
  const onkeydown = (event) => {
    const next = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling }[event.key];
    if (!(next instanceof HTMLElement)) return;
    event.preventDefault();
    next.focus();
  };
  return h("nav.card.files", { "aria-label": "Files" },
    h("header", null, h("strong", null, counted(files.length, "file")), lines({ added: sum("added"), removed: sum("removed") })),
    h("div", { onkeydown }, files.map((file, place) =>
      h("button", { key: file.path, title: file.path, tabindex: place ? -1 : 0, onclick: () => goTo(place) }, h("span", null, visibly(file.path)), figures(file)))));
}

/** @param {Fleet.History} shown @param {string} [chosen] a round's number, or `last` */
export function changes(shown, chosen) {
  const { task, rounds, hasDiff, summary } = shown;
  if (!hasDiff) return empty("No changes to show", "It has no work in git yet, or its code is for those who may coordinate its run.");
  const isOpen = task.status === "dispatched";
  const last = rounds + Number(isOpen);
  const round = (chosen === "last" ? last : Number(chosen)) || undefined;
  /** @param {string} label @param {boolean} isChosen @param {string[]} which @returns {[string, string, boolean]} */
  const tab = (label, isChosen, ...which) => [label, route("task", task.id, "changes", ...which), isChosen];
  const earlier = round && round !== last ? [tab(`Round ${round}`, true, String(round))] : [];

  // It is read again when a round begins or ends. Reading a worktree at every event would keep its machine busy.
  const id = `diff ${task.id} ${round} ${rounds} ${isOpen} ${summary.state === "landed"}`;
  const [wanted] = choices(id, { bytes: FIRST_BYTES });
  const patch = fixed(id, () => readPatch({ task: task.id, round }, wanted.bytes));
  const readOn = () => {
    wanted.bytes *= 4;
    patch.again();
  };
  const isMoving = task.status !== "completed" && (!round || round > rounds);
  return [
    h("div.toolbar", null,
      (last > 1 || round) && tabs([tab("All rounds", !round), ...earlier, tab("Last round", round === last, "last")]),
      isMoving && patch.value && h("span.note", null, "Unfinished work, as it was ", age(patch.value.at, " ago")),
      (isMoving || patch.error) && h("button.quiet", { onclick: patch.again }, "Read it again")),
    once(patch, ({ files, warnings, isCut }) => [
      warnings.map(({ message }) => h("p.card.warning", null, message)),
      isCut && h("p.card.warning", null, "This diff is large, and its last files have not been read. ", h("button", { onclick: readOn }, "Read more")),
      files.length ? h("div.diff", null, fileList(files), h("div.stack", null, files.map((file, place) => fileCard(file, place, canRevise(shown) ? task.id : undefined))))
        : empty("No file has changed", round ? "This round left the files as they were." : "Its changes appear here."),
    ]),
    reviseBox(shown),
  ];
}
