// The answer, how far to trust it, and each class's probability.

import { byId, html, refill, styled } from "./dom.js";
import { percent } from "./words.js";

const MOST_CLASSES = 10;
const SURE = 0.6; // for a model that gives no warning of its own

/** The likeliest classes, and always `kept`, in the model's own order. @param {ArrayLike<number>} chances */
export function likeliest(chances, kept = -1, most = MOST_CLASSES) {
  const ranked = Array.from(chances, (_, at) => at);
  ranked.sort((a, b) => Number(b === kept) - Number(a === kept) || chances[b] - chances[a]);
  return ranked.slice(0, most).sort((a, b) => a - b);
}

/** @param {string} label @param {number} chance @param {number} [threshold] */
export function chanceCells(label, chance, threshold) {
  const bar = html("span", { class: "bar" }, styled(html("span", { class: "level" }), { width: `${100 * chance}%` }));
  const cells = [html("span", {}, label), bar, html("span", { class: "figure" }, percent(chance))];
  if (threshold === undefined) return cells;
  bar.append(styled(html("span", { class: "threshold" }), { left: `${100 * threshold}%` }));
  const side = chance >= threshold ? "Found: it reaches" : "Not found: it is below";
  return [...cells, html("span", { class: "faint" }, `${side} its threshold of ${percent(threshold)}`)];
}

/** @param {Result} result @returns {[string, string, string]} its kind, its headline and a sentence */
function verdict({
  prediction: { label, probabilities, findings, prediction_set: possible },
  warnings,
  frame_count: count,
  frames,
}) {
  const has = (/** @type {string} */ code) => warnings.some((each) => each.code === code);
  const named =
    (findings ?? [label]).map((each) => `${each} (${percent(probabilities[each])})`).join(", ") || "no finding";
  if (has("out_of_distribution") || has("blank_image")) {
    return [
      "unreliable",
      "No reliable answer",
      `The model has not learnt from scans like this. Its guess is ${named}.`,
    ];
  }
  if (findings)
    return ["sure", findings.length ? named : "No finding reaches its threshold", "Each finding is judged by itself."];
  if (has("uncertain") || probabilities[label] < SURE) {
    return [
      "unsure",
      `Unsure: ${possible?.length ? possible.slice(0, 3).join(" or ") : `perhaps ${label}`}`,
      `The likeliest is ${named}.`,
    ];
  }
  const giver = count && frames ? "On the frames that decide it, the model" : "The model";
  return ["sure", label, `${giver} gives this a probability of ${percent(probabilities[label])}.`];
}

/** @param {Result} result @param {number} frame */
function coverage({ frame_count: count, frames, prediction: { label } }, frame) {
  if (!count) return "";
  if (!frames) return `This is for frame ${frame + 1} of ${count} alone.`;
  const agreeing = frames.filter((each) => (each.findings ?? [each.label]).includes(label)).length;
  return `This is for all ${count} frames. ${label} shows on ${agreeing} of them.`;
}

/** @param {Result} result @param {string[]} labels @param {number} frame @param {(label: string) => void} onChoice */
export function showAnswer(result, labels, frame, onChoice) {
  const { probabilities, thresholds, findings } = result.prediction;
  const [kind, headline, sentence] = verdict(result);
  byId("verdict").className = kind;
  byId("label").textContent = headline;
  byId("sureness").textContent = sentence;
  byId("coverage").textContent = coverage(result, frame);
  // Each map says for itself whether it is blank, and whether it beats a random one.
  const warnings = result.warnings.filter((each) => !["no_better_than_random", "constant_map"].includes(each.code));
  byId("warnings").replaceChildren(...warnings.map((warning) => html("li", {}, warning.message)));
  byId("version").textContent = `Model ${result.model.name}, version ${result.model.version}`;
  const chances = labels.map((label) => probabilities[label]);
  const rows = likeliest(chances, labels.indexOf(result.target), thresholds && labels.length).map((at) => {
    const label = labels[at];
    const attributes = { type: "button", class: "chance", "data-name": label, "aria-pressed": label === result.target };
    const row = html("button", attributes, ...chanceCells(label, chances[at], thresholds?.[label]));
    row.classList.toggle("absent", findings ? !findings.includes(label) : false);
    row.addEventListener("click", () => onChoice(label));
    return row;
  });
  refill(byId("probabilities"), rows);
}
