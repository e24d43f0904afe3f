// The small pieces that every view is made of.

import { h } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

const TONES = {
  good: "completed succeeded online live running passed landed applied approve",
  busy: "dispatched working starting connecting checking landing in_review",
  next: "ready done",
  warn: "needs_you queued changes blocked waiting limited paused unverifiable needs_login outcome_unknown stop_unknown",
  bad: "failed offline refused",
};
const toneByWord = new Map(Object.entries(TONES).flatMap(([tone, words]) => words.split(" ").map((word) => [word, tone])));
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** The class that colours a state. @param {string} word */
export const tone = (word) => toneByWord.get(word) ?? "idle";

/** @param {string} word @param {string} [label] */
export const state = (word, label = word.replaceAll("_", " ")) => h("span.state", { class: tone(word) }, label);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string[]} parts */
export const route = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @param {string} address */
export const isChat = (address) => address.startsWith("session:");

/** @param {string} address */
export const shortened = (address) => (isChat(address) ? address.slice(0, 16) : address);

/** @param {string} at @param {string} [suffix] */
export function age(at, suffix = "") {
  const minutes = Math.floor((Date.now() - Date.parse(at)) / 60_000);
  const span = minutes < 60 ? `${minutes} min` : minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
  return h("time", { datetime: at, title: new Date(at).toLocaleString() }, minutes < 1 ? "just now" : span + suffix);
}

/** @param {Fleet.Usage} usage */
export function tokens({ inputTokens, cachedInputTokens, outputTokens, costUsd }) {
  const title = `${inputTokens} new and ${cachedInputTokens} cached in, ${outputTokens} out`;
  const input = inputTokens + cachedInputTokens;
  const cost = costUsd === undefined ? "" : `, $${costUsd.toFixed(2)}`;
  return input + outputTokens > 0 && h("span", { title }, `${compact.format(input)} in, ${compact.format(outputTokens)} out${cost}`);
}

/** A link to another site. Only a web address is followed. @param {string} url @param {string} text */
export const outsideLink = (url, text) => h("a", { href: /^https?:/.test(url) && url, target: "_blank", rel: "noreferrer" }, text);

/** Its cost if that is known, and else its tokens. @param {Fleet.Summary} task */
export const cost = ({ costUsd, tokens }) => (costUsd === undefined ? tokens > 0 && `${compact.format(tokens)} tokens` : `$${costUsd.toFixed(2)}`);

/** @param {{added: number, removed: number}} counts */
export const lines = ({ added, removed }) => h("span.changed", null, h("span.good", null, `+${added}`), " ", h("span.bad", null, `−${removed}`));

/** @param {[label: string, href: string, isCurrent: boolean][]} all */
export const tabs = (all) => h("div.tabs", null, all.map(([label, href, isCurrent]) => h("a", { key: label, href, "aria-current": isCurrent && "true" }, label)));

/** @param {string} label @param {Child[]} body */
export const field = (label, ...body) => h("div.field", { key: label }, h("h4", null, label), body);

/** @param {string} title @param {Child} aside @param {Child[]} body */
export const section = (title, aside, ...body) =>
  h("section", { key: title, "aria-label": title }, h("header.heading", null, h("h2", null, title), aside), body);

/** @param {Child} title @param {Child[]} facts */
export const headline = (title, ...facts) => h("header.headline", null, h("h1", null, title), h("div.facts", null, facts));

/** @param {string} title @param {string} hint @param {string} [command] */
export const empty = (title, hint, command) =>
  h("div.empty", null, h("strong", null, title), h("p", null, hint), command && h("code", null, command));

/** @param {import("./api.js").Refusal} error */
export const problem = ({ message, nextSteps }) =>
  h("div.problem", { role: "alert" }, h("p", null, message), nextSteps.map((step) => h("p.note", null, step)));

/** @template T @param {Omit<import("./store.js").Loaded<T>, "again">} loaded @param {(value: T) => Child} view @returns {Child} */
export function once({ value, error }, view) {
  if (value !== undefined) return view(value);
  return error ? problem(error) : h("div.loading", { "aria-busy": "true" });
}

/** On a phone, each row is a card with its cells labelled. @param {string[]} heads @param {[string, ...Child[]][]} rows a key, then cells */
export function table(heads, rows) {
  /** @param {Child} content @param {number} column */
  const cell = (content, column) => h("td", { "data-label": heads[column], "data-blank": !content }, content);
  return h("div.card.rows", null, h("table", null,
    h("thead", null, h("tr", null, heads.map((head) => h("th", { scope: "col" }, head)))),
    h("tbody", null, rows.map(([key, ...cells]) => h("tr", { key }, cells.map(cell)))),
  ));
}

/** A row's first cell. @param {string} href @param {string} title @param {string} [detail] */
export const named = (href, title, detail) => [h("a.name", { href, title }, title), detail && h("span.id", null, detail)];
