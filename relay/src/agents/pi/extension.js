// Pi's side of `towline relay hook`, in the words of Claude's hooks. `hook` is that command.
import { spawn, spawnSync } from "node:child_process";

/**
 * @typedef {{role: string, content: string | {text?: string}[], stopReason?: string, errorMessage?: string, usage?: object}} Message
 * @typedef {{sessionManager: {getSessionId(): string}}} Context
 * @typedef {object} Pi
 * @property {(name: string, handler: (event: {message: Message}, context: Context) => void) => void} on
 * @property {(text: string, options: {deliverAs: string}) => void} sendUserMessage
 */

/* global hook */
const [program, ...args] = hook;
/** @param {Message} message */
const text = ({ content }) => (typeof content === "string" ? content : content.map((part) => part.text ?? "").join(""));

/** @param {Pi} pi */
export default function (pi) {
  /** @type {import("node:child_process").ChildProcess | undefined} */
  let waiter;
  /** @type {Message | undefined} */
  let answer;

  /** @type {(name: string, fields: object) => {stdout: Buffer | null}} */
  const tell = (hook_event_name, fields) =>
    spawnSync(program, args, { input: JSON.stringify({ hook_event_name, ...fields }), timeout: 10_000 });

  function wait() {
    let mail = "";
    waiter = spawn(program, [...args, "--wait"], { stdio: ["ignore", "ignore", "pipe"] });
    waiter.stderr?.setEncoding("utf8").on("data", (more) => (mail += more));
    waiter.on("error", () => {});
    waiter.on("close", (status) => {
      if (status !== 2) return;
      pi.sendUserMessage(mail, { deliverAs: "followUp" });
      wait();
    });
  }

  pi.on("session_start", wait);
  pi.on("session_shutdown", () => void waiter?.removeAllListeners("close").kill());
  pi.on("message_end", ({ message }, context) => {
    if (message.role === "user") {
      tell("UserPromptSubmit", { prompt: text(message), session_id: context.sessionManager.getSessionId() });
    } else if (message.role === "assistant") {
      answer = message;
      tell("PiAnswer", { usage: message.usage });
    } else if (message.role === "toolResult") {
      const printed = String(tell("PiToolResult", { tool_response: text(message) }).stdout ?? "");
      if (printed) pi.sendUserMessage(JSON.parse(printed).hookSpecificOutput.additionalContext, { deliverAs: "steer" });
    }
  });
  pi.on("agent_settled", () => {
    if (answer?.stopReason === "error") tell("StopFailure", { error: answer.errorMessage });
    else tell("Stop", { last_assistant_message: answer && text(answer) });
    answer = undefined;
  });
}
