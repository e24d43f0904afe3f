// A chat's turns.

import { h, markdown } from "./dom.js";
import { visual } from "./visuals.js";

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
/** A turn never changes, so it is described once. @type {WeakMap<Fleet.Turn, import("./dom.js").View>} */
const described = new WeakMap();

/** @param {string} chat @param {Fleet.Turn} turn @param {number} index @param {boolean} goesOn */
function describe(chat, { role, text, at, parts }, index, goesOn) {
  const props = { key: `${index} ${at}`, class: `${role}${goesOn ? " goes-on" : ""}` };
  if (role === "tool") return h("details.turn", props, h("summary", null, text.split("\n", 1)[0].slice(0, 200)), h("pre", null, text));
  if (!parts) return h("p.turn", props, text);
  const time = h("time", { datetime: at, title: new Date(at).toLocaleString() }, clock.format(new Date(at)));
  const body = parts.map((part, key) => ("visual" in part ? visual(chat, part.visual, key) : markdown(part.html, key)));
  const task = role === "user" ? text.split("\n=== TASK ===\n")[1] : undefined;
  return h("article.turn", props,
    !goesOn && h("header", null, h("strong", null, role === "user" ? "Prompt" : "Agent"), time),
    task === undefined ? body : [h("p.text", null, task), h("details", null, h("summary", null, "The whole brief"), h("pre", null, text))],
  );
}

/** @param {string} chat @param {Fleet.Turn[]} turns */
export const transcript = (chat, turns) => turns.map((turn, index) => {
  const view = described.get(turn) ?? describe(chat, turn, index, turn.role === "assistant" && turns[index - 1]?.role === turn.role);
  described.set(turn, view);
  return view;
});
