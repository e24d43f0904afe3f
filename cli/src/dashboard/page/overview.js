// The fleet at a glance, with what needs a person first.

import { h } from "./dom.js";
import { machines } from "./machines.js";
import { cards, pending } from "./needs.js";
import { counted, empty, headline, once, route, section } from "./parts.js";
import { noRuns, runCard } from "./runs.js";
import { read } from "./store.js";
import { isAsking, openTasks, taskTable } from "./tasks.js";
import { workerTable } from "./workers.js";

/** How many of the newest runs have their graphs drawn. */
const DRAWN = 2;
const MOST_TASKS = 5;

/** @param {string} view @param {string} label */
const more = (view, label) => h("a.more", { href: route(view) }, label);

/** @param {Fleet.Status} status */
function fleet(status) {
  const { runs, moreRuns, workers, workerCount } = status;
  const online = status.machines.filter((machine) => machine.state === "online").length;
  return [
    section("Machines", h("span.note", null, `${online} of ${status.machines.length} online`), machines(status)),
    section("Open runs", more("runs", moreRuns ? `These are the newest ${runs.length}. All runs` : "All runs"),
      runs.length ? h("div.stack", null, runs.map((summary, index) => runCard(summary, index < DRAWN))) : noRuns()),
    section("At work", more("workers", workerCount > workers.length ? `These are ${workers.length} of ${workerCount}. All workers` : "All workers"),
      workers.length ? workerTable(workers) : empty("Nobody is at work", "Give an agent a task:", 'towline do "Fix the lexer"')),
  ];
}

/** A task that waits for an answer has its card. @param {Fleet.Summary} task */
const awaitsDecision = (task) => (["needs_you", "failed"].includes(task.state) ? !isAsking(task) : task.next?.startsWith("towline land "));

export function overview() {
  const status = read("status");
  const tasks = openTasks().value?.filter(awaitsDecision) ?? [];
  return [
    headline("Overview"),
    status.value?.warnings?.map(({ message }) => h("p.card.warning", { role: "alert" }, message)),
    once(pending(), (all) => {
      const own = all.filter((need) => !need.isReadOnly);
      const isClear = !own.length && !tasks.length;
      return [
        section("Needs you", own.length > 0 && h("span.note", null, `${counted(own.length, "answer")} to give`),
          cards("own", own),
          isClear && h("p.card.clear", null, h("strong", null, "Nothing needs you."), " Questions, gates, permission prompts and finished tasks appear here."),
          !isClear && !own.length && h("p.note", null, "No answer is awaited.")),
        own.length < all.length && section("Waits for others", null, cards("others", all.filter((need) => need.isReadOnly))),
      ];
    }),
    tasks.length > 0 && section("To land or to look at", more("tasks", tasks.length > MOST_TASKS ? `These are ${MOST_TASKS} of ${tasks.length}. All tasks` : "All tasks"),
      taskTable(tasks.slice(0, MOST_TASKS))),
    once(status, fleet),
  ];
}
