// The choice among a model's sequences, each with what it adds to the answer.

import { byId, choiceButton, html, refill } from "./dom.js";
import { showSequence } from "./panes.js";
import { signed } from "./words.js";

/** @type {string | null} the reader's choice; until there is one, the sequence that matters most is shown */
let chosen = null;

export function forgetSequence() {
  chosen = null;
}

/** @param {string[]} names in the model's order @param {Result} result */
export function showSequences(names, result) {
  const parts = result.sequences?.contributions;
  const sizes = names.map((name) => Math.abs(parts?.[name] ?? 0));
  const shown = Math.max(0, chosen === null ? sizes.indexOf(Math.max(...sizes)) : names.indexOf(chosen));
  const buttons = names.map((name, at) => {
    const choose = () => {
      chosen = name;
      showSequences(names, result);
    };
    return choiceButton(name, at === shown, choose, parts ? `${name} ${signed(parts[name])}` : name);
  });
  const note = html(
    "span",
    { class: "faint" },
    parts ? `What each adds to ${result.target}. The map is of all together.` : "",
  );
  byId("sequences").hidden = names.length < 2;
  refill(byId("sequences"), [...buttons, note]);
  showSequence(shown);
}
