// Calls on the gateway. Paths are relative, so that the page also works behind a path prefix.

import { leading } from "./words.js";

let key = "";

/** @param {string} value */
export function setKey(value) {
  key = value;
}

export class Problem extends Error {
  /** @param {{code: string, detail: string}} problem */
  constructor({ code, detail }) {
    super(detail);
    this.code = code;
  }
}

const unreachable = () => new Problem({ code: "unreachable", detail: "The server cannot be reached." });

function unauthorized() {
  const detail = key
    ? "This key was refused. Check it, and enter it again."
    : "This server needs a key. Enter it above.";
  return new Problem({ code: "unauthorized", detail });
}

/**
 * A browser reports every lost connection as a TypeError.
 * @template T
 * @param {Promise<T>} pending
 */
function connected(pending) {
  return pending.catch((error) => {
    throw error instanceof TypeError ? unreachable() : error;
  });
}

/** @param {string} path @param {RequestInit} request */
async function call(path, request = {}, accept = "*/*") {
  if (/[^ -~]/.test(key)) throw unauthorized(); // No header can hold it.
  const headers = { Accept: accept, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await connected(fetch(path, { ...request, headers }));
  if (response.ok) return response;
  if (response.status === 401) throw unauthorized();
  const detail = `The server cannot be reached: a proxy answered with status ${response.status}.`;
  throw new Problem({ code: "unreachable", detail, ...(await response.json().catch(() => ({}))) });
}

/** @param {string} path @param {Blob} scan @param {Options} options @param {AbortSignal} signal */
function post(path, scan, options, signal, accept = "*/*") {
  const given = Object.entries(options).flatMap(([name, value]) => (value === "" ? [] : [[name, String(value)]]));
  return call(`${path}?${new URLSearchParams(given)}`, { method: "POST", body: scan, signal }, accept);
}

/** @returns {Promise<{models: Model[], default: string | null}>} */
export async function models() {
  return connected((await call("models")).json());
}

/** @param {Blob} scan @param {Options} options @param {AbortSignal} signal @returns {Promise<Result>} */
export async function predict(scan, options, signal) {
  const result = await connected((await post("predict", scan, options, signal)).json());
  return { target: leading(result.prediction), attributions: [], ...result };
}

/** @param {Blob} scan @param {Options} options @param {AbortSignal} signal */
export async function preview(scan, options, signal) {
  return connected((await post("viewer/preview", scan, options, signal)).blob());
}

/** @param {Blob} scan @param {Options} options @param {AbortSignal} signal @param {string} mediaType */
export async function explainAs(scan, options, signal, mediaType) {
  return connected((await post("explain", scan, options, signal, mediaType)).blob());
}

/**
 * @param {Blob} scan @param {Options} options @param {AbortSignal} signal @param {(part: Part) => void} onPart
 * @returns {Promise<Result>}
 */
export async function explain(scan, options, signal, onPart = () => {}) {
  const { body } = await post("explain", scan, options, signal, "application/x-ndjson");
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let piece = await connected(reader.read()); !piece.done; piece = await connected(reader.read())) {
    const lines = piece.value.split("\n");
    lines[0] = pending + lines[0];
    pending = lines.pop() ?? "";
    for (const line of lines.map((text) => JSON.parse(text))) {
      signal.throwIfAborted();
      if (line.error) throw new Problem(line.error);
      if (line.model) return line;
      onPart(line);
    }
  }
  throw unreachable();
}

/** The files of a multipart/related body, each of which states its length. @param {Blob} body */
export async function parts(body) {
  const files = [];
  for (let at = 0; ; ) {
    const head = /^.*?Content-Length: (\d+)\r\n\r\n/s.exec(await body.slice(at, at + 300).text());
    if (!head) return files;
    const start = at + head[0].length;
    at = start + Number(head[1]);
    files.push(body.slice(start, at));
  }
}

/** @param {Encoded} array */
export function floats({ data }) {
  const text = atob(data);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Float32Array(bytes.buffer);
}
