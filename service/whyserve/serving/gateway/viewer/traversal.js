// One latent's slider. Its whole sweep is fetched once, so that dragging never waits for the server.

import { floats } from "./api.js";
import { byId, latentTitle, showBars } from "./dom.js";
import { paint } from "./maps.js";

export const SWEEP = { methods: "none", fusion: "none", include: "traversals", traversal_steps: 33 };

export function showTraversal(result, labels) {
  const [traversal] = result.traversals;
  const [images, chances] = [floats(traversal.images), floats(traversal.probabilities)];
  const [steps, channels, height, width] = traversal.images.shape;
  const own = result.prediction.latent[traversal.latent];
  const distances = traversal.values.map((value) => Math.abs(value - own));
  const slider = Object.assign(byId("slider"), { max: steps - 1 });
  slider.value = distances.indexOf(Math.min(...distances));
  slider.oninput = () => {
    const step = slider.valueAsNumber;
    const level = (channel, at) => 255 * images[(step * channels + (channel % channels)) * height * width + at];
    paint(byId("decoded"), width, height, (at) => [level(0, at), level(1, at), level(2, at), 255]);
    byId("latent-value").textContent = traversal.values[step].toFixed(2);
    showBars(byId("decoded-probabilities"), labels, chances.subarray(step * labels.length, (step + 1) * labels.length));
  };
  slider.oninput();
  const note = traversal.collapsed ? " (collapsed: it hardly varies)" : "";
  byId("latent-title").textContent = `${latentTitle(result, traversal.latent)} is ${own.toFixed(2)} in this scan${note}`;
  byId("traversal").hidden = false;
}
