// Calls on the gateway. Paths are relative, so that the page also works behind a path prefix.

import { currentKey, unauthorized } from "./key.js";
import { Problem } from "./problem.js";
import { leading } from "./words.js";

/** @typedef {import("./scan.js").Scan} Scan */

const ARRAYS = { uint8: Uint8Array, int16: Int16Array, uint16: Uint16Array, float32: Float32Array };
const BODY_LIMIT = "Ask its operator to raise its limit on the size of a request.";

const unreachable = () => new Problem({ code: "unreachable", detail: "The server cannot be reached." });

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

/** For an error that is not in whyserve's own format. @param {number} status */
function fromProxy(status) {
  if (status === 413) {
    return { code: "too_large", detail: `The scan is too large for a proxy in front of the server. ${BODY_LIMIT}` };
  }
  const cause = status < 500 ? "A proxy refused the request" : "The server cannot be reached: a proxy answered";
  return { code: "unreachable", detail: `${cause} with status ${status}.` };
}

/** @param {string} path @param {RequestInit} request */
async function call(path, request = {}, accept = "*/*") {
  const key = currentKey();
  if (/[^ -~]/.test(key)) throw unauthorized(); // No header can hold it.
  const headers = { Accept: accept, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...request, headers });
  if (response.ok) return response;
  if (response.status === 401) throw unauthorized();
  const problem = await response.json().catch(() => null);
  throw new Problem(problem?.code && problem.detail ? problem : fromProxy(response.status));
}

/** @param {string} path @param {Scan} scan @param {Options} options @param {AbortSignal | null} signal */
async function post(path, scan, options, signal, accept = "*/*") {
  const given = Object.entries(options).flatMap(([name, value]) => (value === "" ? [] : [[name, String(value)]]));
  const body = await scan.body();
  try {
    return await call(`${path}?${new URLSearchParams(given)}`, { method: "POST", body, signal }, accept);
  } catch (error) {
    if (error instanceof Problem) error.message = await scan.named(error.message);
    if (!(error instanceof TypeError)) throw error;
    await scan.check();
    // A proxy may hang up on a large upload before the browser has read its 413.
    if (!(await fetch("livez", { signal }).catch(() => null))?.ok) throw unreachable();
    const detail = `The server is up, but the request was cut off. If that happens again, the scan may be too large for a proxy in front of it. ${BODY_LIMIT}`;
    throw new Problem({ code: "unreachable", detail });
  }
}

/** @returns {Promise<{models: Model[], default: string | null}>} */
export async function models() {
  return connected((await connected(call("models"))).json());
}

/** @param {Scan} scan @param {Options} options @param {AbortSignal} signal @returns {Promise<Result>} */
export async function predict(scan, options, signal) {
  const result = await connected((await post("predict", scan, options, signal)).json());
  return { target: leading(result.prediction), attributions: [], ...result };
}

/** The other models that the scan suits. @param {Scan} scan @param {Options} options @param {AbortSignal} signal @returns {Promise<string[]>} */
export async function suggestions(scan, options, signal) {
  return connected((await post("viewer/suggestions", scan, options, signal)).json());
}

/** @param {Scan} scan @param {Options} options @param {AbortSignal} signal @returns {Promise<Preview>} */
export async function preview(scan, options, signal) {
  const [head, ...rest] = await parts(await connected((await post("viewer/preview", scan, options, signal)).blob()));
  /** @param {Blob} part */
  const inflated = (part) => new Response(part.stream().pipeThrough(new DecompressionStream("deflate")));
  /** @type {Preview} */
  const found = await inflated(head).json();
  for (const [at, picture] of found.frames.flat().entries()) {
    picture.values = new ARRAYS[picture.type](await inflated(rest[at]).arrayBuffer());
    signal.throwIfAborted();
  }
  return found;
}

/** @param {Scan} scan @param {Options} options @param {string} mediaType */
export async function explainAs(scan, options, mediaType) {
  return connected((await post("explain", scan, options, null, mediaType)).blob());
}

/**
 * @param {Scan} scan @param {Options} options @param {AbortSignal} signal @param {(part: Part) => void} onPart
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
