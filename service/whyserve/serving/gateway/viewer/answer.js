// The answer, how far to trust it, and each class's probability or each value's interval.

import { byId, choiceButton, html, refill, styled } from "./dom.js";
import { leading, number, percent, scoresOf } from "./words.js";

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

/** @param {string} label @param {number} value @param {number[]} [interval] */
export function valueCells(label, value, interval) {
  const cells = [html("span", {}, label), html("span", { class: "figure value" }, number(value))];
  return interval
    ? [...cells, html("span", { class: "faint" }, `90% interval: ${interval.map(number).join(" to ")}`)]
    : cells;
}

/** @param {Result} answer @param {string} target @param {number} frame the one that has the maps */
function coverage({ frame_count: count, frames, frame: key, prediction, verdict }, target, frame) {
  if (!count) return "";
  if (!frames) return `This is for frame ${frame + 1} of ${count} alone.`;
  const label = leading(prediction);
  const agreeing = frames.filter((each) => (each.findings ?? [each.label]).includes(label)).length;
  return [
    `This is for all ${count} frames.`,
    verdict.status === "unreliable" || prediction.values ? "" : `${label} shows on ${agreeing} of them.`,
    frame === key ? "" : `The maps are of frame ${frame + 1}, where ${target} is likeliest.`,
  ]
    .join(" ")
    .trim();
}

/**
 * @param {Result} answer @param {string[]} labels @param {string} target the label that is explained
 * @param {number} frame @param {(label: string) => void} onChoice gets "" for the answer's own label
 */
export function showAnswer(answer, labels, target, frame, onChoice) {
  const { values, intervals, thresholds, findings } = answer.prediction;
  const { status, headline, detail } = answer.verdict;
  byId("verdict").className = status;
  byId("classes-panel").className = status;
  byId("label").textContent = headline;
  byId("sureness").textContent = detail;
  byId("coverage").textContent = coverage(answer, target, frame);
  // Each map says for itself whether it is blank, and whether it beats a random one.
  const warnings = answer.warnings.filter((each) => !["no_better_than_random", "constant_map"].includes(each.code));
  byId("warnings").replaceChildren(...warnings.map((warning) => html("li", {}, warning.message)));
  byId("version").textContent = `Model ${answer.model.name}, version ${answer.model.version}`;
  const scores = labels.map((label) => scoresOf(answer.prediction)[label]);
  const rows = likeliest(scores, labels.indexOf(target), (values ?? thresholds) && labels.length).map((at) => {
    const label = labels[at];
    const cells = values
      ? valueCells(label, scores[at], intervals?.[label])
      : chanceCells(label, scores[at], thresholds?.[label]);
    const choose = () => {
      if (label !== target || byId("result").classList.contains("stale")) {
        onChoice(label === leading(answer.prediction) ? "" : label);
      }
    };
    const row = choiceButton(label, label === target, choose, ...cells);
    row.className = findings && !findings.includes(label) ? "chance absent" : "chance";
    return row;
  });
  refill(byId("probabilities"), rows);
  byId("choose-class").hidden = labels.length < 2;
  byId("choose-class").textContent = values
    ? "Choose another value to see what raises and lowers it."
    : "Choose another class to see what speaks for and against it.";
}
