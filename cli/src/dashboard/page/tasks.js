// The list of tasks, with the landing queue and pull requests, and the search over tasks and runs.

import { h } from "./dom.js";
import { search } from "./forms.js";
import { firstOf, listing, pages } from "./lists.js";
import { cost, counted, empty, headline, lines, named, once, outsideLink, route, section, state, table, tabs } from "./parts.js";
import { runTable } from "./runs.js";
import { startBox } from "./start.js";
import { live } from "./store.js";

/** As in `ls`, what needs a person comes first. */
const ORDER = ["needs_you", "failed", "done", "landing", "in_review", "limited", "working", "queued"];

/** @returns {import("./store.js").Loaded<Fleet.Summary[]>} */
export const openTasks = () => live("open tasks", async () => {
  const { replies } = await pages("ls", {}, (reply) => reply.tasks);
  return replies.reverse().flatMap((reply) => reply.tasks).sort((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
});

/** Whether it waits for an answer, and so has a card. @param {Fleet.Summary} task */
export const isAsking = ({ next }) => /^towline (answer|approve) /.test(next ?? "");

/** @param {Fleet.PullRequest} pull */
export const pullLink = ({ number, url }) => outsideLink(url, `#${number}`);

/** @param {Fleet.PullRequest} pull */
export const checksOf = ({ checks }) => checks !== "none" && state(checks === "pending" ? "checking" : checks, `checks ${checks}`);

/** @param {Fleet.Summary} task */
const nameOf = (task) => named(route("task", task.id), task.title, task.name);

/** @param {Fleet.Summary} task */
const detailOf = ({ detail }) => detail && h("span.clipped", { title: detail }, detail);

/** @param {Fleet.Summary[]} tasks */
export const taskTable = (tasks) => table(["Task", "State", "Now", "Worker", "Changes", "Spent"], tasks.map((task) => [
  task.id, nameOf(task), state(task.state), detailOf(task), task.machine && `${task.agent ?? "command"} on ${task.machine}`,
  task.added + task.removed > 0 && lines(task), cost(task),
]));

/** @param {Fleet.Summary[]} all */
function landings(all) {
  const queue = all.filter((task) => task.landing && !task.pullRequest && (task.state === "landing" || task.held));
  const pulls = all.filter((task) => task.pullRequest);
  queue.sort((a, b) => Number(Boolean(a.held)) - Number(Boolean(b.held)) || (a.landing?.order ?? 0) - (b.landing?.order ?? 0));
  return [
    queue.length > 0 && section("Landing queue", h("span.note", null, counted(queue.length, "task")),
      table(["Task", "Branch", "State", "Now"], queue.map((task) =>
        [task.id, nameOf(task), task.landing?.branch, task.held ? state("needs_you", "held") : state(task.state), detailOf(task)]))),
    pulls.length > 0 && section("Pull requests", h("span.note", null, `${pulls.length} open`),
      table(["Task", "Pull request", "Checks", "Branch", "State"], pulls.map(({ pullRequest: pull, ...task }) =>
        [task.id, nameOf(task), pull && pullLink(pull), pull && checksOf(pull), task.landing?.branch, state(task.state)]))),
  ];
}

const noTasks = () => empty("No open tasks", "Start one above, or in your repository:", 'towline do "Fix the lexer"');

/** @param {string} [words] */
const everyTask = (words) => once(listing("ls", { all: true, search: words }, "tasks"), ({ rows, more }) =>
  [rows.length ? taskTable(rows) : words ? empty("No task matches", "Names, prompts, feedback and reports are searched.") : noTasks(), more]);

/** @param {string} [which] */
export function taskList(which) {
  const [box, words] = search("tasks", "Search tasks and runs");
  const choice = tabs([["Open", route("tasks"), which !== "all"], ["All", route("tasks", "all"), which === "all"]]);
  const open = () => once(openTasks(), (all) => {
    const { rows, more } = firstOf("tasks", all);
    return [landings(all), section("Open tasks", h("span.note", null, counted(all.length, "task")), rows.length ? taskTable(rows) : noTasks(), more)];
  });
  return [
    headline("Tasks", !words && choice, box),
    !words && startBox(),
    words ? [section("Tasks that match", null, everyTask(words)), section("Runs that match", null, runTable(words))]
      : which === "all" ? section("All tasks", null, everyTask()) : open(),
  ];
}
