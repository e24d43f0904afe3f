// Whether the host can be heard, and whether this browser is signed in.

import { asRefusal, forgetKey, hasKey, post, Refusal } from "./api.js";
import { forgetAll } from "./saved.js";
import { link, pause, redraw, untilShown } from "./store.js";

const [EVERY_MS, PATIENCE_MS] = [2000, 5000];

/** Who is signed in, and the relay that serves the page. @type {Fleet.Session | undefined} */
export let session;
/** @type {Refusal | undefined} */
let silence;

export const outage = () => link.error ?? silence;
export const isSignedOut = () => !hasKey() || [link.error, silence].some((error) => error?.code === "signed_out");

/** A wait for news cannot tell a quiet fleet from a host that is frozen, so this asks all the while. */
export async function keepAsking() {
  while (!isSignedOut()) {
    const before = JSON.stringify([session, silence?.message]);
    try {
      const { relay } = (session = /** @type {Fleet.Session} */ (await post("session", {}, AbortSignal.timeout(PATIENCE_MS))));
      silence = relay?.hostPid ? undefined : new Refusal({ code: "link_down", message: relay?.outage ?? "the host does not answer" });
    } catch (thrown) {
      silence = asRefusal(thrown);
    }
    if (JSON.stringify([session, silence?.message]) !== before) redraw();
    await pause(EVERY_MS);
    await untilShown();
  }
  redraw();
}

/** Without its key the browser can do nothing, so it is signed out at once. The server is told when it answers. */
export async function signOut() {
  forgetKey();
  forgetAll();
  redraw();
  // A new link may be followed meanwhile, in another tab.
  while (!hasKey() && (await post("sign-out").then(() => false, (thrown) => asRefusal(thrown).isOutage))) await pause(EVERY_MS);
}
