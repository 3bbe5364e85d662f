// The offer of another served model, for a scan that is unlike the chosen model's data.

import * as api from "./api.js";
import { actionButton, byId } from "./dom.js";

let current = new AbortController();

export function withdrawSuggestions() {
  current.abort();
  byId("suggestions").hidden = true;
}

/**
 * It runs beside the explanation. If it fails there is no offer, and the explanation reports what is wrong.
 * @param {import("./scan.js").Scan} scan @param {Options} options @param {(model: string) => void} onChoice
 */
export async function suggest(scan, options, onChoice) {
  withdrawSuggestions();
  current = new AbortController();
  const { signal } = current;
  const names = await api.suggestions(scan, options, signal).catch(() => []);
  if (signal.aborted || !names.length) return;
  const buttons = names.map((name) => actionButton(() => onChoice(name), `Ask ${name}`));
  const others = names.length > 1 ? "other models have" : "another model has";
  byId("suggestions").replaceChildren(`This scan is like those that ${others} learnt from.`, ...buttons);
  byId("suggestions").hidden = false;
}
