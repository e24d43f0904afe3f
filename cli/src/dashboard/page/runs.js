// Runs: the list of them, and one with its graph, tasks and workers.

import { h } from "./dom.js";
import { search } from "./forms.js";
import { graph, titleOf } from "./graph.js";
import { firstOf, listing, pages } from "./lists.js";
import { cards, pending } from "./needs.js";
import { age, counted, empty, headline, named, once, route, section, shortened, state, table, tone } from "./parts.js";
import { live, read } from "./store.js";
import { taskCard } from "./task.js";
import { workerTable } from "./workers.js";

const STATES = ["completed", "dispatched", "ready", "blocked", "failed", "pending", "cancelled"];

/** All of a run's tasks, with their specs cut short. @param {string} run @returns {import("./store.js").Loaded<Fleet.Task[]>} */
const tasksOf = (run) => live(`tasks ${run}`, async () =>
  (await pages("task-list", { run, brief: true }, (reply) => reply.tasks)).replies.flatMap((reply) => reply.tasks));

export const noRuns = () => empty("No open runs", "A run holds the tasks of one job. Start one:", 'towline run-create --objective "Ship the parser"');

/** @param {Record<string, number>} counts */
function progress(counts) {
  const present = STATES.filter((status) => counts[status]);
  return h("div.progress", null,
    h("div.bar", { "aria-hidden": "true" }, present.map((status) => h("span", { class: tone(status), style: { flexGrow: counts[status] } }))),
    h("div.legend", null, present.map((status) => state(status, `${counts[status].toLocaleString("en")} ${status}`))),
  );
}

/** @param {Fleet.RunSummary} summary @param {boolean} isDrawn */
export function runCard({ run, tasks }, isDrawn) {
  const hasTasks = Object.values(tasks).some(Boolean);
  return h("article.card.run", { key: run.id },
    h("header", null, h("div", null, named(route("run", run.id), run.objective, run.id)), hasTasks ? progress(tasks) : h("span.note", null, "No tasks yet")),
    isDrawn && hasTasks && once(tasksOf(run.id), (all) => all.length > 0 && graph(all)),
  );
}

/** @param {Fleet.Run} run */
const standing = ({ closed_at: closedAt, outcome }) =>
  (closedAt ? h("span.outcome", null, state(outcome ?? "", "closed"), outcome && h("span.clipped", { title: outcome }, outcome)) : state("running", "open"));

/** @param {string} words */
export function runTable(words) {
  const counts = new Map(read("status").value?.runs.map(({ run, tasks }) => [run.id, tasks]));
  return once(listing("run-list", { search: words || undefined }, "runs"), ({ rows, more }) => [
    rows.length ? table(["Run", "State", "Tasks", "Coordinator", "Age"], rows.map((run) => {
      const tasks = counts.get(run.id);
      return [run.id, named(route("run", run.id), run.objective, run.id), standing(run), tasks && progress(tasks), shortened(run.coordinator_handle), age(run.created_at)];
    })) : words ? empty("No run matches", "Objectives, outcomes and ids are searched.") : noRuns(),
    more,
  ]);
}

export function runList() {
  const [box, words] = search("runs", "Search runs");
  return [headline("Runs", box), h("div", null, runTable(words))];
}

/** @param {string} run @param {Fleet.Task[]} tasks */
function taskList(run, tasks) {
  const [box, words] = search(`tasks ${run}`, "Find by text or state");
  const found = tasks.filter((task) => `${task.id} ${task.status} ${task.task_title ?? ""} ${task.spec}`.toLowerCase().includes(words));
  const { rows, more } = firstOf(`tasks ${run}`, found);
  return section("Tasks", box,
    rows.length ? table(["Task", "State", "Depends on", "Age"], rows.map((task) => {
      const deps = JSON.parse(task.deps).length;
      return [task.id, named(route("task", task.id), titleOf(task), task.id), state(task.status), deps ? counted(deps, "task") : "", age(task.created_at)];
    })) : empty("No task matches", "Try part of a title, an id, or a state such as failed."),
    more);
}

/** @param {string} id @param {string} [chosen] a task */
export function runPage(id, chosen) {
  return once(read("run-show", { id }), ({ run }) => {
    const workers = listing("worker-list", { run: id }, "workers").value;
    return [
      headline(run.objective, standing(run), h("span.id", null, run.id), h("span", null, `Coordinated by ${shortened(run.coordinator_handle)}`), age(run.created_at, " old")),
      cards(id, pending(id).value),
      once(tasksOf(id), (tasks) => {
        if (!tasks.length) return empty("No tasks yet", "Add one:", `towline task-create --run ${id} --spec "Write the lexer"`);
        const counts = Object.fromEntries(STATES.map((status) => [status, tasks.filter((task) => task.status === status).length]));
        return [
          h("div.stack", null, h("div.card.run", null, h("header", null, h("h2", null, counted(tasks.length, "task")), progress(counts)), graph(tasks, chosen)), chosen && taskCard(chosen)),
          workers?.total ? section("Workers", h("span.note", null, counted(workers.total, "worker")), workerTable(workers.rows), workers.more) : null,
          taskList(id, tasks),
        ];
      }),
    ];
  });
}
