// Runs: the list of them, and one with its graph, tasks and workers.

import { h } from "./dom.js";
import { choices, search } from "./forms.js";
import { graph } from "./graph.js";
import { needsIn } from "./needs.js";
import { age, counted, empty, headline, named, once, route, section, shortened, state, table, tone } from "./parts.js";
import { read } from "./store.js";
import { taskCard, tasksOf, titleOf } from "./task.js";
import { workersOf, workerTable } from "./workers.js";

const STATES = ["completed", "dispatched", "ready", "blocked", "failed", "pending", "cancelled"];
const PAGE = 50;

export const noRuns = () => empty("No open runs", "A run holds the tasks of one job. Start one:", 'towline run-create --objective "Ship the parser"');

/** @param {Record<string, number>} counts */
function progress(counts) {
  const present = STATES.filter((status) => counts[status]);
  return h("div.progress", null,
    h("div.bar", { "aria-hidden": "true" }, present.map((status) => h("span", { class: tone(status), style: { flexGrow: counts[status] } }))),
    h("div.legend", null, present.map((status) => state(status, `${counts[status].toLocaleString("en")} ${status}`))),
  );
}

/** @param {Fleet.Summary} summary @param {boolean} isDrawn */
export function runCard({ run, tasks }, isDrawn) {
  const hasTasks = Object.values(tasks).some(Boolean);
  return h("article.card.run", { key: run.id },
    h("header", null, h("div", null, named(route("run", run.id), run.objective, run.id)), hasTasks ? progress(tasks) : h("span.note", null, "No tasks yet")),
    isDrawn && hasTasks && once(tasksOf(run.id), (all) => all.length > 0 && graph(all)),
  );
}

/** @param {Fleet.Run} run */
const standing = (run) => (run.closed_at ? state(run.outcome ?? "closed") : state("running", "open"));

export function runList() {
  const [{ limit }, choose] = choices("runs", { limit: PAGE });
  const counts = new Map(read("status").value?.runs.map(({ run, tasks }) => [run.id, tasks]));
  return [
    headline("Runs"),
    once(read("run-list", { limit }), ({ runs, nextCursor }) => [
      runs.length ? table(["Run", "State", "Tasks", "Coordinator", "Age"], runs.map((run) => {
        const tasks = counts.get(run.id);
        return [run.id, named(route("run", run.id), run.objective, run.id), standing(run), tasks && progress(tasks), shortened(run.coordinator_handle), age(run.created_at)];
      })) : noRuns(),
      nextCursor && h("button.further", { onclick: () => choose({ limit: Math.min(limit * 4, 10_000) }) }, "Show older runs"),
    ]),
  ];
}

/** @param {string} run @param {Fleet.Task[]} tasks */
function taskList(run, tasks) {
  const [{ words, limit }, choose] = choices(`tasks ${run}`, { words: "", limit: PAGE });
  const found = tasks.filter((task) => `${task.id} ${task.status} ${task.task_title ?? ""} ${task.spec}`.toLowerCase().includes(words));
  return section("Tasks", search("Find by text or state", (words) => choose({ words })),
    found.length ? table(["Task", "State", "Depends on", "Age"], found.slice(0, limit).map((task) => {
      const deps = JSON.parse(task.deps).length;
      return [task.id, named(route("run", run, task.id), titleOf(task), task.id), state(task.status), deps ? counted(deps, "task") : "", age(task.created_at)];
    })) : empty("No task matches", "Try part of a title, an id, or a state such as failed."),
    found.length > limit && h("button.further", { onclick: () => choose({ limit: limit * 4 }) }, `Show more of ${counted(found.length, "task")}`),
  );
}

/** @param {string} id @param {string} [chosen] a task */
export function runPage(id, chosen) {
  return once(read("run-show", { id }), ({ run }) => {
    const workers = workersOf(id).value?.workers ?? [];
    return [
      headline(run.objective, standing(run), h("span.id", null, run.id), h("span", null, `Coordinated by ${shortened(run.coordinator_handle)}`), age(run.created_at, " old")),
      needsIn(id),
      once(tasksOf(id), (tasks) => {
        if (!tasks.length) return empty("No tasks yet", "Add one:", `towline task-create --run ${id} --spec "Write the lexer"`);
        const counts = Object.fromEntries(STATES.map((status) => [status, tasks.filter((task) => task.status === status).length]));
        const task = tasks.find((task) => task.id === chosen);
        return [
          h("div.stack", null, h("div.card.run", null, h("header", null, h("h2", null, counted(tasks.length, "task")), progress(counts)), graph(tasks, chosen)), task && taskCard(task)),
          workers.length > 0 && section("Workers", null, workerTable(workers)),
          taskList(id, tasks),
        ];
      }),
    ];
  });
}
