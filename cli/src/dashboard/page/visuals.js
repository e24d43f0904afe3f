// A page that an agent wrote, shown in its transcript. `frame.js` is the other side.

import { asRefusal, call } from "./api.js";
import { h, render } from "./dom.js";
import { news } from "./store.js";

const [LOWEST, HIGHEST] = [48, 720];

/** @type {WeakMap<object, (message: any) => void>} */
const listeners = new WeakMap();
addEventListener("message", ({ source, data }) => source && listeners.get(source)?.(data));

/** Whether this browser obeys the header that keeps a visual off the network. In doubt, it does not. */
async function blocksConnections() {
  const probe = Object.assign(document.createElement("iframe"), { src: "/probe", hidden: true });
  /** @param {Window | null} from */
  const reaches = (from) => from?.fetch("/assets/icon.svg").then(() => true, () => false);
  await new Promise((onload) => document.body.append(Object.assign(probe, { onload })));
  try {
    return (await reaches(probe.contentWindow)) === false && (await reaches(window));
  } catch {
    return false;
  } finally {
    probe.remove();
  }
}

/** @param {HTMLElement} place */
const consent = (place) => new Promise((onclick) => render(h("p.unavailable", null,
  h("strong", null, "This browser cannot keep a visual off the network"), "It could send out whatever its agent put into it. ",
  h("button", { onclick }, "Show it")), place));

/** @param {HTMLElement} place @param {string} title @param {string} html */
function show(place, title, html) {
  render(h("iframe", { sandbox: "allow-scripts", src: "/frame", title, referrerpolicy: "no-referrer" }), place);
  const frame = /** @type {HTMLIFrameElement} */ (place.firstChild);
  if (!frame.contentWindow) return;
  listeners.set(frame.contentWindow, (message) => {
    if (message === "ready") frame.contentWindow?.postMessage(html, "*");
    else if (Number.isFinite(message)) frame.style.height = `${Math.min(HIGHEST, Math.max(LOWEST, message))}px`;
  });
}

/** @param {HTMLElement} place @param {string} id @param {Fleet.Visual} visual */
async function load(place, id, { file, title }) {
  while (place.isConnected) {
    try {
      const { html } = await call("chat visual", { id, file });
      if (!(await blocksConnections())) await consent(place);
      return show(place, title ?? file, html);
    } catch (thrown) {
      const { message, isOutage } = asRefusal(thrown);
      render(h("p.unavailable", null, h("strong", null, "Visual unavailable"), message.replace(/^the visual .* is unavailable: /, "")), place);
      if (!isOutage) return;
      await news();
    }
  }
}

/** It is read once it is scrolled to. @param {string} chat @param {Fleet.Visual} wanted @param {number} key */
export function visual(chat, wanted, key) {
  /** @param {HTMLElement | null} place */
  const ref = (place) => void (place && new IntersectionObserver((entries, observer) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    load(place, chat, wanted);
  }).observe(place));
  return h("figure.visual", { key },
    h("figcaption", null, h("strong", null, wanted.title ?? "Visual"), h("span.id", null, wanted.file)),
    h("div", { ref }),
  );
}
