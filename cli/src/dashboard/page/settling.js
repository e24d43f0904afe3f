// A button that has just appeared or moved takes no click, which was meant for what was there before.

const SETTLING_MS = 1000;
/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

const places = () => new Map([...document.querySelectorAll(".need button, .controls button")].map((button) => {
  const { x, y } = button.getBoundingClientRect();
  return [/** @type {HTMLButtonElement} */ (button), `${Math.round(x)} ${Math.round(y)}`];
}));

/** @param {() => void} draw */
export function settlingButtons(draw) {
  const before = places();
  draw();
  for (const [button, place] of places()) {
    // Whoever is on it by keyboard means this one wherever it is, and would lose their place.
    if (before.get(button) === place || button.matches(":focus-visible")) continue;
    button.disabled = true;
    clearTimeout(timers.get(button));
    timers.set(button, window.setTimeout(() => (button.disabled = false), SETTLING_MS));
  }
}
