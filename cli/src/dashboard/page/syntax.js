// Colouring code. The highlighter's markup is read as tokens, and never put into the page.

import { h } from "./dom.js";
import hljs from "./vendor/highlight.js";

/** A highlighter can be slow on what no person wrote. */
const [LONGEST_LINE, LONGEST_TEXT] = [1000, 200_000];
/** @type {Record<string, string>} */
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };
/** They show as nothing, or turn the text around them, so a change could hide behind one. */
const UNSEEN = /((?![\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;

/** @param {string} text */
export const visibly = (text) => text.split(UNSEEN).map((part, place) =>
  (place % 2 ? h("span.unseen", null, part === "\r" ? "CR" : `U+${part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`) : part));

/** Each line as it is to be shown. @param {string[]} lines @param {string} path @returns {import("./dom.js").Child[]} */
export function highlight(lines, path) {
  const [language, text] = [path.split(/[./]/).at(-1)?.toLowerCase() ?? "", lines.join("\n")];
  if (!hljs.getLanguage(language) || text.length > LONGEST_TEXT || lines.some((line) => line.length > LONGEST_LINE)) return lines.map(visibly);
  /** @type {import("./dom.js").Child[][]} */
  const shown = [[]];
  const open = [];
  for (const [token, kind] of hljs.highlight(text, { language, ignoreIllegals: true }).value.matchAll(/<span class="([^"]*)">|<\/span>|\n|[^<\n]+/g)) {
    if (kind !== undefined) open.push(kind);
    else if (token === "</span>") open.pop();
    else if (token === "\n") shown.push([]);
    else {
      const words = visibly(token.replace(/&[^;]+;/g, (entity) => ENTITIES[entity]));
      shown[shown.length - 1].push(open.length ? h("span", { class: open.at(-1) }, words) : words);
    }
  }
  return shown;
}
