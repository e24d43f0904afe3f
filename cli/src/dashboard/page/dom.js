// Views describe the page, and Preact changes only what differs. A string is always text, and the one way to markup
// is `markdown`.

import { h as element } from "./vendor/preact.js";

export { render } from "./vendor/preact.js";

/** @typedef {import("./vendor/preact.js").ComponentChildren} Child */
/** @typedef {import("./vendor/preact.js").VNode<any>} View */

const policy = window.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html });
/** @type {WeakMap<Element, string>} */
const filled = new WeakMap();

/**
 * @param {string} selector a tag and its classes, such as `p.note`
 * @param {Record<string, any> | null} [props] one that is false or null is left out
 * @param {Child[]} children
 * @returns {View}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  /** @type {Record<string, unknown>} */
  const all = { ...props, class: [...classes, props?.class].filter(Boolean).join(" ") || null };
  return element(tag, Object.fromEntries(Object.entries(all).filter(([, value]) => value !== false && value !== null)), ...children);
}

/** @param {string} html as the server rendered it @param {string | number} key */
export function markdown(html, key) {
  /** @param {HTMLElement | null} place */
  const ref = (place) => {
    if (!place || filled.get(place) === html) return;
    filled.set(place, html);
    place.innerHTML = policy?.createHTML(html) ?? html;
    for (const link of place.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer", title: link.href });
  };
  return h("div.markdown", { key: `markdown ${key}`, ref });
}
