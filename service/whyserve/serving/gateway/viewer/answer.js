// The answer, how far to trust it, and each class's probability.

import { byId, html, refill, styled } from "./dom.js";
import { leading, percent } from "./words.js";

const MOST_CLASSES = 10;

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

/** @param {Result} result @param {number} frame */
function coverage({ frame_count: count, frames, prediction, verdict }, frame) {
  if (!count) return "";
  if (!frames) return `This is for frame ${frame + 1} of ${count} alone.`;
  if (verdict.status === "unreliable") return `This is for all ${count} frames.`;
  const label = leading(prediction);
  const agreeing = frames.filter((each) => (each.findings ?? [each.label]).includes(label)).length;
  return `This is for all ${count} frames. ${label} shows on ${agreeing} of them.`;
}

/** @param {Result} result @param {string[]} labels @param {number} frame @param {(label: string) => void} onChoice */
export function showAnswer(result, labels, frame, onChoice) {
  const { probabilities, thresholds, findings } = result.prediction;
  const { status, headline, detail } = result.verdict;
  byId("verdict").className = status;
  byId("label").textContent = headline;
  byId("sureness").textContent = detail;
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
