// A run's tasks, drawn as a graph and coloured by state.

import { h } from "./dom.js";
import { edgesAmong } from "./edges.js";
import { arrange } from "./layers.js";
import { route, state, tone } from "./parts.js";

/** @typedef {import("./layers.js").Place} Place */

const CARDS = { width: 184, height: 50, across: 228, down: 70, rows: 10 };
const DOTS = { width: 16, height: 16, across: 30, down: 21, rows: 25 };
const MOST_CARDS = 60;
/** Past this, only the chosen task's lines are drawn. */
const MOST_LINES = 1500;
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** A graph is drawn again only when its tasks or the choice have changed. @type {WeakMap<Fleet.Task[], {chosen?: string, view: import("./dom.js").View}>} */
const drawings = new WeakMap();

/** @param {Fleet.Task} task */
export const titleOf = (task) => task.task_title ?? task.spec;

/** The graph is one stop for Tab, and arrows move within it. @param {KeyboardEvent & {target: HTMLElement}} event */
function onkeydown(event) {
  const [arrow, from] = [ARROWS[event.key], event.target];
  if (!arrow || event.altKey || !from.matches(".node")) return;
  event.preventDefault();
  let [nearest, least] = [from, Infinity];
  for (const node of /** @type {NodeListOf<HTMLElement>} */ (from.parentElement?.querySelectorAll(".node") ?? [])) {
    const [x, y] = [node.offsetLeft - from.offsetLeft, node.offsetTop - from.offsetTop];
    const [ahead, aside] = [x * arrow[0] + y * arrow[1], Math.abs(x * arrow[1] + y * arrow[0])];
    if (ahead > 0 && ahead + 2 * aside < least) [nearest, least] = [node, ahead + 2 * aside];
  }
  nearest.focus();
}

/** @param {Fleet.Task[]} tasks @param {string} [chosen] */
function drawing(tasks, chosen) {
  const size = tasks.length > MOST_CARDS ? DOTS : CARDS;
  const { places, rows, columns } = arrange(tasks, size.rows);
  const [width, height] = [(columns - 1) * size.across + size.width, (rows - 1) * size.down + size.height];

  const pairs = places.flatMap((to) => to.deps.map((from) => [from, to]));
  const curve = edgesAmong(places, size);
  /** @param {string} selector @param {Place[][]} some */
  const lines = (selector, some) => h(selector, { d: some.map(curve).join("") });
  const shown = pairs.length > MOST_LINES ? [] : pairs;

  const stop = places.find((place) => place.task.id === chosen) ?? places[0];
  const nodes = places.map((place) => {
    const { task, column, row } = place;
    const label = `${titleOf(task)}: ${task.status}`;
    const props = {
      key: task.id, class: tone(task.status), href: route("run", task.run_id, task.id), title: label, "aria-label": label,
      "aria-current": task.id === chosen && "true", tabindex: place === stop ? 0 : -1,
      style: { left: `${column * size.across}px`, top: `${row * size.down}px`, width: `${size.width}px`, height: `${size.height}px` },
    };
    return h("a.node", props, size === CARDS && [h("span.title", null, titleOf(task)), state(task.status)]);
  });
  return h("div.graph", { class: size === DOTS && "dots", role: "group", "aria-label": "Task graph", onkeydown },
    h("div.canvas", { style: { width: `${width}px`, height: `${height}px` } },
      h("svg", { width, height, "aria-hidden": "true" },
        lines("path.met", shown.filter(([from]) => from.task.status === "completed")),
        lines("path.unmet", shown.filter(([from]) => from.task.status !== "completed")),
        lines("path.chosen", pairs.filter((pair) => pair.some((place) => place.task.id === chosen)))),
      nodes),
    !shown.length && pairs.length > 0 && h("p.note", null, `It has ${pairs.length} dependencies, so only those of the chosen task are drawn.`),
  );
}

/** @param {Fleet.Task[]} tasks @param {string} [chosen] */
export function graph(tasks, chosen) {
  let drawn = drawings.get(tasks);
  if (!drawn || drawn.chosen !== chosen) drawings.set(tasks, (drawn = { chosen, view: drawing(tasks, chosen) }));
  return drawn.view;
}
