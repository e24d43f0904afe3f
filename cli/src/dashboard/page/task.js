// Tasks: reading a run's, and showing one.

import { call } from "./api.js";
import { h } from "./dom.js";
import { once, route, state } from "./parts.js";
import { live, read } from "./store.js";

/** @param {Fleet.Task} task */
export const titleOf = (task) => task.task_title ?? task.spec;

/** @param {object} given @returns {AsyncGenerator<Fleet.Task>} */
async function* listed(given) {
  let cursor;
  do {
    const page = await call("task-list", { ...given, cursor });
    yield* page.tasks;
    cursor = page.nextCursor;
  } while (cursor);
}

/** All of a run's tasks, with their specs cut short. @param {string} run */
export const tasksOf = (run) => live(`tasks ${run}`, async () => {
  const tasks = [];
  for await (const task of listed({ run, brief: true, limit: 2000 })) tasks.push(task);
  return tasks;
});

/** @param {Fleet.Task} brief */
function wholeSpec({ id, run_id: run, status, spec, spec_truncated: isCut }) {
  if (!isCut) return spec;
  /** @type {string | undefined} */
  let whole;
  const load = async () => {
    for await (const task of whole ? [] : listed({ run, status, limit: 200 })) {
      if (task.id === id) return (whole = task.spec);
    }
    return whole;
  };
  return live(`spec ${id} ${status} ${spec}`, load).value ?? spec;
}

/** @param {string} label @param {import("./dom.js").Child[]} body */
const field = (label, ...body) => h("div.field", { key: label }, h("h4", null, label), body);

/** A worker's report, or whatever JSON the coordinator gave. @param {string} text */
function result(text) {
  const given = JSON.parse(text);
  if (typeof given?.subject !== "string") return h("p.text", null, typeof given === "string" ? given : JSON.stringify(given, null, 2));
  return [h("p.text", null, h("strong", null, given.subject)), given.body && h("p.text", null, String(given.body))];
}

/** What it waits on, down to the root cause, and what would move it. @param {string} id */
export const explanation = (id) => once(read("explain", { id }), ({ causes, next }) => [
  h("ul.causes", null, causes.map(({ depth, text, root }) =>
    h("li", { class: root && "root", style: { marginLeft: `${Math.min(depth, 8) * 14}px` } }, text))),
  next.map(({ why, command }) => h("p.step", null, h("span.note", null, why), h("code", null, command))),
]);

/** @param {Fleet.Task} task */
export function taskCard(task) {
  const isSettled = ["completed", "cancelled"].includes(task.status);
  return h("article.card.task", { key: task.id, "aria-label": "Task" },
    h("header", null, h("h3", null, titleOf(task)), state(task.status), h("span.id", null, task.id),
      task.dispatch_id && h("a", { href: route("worker", task.dispatch_id) }, "Open its worker"),
      h("a.more", { href: route("run", task.run_id) }, "Close")),
    h("div.fields", null,
      field("Spec", h("p.text", null, wholeSpec(task))),
      task.result && field("Result", result(task.result)),
      !isSettled && field("Why", explanation(task.id))),
  );
}
