// A map's colours and scale, as in figures/overlays.py.

import { paint } from "./dom.js";
import { fieldOf } from "./fields.js";

const [RED, BLUE, PURPLE] = [
  [255, 32, 32],
  [32, 110, 255],
  [176, 48, 255],
];
const PEAK_QUANTILE = 0.995; // A few extreme pixels would wash out the rest.

/** @typedef {{low: number, high: number, isSigned: boolean, isBlank: boolean}} Scale */

/** @type {WeakMap<Encoded, Scale>} */
const scales = new WeakMap();

/** One for the whole map, so that a volume's planes share it. @param {Attribution} found */
export function scaleOf(found) {
  const known = scales.get(found.values);
  if (known) return known;
  const sizes = fieldOf(found.values).values.map(Math.abs).sort();
  const [median, usual, largest] = [0.5, PEAK_QUANTILE, 1].map(
    (share) => sizes[Math.round(share * (sizes.length - 1))],
  );
  const high = usual > 1e-5 * largest ? usual : largest || 1;
  const isSigned = !(found.weights || found.parameters.absolute || found.method === "image");
  // A fused map ranks pixels, and has no natural zero.
  const scale = {
    low: isSigned ? -high : found.weights && median < high ? median : 0,
    high,
    isSigned,
    isBlank: !largest,
  };
  scales.set(found.values, scale);
  return scale;
}

/** @param {HTMLCanvasElement} canvas @param {Attribution} found @param {Slice} slice */
export function paintMap(canvas, found, slice) {
  const [{ values, shape }, { low, high, isSigned }] = [slice.place(fieldOf(found.values)), scaleOf(found)];
  paint(canvas, shape[1], shape[0], (at) => {
    const strength = isSigned ? values[at] / high : Math.max(0, (values[at] - low) / (high - low));
    return [...(isSigned ? (strength < 0 ? BLUE : RED) : PURPLE), 255 * Math.abs(strength)];
  });
}
