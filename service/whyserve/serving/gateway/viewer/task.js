// One task runs at a time. Starting another cancels it, here and on the server.

import { byId } from "./dom.js";
import { askForKey } from "./key.js";
import { Problem } from "./problem.js";
import { describeStep } from "./words.js";

const PASSING = [
  "unreachable",
  "busy",
  "unavailable",
  "version_unavailable",
  "timed_out",
  "internal_error",
  "unknown_model",
  "model_gone",
];

let current = new AbortController();

/** @param {(signal: AbortSignal) => Promise<void>} task @param {() => void} again what a retry does */
export async function run(task, again = () => void run(task)) {
  current.abort();
  const own = new AbortController();
  current = own;
  byId("error").hidden = byId("resume").hidden = true;
  byId("status").textContent = "Sending…";
  byId("progress").removeAttribute("value");
  byId("progress").hidden = byId("cancel").hidden = false;
  byId("retry").onclick = byId("resume").onclick = again;
  const failure = await task(own.signal).catch((error) => error);
  if (own !== current) return;
  const wasCancelled = own.signal.aborted;
  own.abort();
  byId("status").textContent = wasCancelled ? "Cancelled." : "";
  byId("progress").hidden = byId("cancel").hidden = true;
  byId("resume").hidden = !wasCancelled;
  if (wasCancelled) byId("resume").focus();
  else if (failure) showError(failure, again);
}

/** The server counts frames from 0, and the page from 1. Nor does the page have frame=all. @param {string} message */
function inPageTerms(message) {
  const counted = message.replace(/has frames 0 to (\d+)/, (_, last) => `has frames 1 to ${Number(last) + 1}`);
  return counted
    .replace("has only frame 0", "has only one frame")
    .replace("set the option 'frame' to all", "give them names that differ only in a number");
}

/** @param {Error} error @param {() => void} again */
function showError(error, again) {
  const code = error instanceof Problem ? error.code : "";
  byId("error-text").textContent = code ? inPageTerms(error.message) : `The page failed: ${error.message}`;
  byId("error").hidden = false;
  byId("retry").hidden = !PASSING.includes(code);
  byId("error").scrollIntoView({ block: "nearest" });
  if (code === "unauthorized") askForKey("task", again);
}

/** @param {Step} step */
export function showProgress(step) {
  Object.assign(byId("progress"), { max: step.total, value: step.done });
  const text = describeStep(step);
  if (byId("status").textContent !== text) byId("status").textContent = text; // A screen reader would repeat it.
}

byId("cancel").addEventListener("click", () => current.abort());
