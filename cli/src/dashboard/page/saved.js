// What a person has typed or sent. It outlasts the view that it was typed in, and a reload of the tab.

/** @type {Map<string, any>} */
const values = new Map(Object.entries(sessionStorage).map(([name, text]) => [name, JSON.parse(text)]));

/** @template T @param {string} name @param {T} none @returns {T} */
export const saved = (name, none) => values.get(name) ?? none;

/** @param {string} start */
export const savedNames = (start) => [...values.keys()].filter((name) => name.startsWith(start));

/** An empty value is forgotten. @param {string} name @param {string | unknown[]} value */
export function save(name, value) {
  values.delete(name);
  sessionStorage.removeItem(name);
  if (!value.length) return;
  values.set(name, value);
  try {
    sessionStorage.setItem(name, JSON.stringify(value));
  } catch {
    // The browser has no room, so this lasts only until a reload.
  }
}

export const forgetAll = () => savedNames("").forEach((name) => save(name, ""));
