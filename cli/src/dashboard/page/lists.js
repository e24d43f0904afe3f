// Long lists: their first rows, and the rest on request.

import { call } from "./api.js";
import { h } from "./dom.js";
import { choices } from "./forms.js";
import { live } from "./store.js";

const [FIRST, LARGEST_PAGE] = [50, 2000];

/** Replies, page by page, until there are `count` rows or no more. @param {string} verb @param {object} given @param {(reply: any) => unknown[]} rowsOf @param {number} count */
export async function pages(verb, given, rowsOf, count = Infinity) {
  const replies = [];
  let [cursor, rows] = [undefined, 0];
  do {
    /** @type {any} */
    const reply = await call(verb, { ...given, cursor, limit: Math.min(LARGEST_PAGE, count - rows) });
    replies.push(reply);
    [cursor, rows] = [reply.nextCursor ?? reply.page?.nextCursor, rows + rowsOf(reply).length];
  } while (cursor && rows < count);
  return { replies, hasMore: Boolean(cursor) };
}

/** @param {string} label @param {() => void} onclick */
const further = (label, onclick) => h("button.further", { onclick }, label);

/**
 * A listing of the host's, of which as much is read as has been asked for.
 * @template {keyof Fleet.Rows} V @param {V} verb @param {object} given @param {string} field @param {number} first
 * @returns {import("./store.js").Loaded<{rows: Fleet.Rows[V][], total?: number, more: import("./dom.js").Child}>}
 */
export function listing(verb, given, field, first = FIRST) {
  const id = `${verb} ${JSON.stringify(given)} ${first}`;
  const [wanted] = choices(id, { count: first });
  const loaded = live(id, () => pages(verb, given, (reply) => reply[field], wanted.count));
  if (!loaded.value) return { ...loaded, value: undefined };
  const { replies, hasMore } = loaded.value;
  const rows = replies.flatMap((reply) => reply[field]);
  const total = replies[0].counts ? Object.values(replies[0].counts).reduce((sum, count) => sum + count, 0) : hasMore ? undefined : rows.length;
  const grow = () => {
    wanted.count = 4 * Math.max(first, rows.length);
    loaded.again();
  };
  return { ...loaded, value: { rows, total, more: hasMore && further(showMore(rows.length, total), grow) } };
}

/** @param {number} shown @param {number} [total] */
const showMore = (shown, total) => (total ? `Show more: these are ${shown} of ${total.toLocaleString("en")}` : `Show more than these ${shown}`);

/** The same for rows that the page has already. @template T @param {string} id @param {T[]} all */
export function firstOf(id, all) {
  const [{ count }, choose] = choices(`first ${id}`, { count: FIRST });
  return { rows: all.slice(0, count), more: all.length > count && further(showMore(count, all.length), () => choose({ count: 4 * count })) };
}
