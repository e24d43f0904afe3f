// Drives headless Chromium or Firefox for a test. Each line of stdin is a step, `[name, ...arguments]`, and is
// answered by a line `{value}` or `{error}`. A selector enters a frame at each ` | `.
/* global getComputedStyle */
const { createInterface } = require("node:readline");
const { chromium, firefox } = require("playwright-core");

const FLAGS = [
  "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/** Whatever Firefox fetches of its own accord goes to this machine. */
const PREFERENCES = { "network.dns.forceResolve": "127.0.0.1", "dom.ipc.processPrelaunch.enabled": false };

async function main() {
  const timeout = Number(process.env.LIMIT_MS);
  const browser = await (process.env.FIREFOX
    ? firefox.launch({ channel: "moz-firefox", executablePath: process.env.FIREFOX, firefoxUserPrefs: PREFERENCES, timeout })
    : chromium.launch({ executablePath: process.env.CHROMIUM, args: FLAGS, timeout }));
  const page = await browser.newPage();
  page.setDefaultTimeout(timeout);
  /** Any of these fails the step. @type {string[]} */
  const faults = [];
  // Firefox reports as an error each request that it has refused.
  page.on("pageerror", (error) => /^(Content-Security-Policy|Cross-Origin Request Blocked|The resource at)/.test(error.stack ?? "") || faults.push(`uncaught: ${error.stack}`));
  page.on("dialog", (dialog) => (["confirm", "beforeunload"].includes(dialog.type()) ? dialog.accept() : (faults.push(`dialog: ${dialog.message()}`), dialog.dismiss())));

  /** @param {string} selector */
  const all = (selector) => selector.split(" | ").reduce((outer, part, depth) => (depth ? outer.contentFrame() : outer).locator(part), page.locator(":root"));

  /** @type {Record<string, (...given: any[]) => Promise<unknown>>} */
  const steps = {
    open: async (url) => void (await page.goto(url)),
    sees: (selector, hasText) => all(selector).filter({ hasText }).first().waitFor(),
    /** Chromium refuses some things by ending the process of the frame that asked. */
    clickOrCrashes: (button, outcome) => all(button).click().then(() => all(outcome).waitFor()).catch((error) => /crashed/.test(error) || Promise.reject(error)),
    loses: (selector) => all(selector).first().waitFor({ state: "detached" }),
    count: (selector) => all(selector).count(),
    text: (selector) => all(selector).innerText(),
    click: (selector) => all(selector).click(),
    /** Clicks a button, and its place again once `leaving` has gone. */
    clickTwice: async (button, leaving) => {
      await all(button).click({ trial: true });
      const { x, y } = (await all(button).boundingBox()) ?? { x: NaN, y: NaN };
      await page.mouse.click(x + 5, y + 5);
      await all(leaving).waitFor({ state: "detached" });
      await page.mouse.click(x + 5, y + 5);
    },
    fill: (selector, text) => all(selector).fill(text),
    value: (selector) => all(selector).inputValue(),
    focus: (selector) => all(selector).focus(),
    type: (text) => page.keyboard.type(text),
    reload: async () => void (await page.reload()),
    style: (selector, name) => all(selector).evaluate((element, name) => getComputedStyle(element).getPropertyValue(name), name),
    press: (key) => page.keyboard.press(key),
    evaluate: (expression) => page.evaluate(expression),
    resize: (width, height) => page.setViewportSize({ width, height }),
    prefer: (colorScheme) => page.emulateMedia({ colorScheme }),
    /** Swaps text in the host's answers, for values that no command would take. */
    rewrite: (from, to) => page.evaluate(([from, to]) => {
      const { fetch } = globalThis;
      globalThis.fetch = (...given) => fetch(...given).then(async (reply) => new Response((await reply.text()).replaceAll(from, to), reply));
    }, [from, to]),
  };

  for await (const line of createInterface({ input: process.stdin })) {
    const [name, ...given] = JSON.parse(line);
    try {
      const value = await steps[name](...given);
      if (faults.length) throw new Error(faults.join("\n"));
      console.log(JSON.stringify({ value }));
    } catch (error) {
      const shown = await page.evaluate("document.body.innerText").catch(String);
      console.log(JSON.stringify({ error: `${error}\n${faults.join("\n")}\n${page.url()} shows:\n${shown}` }));
    }
  }
  await browser.close();
}

main();
