// Reading a task's patch, and cutting it into files and lines.

import { call, fromBase64, Refusal } from "./api.js";

/** @typedef {{kind: "added" | "removed" | "same" | "note", code: string, before?: number, after?: number}} Line */
/** @typedef {{heading: string, lines: Line[]}} Hunk */
/** `patch` is missing for a file that lies beyond what has been read. @typedef {Fleet.ChangedFile & {patch?: string}} File */

const PAGE = 768 * 1024;
/** @type {Record<string, Line["kind"]>} */
const KINDS = { "+": "added", "-": "removed", " ": "same", "\\": "note" };

/** The files, with as much of their patches as `most` bytes hold. @param {object} given @param {number} most */
export async function readPatch(given, most) {
  const [first, decoder] = [await call("diff", { ...given, maxBytes: PAGE }), new TextDecoder()];
  let [text, page] = ["\n", first];
  for (;;) {
    text += page.patchBytes ? decoder.decode(fromBase64(page.patchBytes), { stream: true }) : page.patch;
    if (!page.nextCursor || Number(page.nextCursor) >= most) break;
    page = await call("diff", { ...given, maxBytes: PAGE, cursor: page.nextCursor });
    if (page.base !== first.base || page.commit !== first.commit) {
      throw new Refusal({ code: "changed", message: "its files changed while they were being read" });
    }
  }
  /** @type {string[]} */
  const patches = [];
  for (const part of text.split("\ndiff --git ").slice(1)) {
    // A file that becomes a link has two parts, under one heading.
    if (patches.at(-1)?.startsWith(part.slice(0, part.indexOf("\n") + 1) || part)) patches[patches.length - 1] += `\ndiff --git ${part}`;
    else patches.push(part);
  }
  if (page.nextCursor) patches.pop();
  /** @type {File[]} */
  const files = first.files.map((/** @type {Fleet.ChangedFile} */ file, /** @type {number} */ place) => ({ ...file, patch: patches[place] }));
  /** @type {{message: string}[]} */
  const warnings = first.warnings ?? [];
  return { files, warnings, isCut: Boolean(page.nextCursor), at: new Date().toISOString() };
}

/** What git says of the file, such as that it is new, and its hunks. @param {string} patch */
export function parse(patch) {
  /** @type {Hunk[]} */
  const hunks = [];
  const facts = [];
  let [before, after, isInHunk] = [0, 0, false];
  for (const text of patch.split("\n").slice(1)) {
    const [, from, to] = text.match(/^@@ -(\d+)(?:,\d+)? \+(\d+)/) ?? [];
    const kind = isInHunk && KINDS[text[0]];
    if (from) {
      [before, after, isInHunk] = [Number(from), Number(to), true];
      hunks.push({ heading: text, lines: [] });
    } else if (kind) {
      const numbers = { before: ["same", "removed"].includes(kind) ? before++ : undefined, after: ["same", "added"].includes(kind) ? after++ : undefined };
      hunks[hunks.length - 1].lines.push({ kind, code: text.slice(1), ...numbers });
    } else {
      isInHunk = false;
      if (/^(new file|deleted file|old|new) mode /.test(text)) facts.push(text.replace(" mode 100644", text.includes("file") ? "" : "$&"));
    }
  }
  return { facts, hunks };
}
