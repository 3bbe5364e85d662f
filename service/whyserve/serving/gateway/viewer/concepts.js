// The concepts as a list that adds up to the score, and as outlines. Both follow figures/outlines.py.

import { floats } from "./api.js";
import { byId, html, paintImage, styled, svg } from "./dom.js";
import { onSeenBox } from "./placing.js";

const COLOURS = ["#ffc20a", "#56b4e9", "#00c88c", "#e679be", "#f06e14"];
const [LEVEL, FAINTEST] = [0.6, 0.2];

/** Those that get an outline. @param {Result} result */
function drawn(result) {
  const items = result.concepts?.items.slice(0, COLOURS.length) ?? [];
  return items.filter((each) => Math.abs(each.contribution) > FAINTEST * Math.abs(items[0].contribution));
}

/** @param {number} number */
const badge = (number) => styled(html("span", { class: "badge" }, String(number + 1)), { background: COLOURS[number] });

/** Pairs of points along the outline, by marching squares, as shares of the sides. @param {Concept} concept @param {Geometry} geometry */
function contour({ values: encoded, contribution }, geometry) {
  const { values: placed, width, height } = onSeenBox(encoded, geometry);
  const values = placed.map((value) => value * Math.sign(contribution));
  const level = LEVEL * values.reduce((most, value) => Math.max(most, value));
  /** A border of zeros closes an outline that reaches the edge. @param {number[]} point */
  const above = ([x, y]) => (x < 0 || y < 0 || x >= width || y >= height ? 0 : values[y * width + x]) - level;
  const points = [];
  for (let y = -1; y < height; y++) {
    for (let x = -1; x < width; x++) {
      const corners = [
        [x, y],
        [x + 1, y],
        [x + 1, y + 1],
        [x, y + 1],
      ];
      for (const [at, from] of corners.entries()) {
        const to = corners[(at + 1) % 4];
        if (above(from) > 0 === above(to) > 0) continue;
        const share = above(from) / (above(from) - above(to));
        points.push([width, height].map((side, axis) => (from[axis] + share * (to[axis] - from[axis]) + 0.5) / side));
      }
    }
  }
  return points;
}

/** @param {Result} result @param {SVGSVGElement} lines @param {HTMLElement} badges */
export function drawOutlines(result, lines, badges) {
  lines.setAttribute("viewBox", "0 0 1 1");
  lines.replaceChildren();
  badges.replaceChildren();
  /** @type {number[][]} */
  const taken = [];
  for (const [number, points] of drawn(result)
    .map((each) => contour(each, result.geometry))
    .entries()) {
    if (!points.length) continue;
    lines.prepend(
      svg("path", { stroke: COLOURS[number], d: points.map((point, at) => `${at % 2 ? "L" : "M"}${point}`).join("") }),
    );
    const low = points.filter(([, y]) => y > 0.08);
    const [x, y] = low.find(([a, b]) => taken.every(([c, d]) => Math.hypot(a - c, b - d) > 0.07)) ?? points[0];
    taken.push([x, y]);
    badges.append(styled(badge(number), { left: `${100 * x}%`, top: `${100 * y}%` }));
  }
}

/** @param {Concept} concept */
function examples({ examples: patches }) {
  if (!patches?.shape[0]) return [];
  const images = floats(patches);
  const canvases = Array.from({ length: patches.shape[0] }, (_, at) =>
    paintImage(html("canvas", {}), images, patches.shape, at),
  );
  return [html("div", { class: "examples", role: "img", "aria-label": "Other scans that show it" }, ...canvases)];
}

/** @param {Result} result */
export function showConcepts(result) {
  const { concepts, target, prediction } = result;
  const isAnswer = (prediction.findings ?? [prediction.label]).includes(target);
  byId("reasons-title").textContent = `${isAnswer ? "Why" : "Why not"} ${target}?`;
  byId("concepts").replaceChildren();
  byId("outlines-label").hidden = !concepts;
  byId("concepts-note").textContent =
    "This model has no concepts, so only the maps say why. “whyserve concepts” fits some.";
  if (!concepts) return;
  const rest = concepts.others + concepts.remainder;
  const values = [...concepts.items.map((each) => each.contribution), rest, concepts.base_value];
  const total = values.reduce((sum, value) => sum + value);
  const [least, most] = [Math.min(0, total, ...values), Math.max(0, total, ...values)];
  /** @param {string} name @param {number} value */
  const row = (name, value, number = -1) => {
    const [left, width] = [Math.min(0, value) - least, Math.abs(value)].map(
      (each) => `${(100 * each) / (most - least)}%`,
    );
    const bar = html(
      "span",
      { class: "bar" },
      styled(html("span", {}), { left, width, background: COLOURS[number] ?? "#a3a9b7" }),
    );
    const figure = html("span", { class: "figure" }, `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`);
    return html("li", {}, number < 0 ? html("span", {}) : badge(number), html("span", {}, name), figure, bar);
  };
  const outlined = drawn(result).length;
  const rows = concepts.items.map((item, at) => {
    const name = `${item.name ?? `unnamed concept c${item.index}`}${at < outlined ? "" : " (faint)"}`;
    const shown = row(name, item.contribution, at < outlined ? at : -1);
    shown.append(...examples(item));
    return shown;
  });
  const sum = row(`The score of ${target}`, total);
  sum.className = "total";
  byId("concepts").append(
    ...rows,
    row("Everything else in the scan", rest),
    row("With nothing in the scan", concepts.base_value),
    sum,
  );
  byId("concepts-note").textContent = [
    "A concept is a pattern that the model has learnt. A positive part speaks for the class, and a negative one against it.",
    concepts.items.some((each) => each.examples) ? "The patches are other scans that show it." : "",
    concepts.items.some((each) => each.model_labelled) ? "The names are model-labelled: no clinician chose them." : "",
    concepts.items.some((each) => each.name === null)
      ? "The command whyserve name-concepts gives a concept a name."
      : "",
  ].join(" ");
}
