// The page's frame: navigation, keys, the theme and the state of the link.

import { hasKey, keepKey } from "./api.js";
import { h, render } from "./dom.js";
import { eventLog } from "./events.js";
import { toast } from "./forms.js";
import { isSignedOut, keepAsking, outage, session, signOut } from "./link.js";
import { noticeLostDrafts, pending } from "./needs.js";
import { holdsChanges, keepSending, notices } from "./notices.js";
import { overview } from "./overview.js";
import { route, state } from "./parts.js";
import { runList, runPage } from "./runs.js";
import { sessionPage, workerPage } from "./session.js";
import { settlingButtons } from "./settling.js";
import { follow, redraw } from "./store.js";
import { taskPage } from "./task.js";
import { taskList } from "./tasks.js";
import { workerList } from "./workers.js";

const TABS = ["Overview", "Tasks", "Runs", "Workers", "Events"];
const THEMES = ["auto", "light", "dark"];
/** By the first word of the address: the tab that it is under, and its view. @type {Map<string, [string, (...parts: string[]) => import("./dom.js").Child]>} */
const VIEWS = new Map([
  ["tasks", ["Tasks", taskList]],
  ["task", ["Tasks", taskPage]],
  ["runs", ["Runs", runList]],
  ["run", ["Runs", runPage]],
  ["workers", ["Workers", workerList]],
  ["worker", ["Workers", workerPage]],
  ["session", ["Workers", sessionPage]],
  ["events", ["Events", eventLog]],
]);

const root = document.documentElement;
const main = () => document.querySelector("main");

/** @param {string} hash */
function partsOf(hash) {
  try {
    return hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function nextTheme() {
  root.dataset.theme = THEMES[(THEMES.indexOf(root.dataset.theme ?? "") + 1) % THEMES.length];
  localStorage.setItem("towline-theme", root.dataset.theme);
  redraw();
}

/** @param {string} current @param {number} [waiting] */
const masthead = (current, waiting) => h("header.masthead", null,
  h("a.brand", { href: route("overview") }, h("img", { src: "/assets/icon.svg", alt: "", width: 24, height: 24 }), "Towline"),
  h("nav", { "aria-label": "Views" }, TABS.map((tab, index) =>
    h("a", { href: route(tab.toLowerCase()), "aria-current": tab === current && "page", "aria-keyshortcuts": index + 1, title: `Key: ${index + 1}` },
      tab, index === 0 && waiting ? h("span.count", null, waiting) : null))),
  h("div.account", null,
    outage() ? state("offline", "out of touch") : state(session ? "live" : "connecting"),
    h("span.who", null, session?.name),
    h("button.quiet", { onclick: nextTheme }, `Theme: ${root.dataset.theme}`),
    h("button.quiet", { onclick: signOut }, "Sign out")),
);

const signedOut = () => h("main.gatehouse", null,
  h("img", { src: "/assets/icon.svg", alt: "", width: 44, height: 44 }),
  h("h1", null, "This browser is not signed in"), h("p", null, "For a new link, run:"), h("code", null, "towline dashboard"));

function page() {
  if (isSignedOut()) {
    document.title = "Towline";
    return signedOut();
  }
  const [name, ...parts] = partsOf(location.hash);
  const [tab, view] = VIEWS.get(name) ?? ["Overview", overview];
  const [{ value: needs, error }, away] = [pending(), outage()];
  const waiting = needs?.filter((need) => !need.isReadOnly).length;
  if (needs && !error) noticeLostDrafts(needs);
  document.title = `${away ? "(out of touch) " : waiting ? `(${waiting}) ` : ""}${tab} · Towline`;
  return [
    h("button.skip", { onclick: () => main()?.focus() }, "Skip to the content"),
    h("div.pinned", null,
      masthead(tab, waiting),
      away && h("p.banner", { role: "alert" }, `Out of touch: ${away.message}. This is what was last known; the page catches up by itself.`),
      notices()),
    h("main", { key: name === "run" ? parts[0] : name, tabindex: -1 }, view(...parts)),
    h("div.toast", { role: "status" }, toast.text && h("span", null, toast.text)),
  ];
}

addEventListener("hashchange", ({ oldURL }) => {
  const [before, now] = [partsOf(new URL(oldURL).hash), partsOf(location.hash)];
  redraw();
  setTimeout(() => {
    if (before[0] !== now[0] || (!["events", "tasks"].includes(now[0]) && before[1] !== now[1])) {
      scrollTo(0, 0);
      main()?.focus({ preventScroll: true });
    }
  });
});

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target instanceof HTMLElement && target.matches("input, textarea")) {
    if (key === "Escape") main()?.focus({ preventScroll: true });
  } else if (TABS[Number(key) - 1]) {
    location.hash = route(TABS[Number(key) - 1].toLowerCase());
  } else if (key === "/") {
    event.preventDefault();
    /** @type {HTMLElement | null} */ (document.querySelector(".search") ?? document.querySelector(":is(.console, .revise) > .box textarea") ?? document.querySelector("textarea"))?.focus();
  }
});

addEventListener("beforeunload", (event) => void (holdsChanges() && event.preventDefault()));
// Another tab has signed out.
addEventListener("storage", redraw);

keepKey();
root.dataset.theme = localStorage.getItem("towline-theme") ?? THEMES[0];
// Ages move on with no news. This asks the host nothing.
setInterval(redraw, 20_000);
follow(() => settlingButtons(() => render(page(), /** @type {Element} */ (document.getElementById("app")))));
if (hasKey()) {
  keepAsking();
  keepSending();
} else {
  signOut();
}
redraw();
