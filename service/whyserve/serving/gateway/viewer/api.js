// Calls on the gateway. Paths are relative, so that the page also works behind a path prefix.

let key = "";

export function setKey(value) {
  key = value;
}

export class Problem extends Error {
  constructor({ code, detail }) {
    super(detail);
    this.code = code;
  }
}

async function call(path, { accept = "*/*", ...request } = {}) {
  const headers = { Accept: accept, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...request, headers });
  if (response.ok) return response;
  const fallback = { detail: `The server answered with status ${response.status}.` };
  throw new Problem({ ...fallback, ...(await response.json().catch(() => ({}))) });
}

function post(path, scan, options, signal, accept) {
  const given = Object.entries(options).filter(([, value]) => value !== "");
  return call(`${path}?${new URLSearchParams(given)}`, { method: "POST", body: scan, signal, accept });
}

export async function models() {
  return (await call("models")).json();
}

export async function predict(scan, options, signal) {
  return (await post("predict", scan, options, signal)).json();
}

export async function preview(scan, options, signal) {
  return createImageBitmap(await (await post("viewer/preview", scan, options, signal)).blob());
}

export async function explain(scan, options, signal, onProgress = () => {}) {
  const response = await post("explain", scan, options, signal, "application/x-ndjson");
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = piece.value.split("\n");
    lines[0] = pending + lines[0];
    pending = lines.pop();
    for (const line of lines.map((text) => JSON.parse(text))) {
      if (line.error) throw new Problem(line.error);
      if (!line.progress) return line;
      onProgress(line.progress);
    }
  }
  throw new Problem({ detail: "The server broke off its answer. Try again." });
}

export function floats({ data }) {
  const text = atob(data);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Float32Array(bytes.buffer);
}
