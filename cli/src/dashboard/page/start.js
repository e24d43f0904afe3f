// The box that starts a task, as `towline do` would in a folder of the machine that serves the page.

import { h } from "./dom.js";
import { action, bound } from "./forms.js";
import { session } from "./link.js";
import { listing } from "./lists.js";
import { route } from "./parts.js";
import { save, saved } from "./saved.js";
import { read } from "./store.js";

const AGENTS = ["claude", "codex", "pi", "gemini"];

/** @param {string} label @param {string} hint @param {string[]} known */
function field(label, hint, known) {
  const list = `known-${label}`;
  return h("label", null, label,
    h("input", { placeholder: hint, list, autocomplete: "off", spellcheck: "false", ...bound(`start ${label}`) }),
    h("datalist", { id: list }, [...new Set(known)].map((value) => h("option", { key: value, value }))));
}

export function startBox() {
  const [status, machine] = [read("status").value, session?.relay?.machine];
  if (!status || status.isViewer || !machine) return null;
  const repos = listing("repo list", { on: machine }, "repos").value?.rows.filter((repo) => repo.isGit).map((repo) => repo.path) ?? [];
  const folders = [session?.folder ?? [], repos.reverse()].flat();
  /** @param {string} label */
  const given = (label) => saved(`start ${label}`, "").trim() || undefined;
  /** @param {string} prompt @returns {import("./forms.js").Request} */
  const request = (prompt) => ({
    calls: [["do", { prompt, agent: given("Agent"), on: given("Machine"), land: Boolean(given("land")) }]],
    folder: given("Repository") ?? folders[0] ?? "",
    done: "Started",
    after: ({ task }) => (location.hash = route("task", task.id)),
  });
  /** @param {{target: HTMLInputElement}} event */
  const onchange = ({ target }) => save("start land", target.checked ? "yes" : "");
  const start = action("start");
  return h("div.card.start", null,
    start.box({ label: "What should an agent do?", submit: "Start", request }),
    h("div.settings", null,
      field("Repository", folders[0] ?? `A folder on ${machine}`, folders),
      field("Agent", "The usual one", AGENTS),
      field("Machine", "The usual one", status.machines.map(({ name }) => name)),
      h("label.switch", null, h("input", { type: "checkbox", checked: Boolean(given("land")), onchange }), "Land it when it is done")),
    start.problem());
}
