// The frame between the dashboard and a visual. A frame may always ask to go to another address, and
// only the policy of the frame around it can refuse: so this one exists, and allows none.
// It is served inside a script element, and must never spell that element's end tag.

/** Runs in the visual, before its own scripts. */
function prelude() {
  for (const name of ["RTCPeerConnection", "webkitRTCPeerConnection"]) Reflect.deleteProperty(window, name);
  const root = document.documentElement;
  const measure = () => parent.postMessage(Math.ceil(root.scrollHeight > innerHeight ? root.scrollHeight : root.getBoundingClientRect().height), "*");
  new ResizeObserver(measure).observe(root);
  addEventListener("load", measure);
}

const frame = document.createElement("iframe");
frame.setAttribute("sandbox", "allow-scripts");
frame.title = "Visual";
frame.style.cssText = "position: fixed; inset: 0; width: 100%; height: 100%; border: 0";
document.documentElement.style.colorScheme = "light dark";

addEventListener("message", ({ source, data }) => {
  if (source === parent && typeof data === "string" && !frame.isConnected) {
    const script = "script";
    frame.srcdoc = `<!doctype html><style>html { font: 14px/1.5 system-ui, sans-serif }</style><${script}>(${prelude})()</${script}>${data}`;
    document.body.append(frame);
  } else if (source === frame.contentWindow && typeof data === "number") {
    parent.postMessage(data, "*");
  }
});
parent.postMessage("ready", "*");

export {};
