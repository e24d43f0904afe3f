// The fleet at a glance, with what needs a person first.

import { h } from "./dom.js";
import { machines } from "./machines.js";
import { needs, pending } from "./needs.js";
import { counted, empty, headline, once, route, section } from "./parts.js";
import { noRuns, runCard } from "./runs.js";
import { read } from "./store.js";
import { workerTable } from "./workers.js";

/** How many of the newest runs have their graphs drawn. */
const DRAWN = 2;

/** @param {string} view @param {string} label */
const more = (view, label) => h("a.more", { href: route(view) }, label);

/** @param {Fleet.Status} status */
function fleet(status) {
  const online = status.machines.filter((machine) => machine.state === "online").length;
  return [
    section("Machines", h("span.note", null, `${online} of ${status.machines.length} online`), machines(status)),
    section("Open runs", more("runs", "All runs"),
      status.runs.length ? h("div.stack", null, status.runs.map((summary, index) => runCard(summary, index < DRAWN))) : noRuns()),
    section("At work", more("workers", "All workers"),
      status.workers.length ? workerTable(status.workers)
        : empty("Nobody is at work", "Give an agent or a command a task:", 'towline worker-start --agent codex --spec "Fix the lexer"')),
  ];
}

export function overview() {
  const status = read("status");
  const count = status.value?.pending;
  return [
    headline("Overview"),
    status.value?.warnings?.map(({ message }) => h("p.card.warning", { role: "alert" }, message)),
    section("Needs you", count ? h("span.note", null, `${counted(count, "answer")} to give`) : null,
      once(pending(), (all) => [
        needs(all),
        !all.count && h("p.card.clear", null, h("strong", null, "Nothing needs you."), " Questions, gates, permission prompts and GitHub comments appear here."),
        all.nextCursor && h("p.note", null, "More appear as these are answered."),
      ])),
    once(status, fleet),
  ];
}
