// The scan and one map over it, in the colours and scales of figures/overlays.py.

import { floats } from "./api.js";
import { byId, html, latentTitle } from "./dom.js";

const [RED, BLUE, PURPLE] = [[255, 32, 32], [32, 110, 255], [176, 48, 255]];

const brief = (number) => String(Number(number.toPrecision(2)));

function scaleOf(found, values) {
  const sizes = values.map(Math.abs).sort();
  const high = sizes[Math.round(0.995 * (sizes.length - 1))] || sizes.at(-1) || 1;
  const median = sizes[sizes.length >> 1];
  if (found.weights) return { low: median < high ? median : 0, high, signed: false };
  if (found.parameters.absolute || found.method === "image") return { low: 0, high, signed: false };
  return { low: -high, high, signed: true };
}

export function paint(canvas, width, height, colourAt) {
  Object.assign(canvas, { width, height });
  const pixels = new ImageData(width, height);
  for (let at = 0; at < width * height; at++) pixels.data.set(colourAt(at), 4 * at);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

export function showScan(bitmap) {
  const { width, height } = bitmap;
  Object.assign(byId("scan"), { width, height }).getContext("2d").drawImage(bitmap, 0, 0);
  Object.assign(byId("stage").style, { aspectRatio: `${width} / ${height}`, maxWidth: `${(62 * width) / height}vh` });
  byId("decoded").style.aspectRatio = `${width} / ${height}`;
  byId("picture").hidden = false;
}

export function clearMap() {
  byId("overlay").hidden = byId("map-controls").hidden = true;
  byId("scan").style.filter = "";
}

export function applyOpacity() {
  const opacity = byId("opacity").valueAsNumber;
  byId("overlay").style.opacity = opacity;
  // A scan's own colours would pass for the map's.
  byId("scan").style.filter = `grayscale(${Math.min(1, 2 * opacity)})`;
}

function scoresText(scores) {
  return `insertion ${scores.insertion.toFixed(2)}, deletion ${scores.deletion.toFixed(2)}, IROF ${scores.irof.toFixed(2)}`;
}

// A cropping model's map covers only what it saw. The shadow darkens the rest.
function placeMap([left, top, right, bottom]) {
  const [x, y, width, height] = [left, top, right - left, bottom - top].map((share) => `${100 * share}%`);
  Object.assign(byId("overlay").style, { left: x, top: y, width, height });
}

function showMap(result, found) {
  const values = floats(found.values);
  const { low, high, signed } = scaleOf(found, values);
  const [height, width] = found.values.shape;
  paint(byId("overlay"), width, height, (at) => {
    const strength = signed ? values[at] / high : Math.max(0, (values[at] - low) / (high - low));
    return [...(signed ? (strength < 0 ? BLUE : RED) : PURPLE), 255 * Math.abs(strength)];
  });
  placeMap(result.geometry.crop ?? [0, 0, 1, 1]);
  const output = found.latent === null ? result.target : latentTitle(result, found.latent);
  byId("map-title").textContent = `Map of ${output}, by ${found.method}`;
  byId("low").textContent = brief(low);
  byId("high").textContent = brief(high);
  byId("legend").classList.toggle("signed", signed);
  byId("meaning").textContent = signed ? "Blue lowers the output, red raises it." : "The more purple, the more important.";
  byId("scores").textContent = found.scores
    ? `Faithfulness: ${scoresText(found.scores)}. A random map: ${scoresText(result.random_scores)}.`
    : "";
  byId("overlay").hidden = byId("map-controls").hidden = false;
  applyOpacity();
}

// A button for each of the prediction's maps and, where a latent is chosen, for each of that latent's.
export function offerMaps(result, latent) {
  const maps = result.attributions.filter(
    (found) => found.path !== "latent_to_prediction" && [null, latent].includes(found.latent),
  );
  const buttons = maps.map((found) =>
    html("button", {}, found.latent === null ? found.method : `z${found.latent} ${found.method}`),
  );
  const choose = (chosen) => {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === chosen));
    showMap(result, maps[chosen]);
  };
  buttons.forEach((button, at) => button.addEventListener("click", () => choose(at)));
  byId("maps").replaceChildren(...buttons);
  if (maps.length) choose(maps.length - 1);
}
