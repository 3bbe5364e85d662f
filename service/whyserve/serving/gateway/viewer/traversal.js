// One latent's slider, beside its map. Its whole sweep is fetched once, so that dragging never waits for the server.

import { chanceCells, likeliest, valueCells } from "./answer.js";
import * as api from "./api.js";
import { markLatent } from "./decision.js";
import { byId, html, input, paintImage, within } from "./dom.js";
import { fieldOf, itemOf } from "./fields.js";
import { showLatentMaps, shownSlice, slicing } from "./panes.js";
import { run } from "./task.js";
import { latentTitle } from "./words.js";

const SWEEP = { methods: "none", fusion: "none", concepts: 0, include: "traversals" };
const [STEPS, STEPS_OF_VOLUME] = [33, 9];
// The sweep runs over the training data's quantiles. One that spans almost nothing gives the scan's own point.
const OWN_POINT = { traversal_steps: 2, traversal_sigmas: 1e-9 };

/** @typedef {{value: number, image: Field, scores: Float32Array}} Point */
/** @typedef {{scan: import("./scan.js").Scan, options: Options, model: Model, labels: string[]}} LatentSource */

let redraw = () => {};

export function closeLatent() {
  markLatent(null);
  byId("traversal").hidden = true;
}

/** Brings a latent's map into view and, where the model can draw them, its reconstructions. @param {number} latent @param {LatentSource} source */
export function openLatent(latent, source) {
  const { scan, options, model } = source;
  const reveal = () => byId("shown").scrollIntoView({ block: "start" });
  showLatentMaps(latent);
  byId("traversal").hidden = true;
  reveal();
  if (!model.offers.include.includes("traversals")) return;
  const steps = shownSlice().slice.plane ? STEPS_OF_VOLUME : STEPS;
  run(async (signal) => {
    const ask = (/** @type {Options} */ more) =>
      api.explain(scan, { ...options, ...SWEEP, latents: latent, ...more }, signal);
    const [swept, own] = await Promise.all([ask({ traversal_steps: steps }), ask(OWN_POINT)]);
    showTraversal(swept, pointsOf(own)[0], source);
    input("slider").focus({ preventScroll: true });
    reveal();
  });
}

/** @param {Result} result @returns {Point[]} */
function pointsOf({ traversals: [{ values, images, probabilities }] = [] }) {
  return values.map((value, at) => ({
    value,
    image: itemOf(fieldOf(images), at),
    scores: itemOf(fieldOf(probabilities), at).values,
  }));
}

/** The channels to draw: the middle slice's, the shown sequence's, or all. @param {Model} model @param {number} count */
function channelsOf({ input: { neighbours, sequences } }, count) {
  if (neighbours > 1) return [(neighbours - 1) / 2];
  return sequences.length ? [shownSlice().sequence] : [...Array(count).keys()];
}

/** @param {Result} result @param {Point} own @param {LatentSource} source */
function showTraversal(result, own, { model, labels }) {
  const points = [own, ...pointsOf(result)].sort((a, b) => a.value - b.value);
  const [low, high] = model.input.range;
  const slider = Object.assign(input("slider"), { max: String(points.length - 1) });
  slider.valueAsNumber = points.indexOf(own);
  redraw = () => {
    const [point, { slice }] = [points[slider.valueAsNumber], shownSlice()];
    const channels = channelsOf(model, point.image.shape[0]).map((channel) => {
      const { values, shape } = slice.place(itemOf(point.image, channel));
      return { values: values.map((value) => (value - low) / (high - low)), shape };
    });
    const [left, top, right, bottom] = slice.crop;
    const canvas = paintImage(within(document, "#decoded", HTMLCanvasElement), channels);
    canvas.style.aspectRatio = String((slice.picture.aspect * (right - left)) / (bottom - top));
    byId("latent-value").textContent = `${point.value.toFixed(2)}${point === own ? ", the scan's own" : ""}`;
    const cells = result.prediction.values ? valueCells : chanceCells;
    const rows = likeliest(point.scores).map((at) =>
      html("div", { class: "chance" }, ...cells(labels[at], point.scores[at])),
    );
    byId("decoded-probabilities").replaceChildren(...rows);
  };
  redraw();
  const [{ latent, collapsed }] = result.traversals ?? [];
  const note = collapsed ? " (collapsed: it hardly varies)" : "";
  byId("latent-title").textContent = `${latentTitle(result, latent)} is ${own.value.toFixed(2)} in this scan${note}`;
  byId("traversal").hidden = false;
}

input("slider").addEventListener("input", () => redraw());
slicing.addEventListener("change", () => byId("traversal").hidden || redraw());
byId("close-latent").addEventListener("click", () => {
  within(document, '#decision [aria-pressed="true"]', SVGElement).focus();
  closeLatent();
  showLatentMaps(null);
});
