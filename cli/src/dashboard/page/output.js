// Following a chat's turns as they are written, or the lines of a terminal that may only be read.

import { asRefusal, call } from "./api.js";
import { keep, news, pause, redraw, untilShown, whileShowing } from "./store.js";

/** @typedef {{turns?: Fleet.Turn[], unfinished?: string, lines?: string[], hasEarlier?: boolean, error?: import("./api.js").Refusal}} Output */
/** @typedef {{verb: string, given: object, isChat: boolean, fromStart: boolean}} Source */

const [TURNS, LINES] = [200, 1000];

/** @param {Source} source @param {Output} output @param {AbortSignal} ended */
async function pump({ verb, given, isChat, fromStart }, output, ended) {
  /** @type {string | undefined} */
  let cursor = fromStart ? "0" : undefined;
  let written = 0;
  while (!ended.aborted) {
    await untilShown();
    const signal = AbortSignal.any([ended, whileShowing()]);
    /** @param {object} more */
    const read = (more) => call(verb, { ...given, ...more }, { signal });
    try {
      // A wait is no first read: it would hold back a chat that has said nothing.
      const follow = cursor !== undefined && Boolean(output.turns ?? output.lines) && !output.error;
      let reply = await read({ cursor, follow, written: isChat && follow ? written : undefined, limit: isChat ? TURNS : cursor ? 1 : LINES });
      const hasMore = reply.cursor !== cursor;
      if (isChat) {
        const turns = reply.transcript.messages;
        output.hasEarlier ??= !fromStart && (reply.truncated || turns.length === TURNS);
        output.turns = [...(output.turns ?? []), ...turns];
        [output.unfinished, written] = [reply.transcript.unfinishedHtml, new TextEncoder().encode(reply.transcript.unfinished).length];
      } else if (hasMore) {
        // A terminal may redraw what it has shown, so its end is read afresh.
        if (cursor) reply = await read({ limit: LINES });
        output.lines = reply.terminal.tail;
      }
      [cursor, output.error] = [reply.cursor, undefined];
      redraw();
      const hasEnded = (reply.chat?.status ?? reply.status ?? reply.terminal.status) === "exited";
      await (hasEnded && !hasMore ? news() : pause(100));
    } catch (thrown) {
      if (signal.aborted) continue;
      output.error = asRefusal(thrown);
      redraw();
      if (!output.error.isOutage) return;
      await Promise.race([news(), pause(10_000)]);
    }
  }
}

/** @param {Source} source @returns {Output} */
export const outputOf = (source) => keep(`output ${JSON.stringify(source)}`, (ended) => {
  const output = {};
  pump(source, output, ended);
  return output;
});
