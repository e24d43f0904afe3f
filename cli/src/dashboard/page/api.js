// Requests to the host or relay that serves this page.

const KEY = "towline-key";

export class Refusal extends Error {
  /** @param {{code: string, message: string, data?: {nextSteps: string[], answer?: string, resolution?: string}}} error */
  constructor({ code, message, data }) {
    super(message);
    this.code = code;
    this.nextSteps = data?.nextSteps ?? [];
    /** What somebody else answered first. */
    this.answer = data?.answer ?? data?.resolution;
    /** Something is out of reach, so the same request may work later. */
    this.isOutage = ["unreachable", "link_down", "runtime_unavailable", "operation_unknown"].includes(code);
  }
}

/** @param {unknown} thrown */
export const asRefusal = (thrown) =>
  thrown instanceof Refusal ? thrown : new Refusal({ code: "unreachable", message: "Towline does not answer" });

/** A link leaves its key in the address, where it must not stay. */
export function keepKey() {
  const [, key] = location.hash.match(/^#key=(\w+)$/) ?? [];
  if (!key) return;
  localStorage.setItem(KEY, key);
  history.replaceState(null, "", "/");
}

export const hasKey = () => localStorage.getItem(KEY) !== null;
export const forgetKey = () => localStorage.removeItem(KEY);

/** @param {string} path @param {object} [body] @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function post(path, body = {}, signal) {
  const headers = { "content-type": "application/json", "x-towline-key": localStorage.getItem(KEY) ?? "" };
  const response = await fetch(`/api/${path}`, { method: "POST", headers, body: JSON.stringify(body), signal });
  if (response.status === 413) throw new Refusal({ code: "invalid_argument", message: "the text is over the limit of 1 MiB" });
  const { ok, result, error } = await response.json();
  if (!ok) throw new Refusal(response.status === 401 ? { ...error, code: "signed_out" } : error);
  return result;
}

/**
 * `key` makes a repeated change count once, and `folder` is where on the server's machine the call is made.
 * @param {string} verb @param {object} given @param {{key?: string, folder?: string | null, signal?: AbortSignal}} [options]
 */
export const call = (verb, given, { key, folder, signal } = {}) => post("call", { verb, arguments: given, key, folder }, signal);

/** @param {string} text */
export const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

/** @param {Uint8Array} bytes */
export const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
