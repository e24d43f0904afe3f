// The event log, newest first.

import { h } from "./dom.js";
import { choices, search } from "./forms.js";
import { empty, headline, once, route, shortened, state, table, tabs } from "./parts.js";
import { read } from "./store.js";

const [PAGE, MOST] = [200, 10_000];
const REFUSED = ["call_refused", "link_refused", "stamp_mismatch"];
const clock = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });

/** Somebody claimed to be what they are not. @param {Fleet.Event} event */
const isAtBoundary = ({ kind, data }) =>
  REFUSED.includes(kind) && (kind !== "call_refused" || /^(session_caller_|consumer_fenced$|no_active_sender_terminal$)/.test(String(data.code)));

/** @param {Fleet.Event} event */
const kindOf = (event) => (isAtBoundary(event) ? "boundary refusal" : event.kind.replaceAll("_", " "));

const FILTERS = [
  { name: "all", label: "All", none: "No events yet", hint: "Every change to the fleet is logged here." },
  { name: "refused", label: "Refusals", none: "No refusals", hint: "Calls and links that the host turned away appear here." },
  { name: "boundary", label: "At the boundary", none: "No refusals at the boundary", hint: "A call that claims another machine's chat, terminal or name appears here." },
];

/** @param {Fleet.Event} event */
function details({ kind, data: { message, ...data }, runId }) {
  const given = Object.entries(data).filter(([, value]) => value !== null);
  const facts = given.map(([name, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    if (name === "dispatchId") return h("a", { href: route("worker", text) }, text);
    if (name === "taskId") return h("a", { href: route("task", text) }, text);
    return h("span", { class: name === "code" && REFUSED.includes(kind) && "code" }, /Id$|^code$/.test(name) ? text : `${name}=${text}`);
  });
  if (!facts.length && runId) facts.push(h("a", { href: route("run", runId) }, runId));
  return facts.length > 0 && [h("span.data", null, facts), typeof message === "string" && h("span.why", null, message)];
}

/** @param {string} [name] */
export function eventLog(name) {
  const filter = FILTERS.find((filter) => filter.name === name) ?? FILTERS[0];
  const [[{ limit }, choose], [box, words]] = [choices("events", { limit: PAGE }), search("events", "Find by kind, actor or id")];
  const isNarrow = filter.name === "boundary";
  // The host filters by kind alone, so more is read to fill the narrowest view.
  const wanted = { kind: filter.name === "all" ? undefined : REFUSED, limit: isNarrow ? Math.min(MOST, limit * 10) : limit };
  /** As the page spells it, and as the log does. @param {Fleet.Event} event */
  const fits = (event) => `${kindOf(event)} ${Object.entries(event.data).map((pair) => pair.join("=")).join(" ")} ${JSON.stringify(event)}`.toLowerCase().includes(words);
  return [
    headline("Events", tabs(FILTERS.map((it) => [it.label, route("events", it.name), it === filter])), box),
    once(read("events", wanted), ({ events, hasEarlier }) => {
      const found = events.filter((event) => (!isNarrow || isAtBoundary(event)) && fits(event));
      return h("div.events", null,
        found.length ? table(["Event", "Time", "Machine", "Actor", "Details"], found.reverse().map((event) => [
          String(event.seq),
          state(REFUSED.includes(event.kind) ? "refused" : "", kindOf(event)),
          h("time", { datetime: event.at }, clock.format(new Date(event.at))), event.origin.machine, event.actor && shortened(event.actor), details(event),
        ])) : words ? empty("No event matches", "Only the events that are loaded are searched.") : empty(filter.none, filter.hint),
        hasEarlier && (wanted.limit < MOST
          ? h("button.further", { onclick: () => choose({ limit: Math.min(MOST, limit * 4) }) }, "Show earlier events")
          : h("p.note", null, "For the whole log, run: ", h("code", null, "towline events --jsonl"))),
      );
    }),
  ];
}
