// What the page knows. A view reads what it needs as it is drawn, and just that is read again on news.

import { asRefusal, call } from "./api.js";

/** @template T @typedef {{value?: T, error?: import("./api.js").Refusal, again: () => void}} Loaded */
/** @typedef {{thing: any, end: AbortController, refresh?: () => Promise<void>}} Held */

/** @type {Map<string, Held>} */
const held = new Map();
/** @type {Set<string>} */
const wanted = new Set();
/** @type {(() => void)[]} */
const awaitingNews = [];
let draw = () => {};
let isDue = false;
let showing = new AbortController();

/** Why the host cannot be heard, if it cannot. @type {{error?: import("./api.js").Refusal}} */
export const link = {};

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @returns {Promise<void>} */
export const news = () => new Promise((resolve) => awaitingNews.push(resolve));

/** Ends when the tab is hidden or shown. A browser has six connections for all its tabs, so hidden ones let go. */
export const whileShowing = () => showing.signal;

export async function untilShown() {
  while (document.hidden) await new Promise((resolve) => showing.signal.addEventListener("abort", resolve));
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  setTimeout(() => {
    isDue = false;
    wanted.clear();
    draw();
    for (const [key, { end }] of held) {
      if (!wanted.has(key) && held.delete(key)) end.abort();
    }
  });
}

/**
 * Something that lasts for as long as each drawing asks for it.
 * @template T @param {string} key @param {(ended: AbortSignal, entry: Held) => T} make @returns {T}
 */
export function keep(key, make) {
  wanted.add(key);
  let entry = held.get(key);
  if (!entry) {
    entry = { thing: null, end: new AbortController() };
    held.set(key, entry);
    entry.thing = make(entry.end.signal, entry);
  }
  return entry.thing;
}

/** @template T @param {string} key @param {() => Promise<T>} load @param {boolean} isFixed @returns {Loaded<T>} */
export function live(key, load, isFixed = false) {
  return keep(key, (ended, entry) => {
    let queue = Promise.resolve();
    const attempt = async () => {
      if (ended.aborted) return;
      try {
        Object.assign(loaded, { value: await load(), error: undefined });
      } catch (thrown) {
        loaded.error = asRefusal(thrown);
        if (!loaded.error.isOutage) loaded.value = undefined;
      }
      redraw();
    };
    /** @type {Loaded<T>} */
    const loaded = { again: () => void (queue = queue.then(attempt)) };
    // A refusal is logged, which is news: asking again would never end.
    entry.refresh = () => (queue = queue.then(() => ((loaded.error ? loaded.error.isOutage : !isFixed) ? attempt() : undefined)));
    loaded.again();
    return loaded;
  });
}

/** As `live`, but once it has been read, news changes nothing. @template T @param {string} key @param {() => Promise<T>} load */
export const fixed = (key, load) => live(key, load, true);

/** @template {keyof Fleet.Reads} V @param {V} verb @param {object} [given] @returns {Loaded<Fleet.Reads[V]>} */
export const read = (verb, given = {}) => live(verb + JSON.stringify(given), () => call(verb, given));

/** Hidden tabs take turns at one wait, which keeps the counts in their titles current. @param {string | undefined} cursor */
function change(cursor) {
  const signal = whileShowing();
  const wait = () => call("changes", { cursor }, { signal });
  return document.hidden && navigator.locks ? navigator.locks.request("news", { signal }, wait) : wait();
}

/** Draws the page, and keeps it current until the browser is signed out. @param {() => void} view */
export async function follow(view) {
  draw = view;
  document.addEventListener("visibilitychange", () => {
    showing.abort();
    showing = new AbortController();
  });
  let cursor;
  for (let failures = 0; link.error?.code !== "signed_out"; ) {
    const signal = whileShowing();
    try {
      const seen = cursor;
      ({ cursor } = await change(seen));
      [failures, link.error] = [0, undefined];
      const began = performance.now();
      // Round trips change with no news, so they are read when a wait runs out.
      const stale = cursor === seen ? [held.get("status{}")] : [...held.values()];
      if (cursor !== seen) awaitingNews.splice(0).forEach((resolve) => resolve());
      await Promise.all(stale.map((entry) => entry?.refresh?.()));
      redraw();
      // However busy the fleet is, the page takes at most a quarter of the host's time.
      await pause(Math.min(5000, Math.max(150, 3 * (performance.now() - began))));
    } catch (thrown) {
      if (signal.aborted) continue;
      [cursor, link.error] = [undefined, asRefusal(thrown)];
      redraw();
      await pause(Math.min(5000, 200 * 2 ** failures++));
    }
  }
}
