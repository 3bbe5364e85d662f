// One latent's slider. Its whole sweep is fetched once, so that dragging never waits for the server.

import { chanceCells, likeliest } from "./answer.js";
import { floats } from "./api.js";
import { byId, html, input, paintImage, within } from "./dom.js";
import { onSeenBox } from "./placing.js";
import { latentTitle } from "./words.js";

export const SWEEP = { methods: "none", fusion: "none", concepts: 0, include: "traversals", traversal_steps: 33 };

/** @param {Result} result @param {string[]} labels @param {Model} model */
export function showTraversal(
  result,
  labels,
  {
    input: {
      range: [low, high],
      neighbours,
    },
  },
) {
  const [traversal] = result.traversals ?? [];
  const { values, width, height } = onSeenBox(traversal.images, result.geometry);
  const [images, chances] = [values.map((value) => (value - low) / (high - low)), floats(traversal.probabilities)];
  // Of adjacent slices, the middle one is shown.
  const shape = [0, traversal.images.shape[1] / neighbours, height, width];
  const [left, top, right, bottom] = result.geometry.crop ?? [0, 0, 1, 1];
  byId("decoded").style.aspectRatio = `calc(var(--aspect) * ${(right - left) / (bottom - top)})`;
  const own = result.prediction.latent[traversal.latent];
  const distances = traversal.values.map((value) => Math.abs(value - own));
  const slider = Object.assign(input("slider"), { max: String(distances.length - 1) });
  slider.valueAsNumber = distances.indexOf(Math.min(...distances));
  const show = () => {
    const step = slider.valueAsNumber;
    paintImage(
      within(document, "#decoded", HTMLCanvasElement),
      images,
      shape,
      step * neighbours + (neighbours - 1) / 2,
    );
    byId("latent-value").textContent = traversal.values[step].toFixed(2);
    const now = chances.subarray(step * labels.length, (step + 1) * labels.length);
    const rows = likeliest(now).map((at) => html("div", { class: "chance" }, ...chanceCells(labels[at], now[at])));
    byId("decoded-probabilities").replaceChildren(...rows);
  };
  slider.oninput = show;
  show();
  const note = traversal.collapsed ? " (collapsed: it hardly varies)" : "";
  byId("latent-title").textContent =
    `${latentTitle(result, traversal.latent)} is ${own.toFixed(2)} in this scan${note}`;
  byId("traversal").hidden = false;
}
