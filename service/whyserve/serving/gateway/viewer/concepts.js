// The concepts as a list that adds up to the score.

import { actionButton, byId, html, paintImage, styled } from "./dom.js";
import { fieldOf, itemOf } from "./fields.js";
import { badge, COLOURS, outlined } from "./outlines.js";
import { conceptName, signed } from "./words.js";

/** @param {Concept} concept */
function examples({ examples: patches }) {
  if (!patches?.shape[0]) return [];
  const canvases = Array.from({ length: patches.shape[0] }, (_, at) => {
    const patch = itemOf(fieldOf(patches), at);
    const channels = patch.shape[0] === 3 ? [0, 1, 2] : [0];
    return paintImage(
      html("canvas", {}),
      channels.map((channel) => itemOf(patch, channel)),
    );
  });
  return [html("div", { class: "examples", role: "img", "aria-label": "Other scans that show it" }, ...canvases)];
}

/** @param {Result} result */
function question({ target, prediction: { values, findings, label } }) {
  if (values) return `What raises ${target}?`;
  return `${(findings ?? [label]).includes(target) ? "Why" : "Why not"} ${target}?`;
}

/** @param {Result} result @param {((concept: Concept) => void) | null} goTo brings a concept of a volume into view */
export function showConcepts(result, goTo) {
  const { concepts, target, prediction } = result;
  byId("reasons-title").textContent = question(result);
  byId("concepts").replaceChildren();
  byId("outlines-label").hidden = !concepts;
  byId("concepts-note").textContent =
    "This model has no concepts, so only the maps say why. “whyserve concepts” fits some.";
  if (!concepts) return;
  const rest = concepts.others + concepts.remainder;
  const values = [...concepts.items.map((each) => each.contribution), rest, concepts.base_value];
  const total = values.reduce((sum, value) => sum + value);
  const [least, most] = [Math.min(0, total, ...values), Math.max(0, total, ...values)];
  /** @param {Node | string} name @param {number} value */
  const row = (name, value, number = -1) => {
    const [left, width] = [Math.min(0, value) - least, Math.abs(value)].map(
      (each) => `${(100 * each) / (most - least)}%`,
    );
    const bar = html(
      "span",
      { class: "bar" },
      styled(html("span", {}), { left, width, background: COLOURS[number] ?? "#a3a9b7" }),
    );
    const figure = html("span", { class: "figure" }, signed(value));
    return html("li", {}, number < 0 ? html("span", {}) : badge(number), html("span", {}, name), figure, bar);
  };
  const count = outlined(concepts).length;
  const rows = concepts.items.map((item, at) => {
    if (at >= count) return row(`${conceptName(item)} (faint)`, item.contribution);
    if (!goTo) return row(conceptName(item), item.contribution, at);
    const button = actionButton(() => goTo(item), conceptName(item));
    return row(button, item.contribution, at);
  });
  for (const [at, item] of concepts.items.entries()) rows[at].append(...examples(item));
  const sum = row(`The ${prediction.values ? "value" : "score"} of ${target}`, total);
  sum.className = "total";
  byId("concepts").append(
    ...rows,
    row("Everything else in the scan", rest),
    row("With nothing in the scan", concepts.base_value),
    sum,
  );
  byId("concepts-note").textContent = [
    "A concept is a pattern that the model has learnt.",
    prediction.values
      ? "Its part is in the value's units."
      : "A positive part speaks for the class, and a negative one against it.",
    goTo ? "Choose one to move the planes to it." : "",
    concepts.items.some((each) => each.examples) ? "The patches are other scans that show it." : "",
    concepts.items.some((each) => each.model_labelled) ? "The names are model-labelled: no clinician chose them." : "",
    concepts.items.some((each) => each.name === null)
      ? "The command whyserve name-concepts gives a concept a name."
      : "",
  ].join(" ");
}
