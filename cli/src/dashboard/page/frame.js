// The frame between the dashboard and a visual. A frame may always ask to go to another address, and
// only the policy of the frame around it can refuse: so this one exists, and allows none.
// It is served inside a script element, and must never spell that element's end tag.

/** Runs in the visual, before its own scripts. */
function prelude() {
  for (const name of ["RTCPeerConnection", "webkitRTCPeerConnection"]) Reflect.deleteProperty(window, name);
  const root = document.documentElement;
  const { innerHeight: first } = window;
  let [last, isSizedByFrame] = [{ content: 0, frame: first }, false];
  const measure = () => {
    // Its own box lacks what is positioned.
    const range = document.createRange();
    range.selectNodeContents(document.body ?? root);
    const drawn = Math.max(root.getBoundingClientRect().height, range.getBoundingClientRect().bottom + scrollY);
    const content = Math.ceil(root.scrollHeight > innerHeight ? root.scrollHeight : drawn);
    // A page that uses `100vh` would follow its frame, which would follow the page.
    if (isSizedByFrame || !innerHeight) return;
    isSizedByFrame = Boolean(last.frame) && innerHeight !== last.frame && Math.abs(content - last.content) > 1;
    parent.postMessage(isSizedByFrame ? Math.max(first, last.frame, last.content) : content, "*");
    last = { content, frame: innerHeight };
  };
  addEventListener("load", () => {
    new ResizeObserver(measure).observe(root);
    addEventListener("resize", measure);
  });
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
