// The buttons that a task's state allows.

import { canRevise } from "./comments.js";
import { h } from "./dom.js";
import { action } from "./forms.js";
import { addNotice } from "./notices.js";

/** @param {Fleet.History} shown */
export function controls(shown) {
  if (!canRevise(shown)) return null;
  const { task, summary, attempts, repo: folder } = shown;
  const { id, name, state, held, agent, pullRequest } = summary;
  const control = action(`control ${id}`);
  /** @param {string} verb @param {string} done @returns {import("./forms.js").Request} */
  const simply = (verb, done) => ({ calls: [[verb, { task: id }]], done, folder });
  /** @param {string} verb */
  const isDue = (verb) => summary.next?.startsWith(`towline ${verb} `);

  // Only the result that the page shows is landed.
  const commit = task.status === "completed" && attempts.at(-1)?.rounds.at(-1)?.commit;
  /** @param {{held: {name: string, message: string}[]}} reply */
  const after = (reply) => reply.held.forEach((it) => addNotice({ subject: id, state: "refused", title: `Landing ${it.name}`, why: it.message }));
  /** @param {boolean} pr @returns {import("./forms.js").Request} */
  const land = (pr) => ({ calls: [["land", { tasks: [id], pr, commit }]], done: "Its landing is asked for", folder, after });
  const canLand = commit && (held || (!summary.landing && ["done", "in_review"].includes(state)));
  const isForPull = pullRequest || summary.next?.includes(" --pr");
  const warning = held === "check_changed" && `${summary.detail}\n\nLand it all the same?`;

  return h("div.actions", null,
    h("div.controls", null,
      canLand && !isForPull && control.button("button.primary", "Land", land(false), warning),
      canLand && control.button("button", pullRequest ? "Update the pull request" : "Open a pull request", land(true), warning),
      (state === "failed" || isDue("retry")) && control.button("button.primary", "Retry", simply("retry", "Started again")),
      state === "working" && agent && control.button("button", "Interrupt", simply("interrupt", "Told it to pause")),
      isDue("resume") && control.button("button.primary", "Resume", simply("resume", "Resumed")),
      control.button("button.danger", "Drop", simply("drop", "Dropped"), `Drop ${name}? Its worker is stopped. Its last result is kept for 30 days.`)),
    control.problem());
}
