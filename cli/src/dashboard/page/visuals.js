// A page that an agent wrote, shown in its transcript. `frame.js` is the other side.

import { asRefusal, call } from "./api.js";
import { h, patch } from "./dom.js";
import { news } from "./store.js";

const [LOWEST, HIGHEST] = [48, 720];

/** @type {WeakMap<object, (message: any) => void>} */
const listeners = new WeakMap();
addEventListener("message", ({ source, data }) => source && listeners.get(source)?.(data));

/** @param {HTMLElement} place @param {string} title @param {string} html */
function show(place, title, html) {
  patch(place, [h("iframe", { sandbox: "allow-scripts", src: "/frame", title, referrerpolicy: "no-referrer" })]);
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
      return show(place, title ?? file, (await call("chat visual", { id, file })).html);
    } catch (thrown) {
      const { message, isOutage } = asRefusal(thrown);
      patch(place, [h("p.unavailable", null, h("strong", null, "Visual unavailable"), message.replace(/^the visual .* is unavailable: /, ""))]);
      if (!isOutage) return;
      await news();
    }
  }
}

/** It is read once it is scrolled to. @param {string} chat @param {Fleet.Visual} wanted @param {number} key */
export function visual(chat, wanted, key) {
  /** @param {HTMLElement} place */
  const mount = (place) => new IntersectionObserver((entries, observer) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    load(place, chat, wanted);
  }).observe(place);
  return h("figure.visual", { key },
    h("figcaption", null, h("strong", null, wanted.title ?? "Visual"), h("span.id", null, wanted.file)),
    h("div", { mount }),
  );
}
