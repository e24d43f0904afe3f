// A task's attempts, each with its rounds and escalations.

import { h } from "./dom.js";
import { age, counted, route, state } from "./parts.js";
import { activity, checkOutput, evidence } from "./workers.js";

/** @param {string} label @param {import("./dom.js").Child[]} body */
const fact = (label, ...body) => h("div", null, h("dt", null, label), h("dd", null, body));

/** @param {Fleet.History} shown @param {Fleet.Round} round */
function round({ task, hasDiff }, { number, requests, report, commit, evidence: found, review }) {
  const files = report?.filesModified ?? [];
  return h("section.round", { key: `round ${number}`, "aria-label": `Round ${number}` },
    h("header", null, h("h4", null, `Round ${number}`), report && state(report.outcome), evidence({ evidence: found }), report && age(report.at, " ago"),
      hasDiff && commit && h("a.more", { href: route("task", task.id, "changes", String(number)) }, "Its changes")),
    h("dl", null,
      requests.map((text) => fact("Asked for", h("p.text", null, text))),
      fact("Report", report ? [h("p.text", null, h("strong", null, report.subject)), h("p.text", null, report.body)] : h("p.note", null, "Its mail has been deleted.")),
      files.length > 0 && fact(counted(files.length, "file"), files.map((path) => h("code", null, path))),
      report?.reportPath && fact("Report path", h("code", null, report.reportPath)),
      found?.check && fact("Check", checkOutput(found.check)),
      review && fact("Verdict", state(review.verdict, `${review.verdict === "approve" ? "Approved" : "Changes asked for"} by ${review.by}`), h("p.text", null, review.text))));
}

/** @param {Fleet.Escalation} it @param {number} place */
const escalation = ({ subject, body, at }, place) => h("details.escalation", { key: `escalation ${place}` },
  h("summary", null, state("blocked", "escalation"), " ", subject, " ", age(at, " ago")), h("pre", null, body || "It said no more."));

/** Newest first. Rounds that one agent went through in one conversation are one attempt. @param {Fleet.History} shown */
export function attempts(shown) {
  /** @type {Fleet.Attempt[][]} */
  const groups = [];
  for (const attempt of shown.attempts) {
    const last = groups.at(-1);
    if (last?.[0].worker.agentTerminalHandle === attempt.worker.agentTerminalHandle) last.push(attempt);
    else groups.push([attempt]);
  }
  const cards = groups.map((group, place) => {
    const { worker } = group[group.length - 1];
    const parts = group.map(({ worker: { dispatchId, evidence: last }, failure, rounds, escalations }) => h("div", { key: dispatchId },
      rounds.map((it) => round(shown, it)),
      !rounds.length && last?.check && h("div.round", null, state("failed", "Its report was refused by its check"), checkOutput(last.check)),
      escalations.map(escalation),
      failure && h("p.round.text", null, `It ended: ${failure}`)));
    return h("article.card.task.attempt", { key: group[0].worker.dispatchId, "aria-label": `Attempt ${place + 1}` },
      h("header", null, h("h3", null, `Attempt ${place + 1}`), activity(worker), h("span.note", null, `${worker.agent ?? "A command"} on ${worker.machine}`),
        h("span.note", null, age(group[0].worker.startedAt, " ago")), h("a.more", { href: route("worker", worker.dispatchId) }, "Open its worker")),
      parts);
  });
  return [cards.reverse(), shown.hasEarlier && h("p.note", null, "Only the latest 50 attempts, rounds and escalations are shown, and numbered from there.")];
}
