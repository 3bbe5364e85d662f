// The server's key, which is kept in memory only, and the form that asks for it.

import { byId, input, on } from "./dom.js";
import { Problem } from "./problem.js";

let key = "";
/** @type {Map<unknown, () => void>} what was refused, and is tried again with the next key */
const waiting = new Map();

export const currentKey = () => key;

export function unauthorized() {
  const detail = key
    ? "This key was refused. Check it, and enter it again."
    : "This server needs a key. Enter it above.";
  return new Problem({ code: "unauthorized", detail });
}

/** @param {unknown} owner has one retry waiting at most @param {() => void} retry */
export function askForKey(owner, retry) {
  waiting.set(owner, retry);
  byId("key-form").hidden = false;
  input("key").focus();
}

on(byId("key-form"), "submit", () => {
  key = input("key").value.trim();
  byId("key-form").hidden = true;
  const retries = [...waiting.values()];
  waiting.clear();
  for (const retry of retries) retry();
});
