// A model's grid may be turned, mirrored or padded. The page draws on the upright scan, within `geometry.crop`.

import { floats } from "./api.js";

/**
 * An array of [..., H, W], upright and filling the part of the scan that the model saw.
 * @param {Encoded} array @param {Geometry} geometry
 */
export function onSeenBox(array, { original, orientation, model_to_original, crop }) {
  const [source, [rows, columns]] = [floats(array), array.shape.slice(-2)];
  const [[a, b, c], [d, e, f]] = model_to_original;
  const [left, top, right, bottom] = crop ?? [0, 0, 1, 1];
  // By EXIF code: whether the upright image swaps the stored axes, and then reverses its rows, and its columns.
  const [swaps, upsideDown, mirrored] = [orientation > 4, [3, 4, 7, 8], [2, 3, 6, 7]];
  const [width, height] = swaps === Math.abs(a) < Math.abs(b) ? [columns, rows] : [rows, columns];
  const planes = source.length / (rows * columns);
  const values = new Float32Array(source.length);
  for (let at = 0; at < width * height; at++) {
    const across = left + (((at % width) + 0.5) / width) * (right - left);
    const down = top + ((Math.floor(at / width) + 0.5) / height) * (bottom - top);
    const shares = [
      mirrored.includes(orientation) ? 1 - across : across,
      upsideDown.includes(orientation) ? 1 - down : down,
    ];
    const [u, v] = swaps ? shares.reverse() : shares;
    const [x, y] = [u * original.width - 0.5 - c, v * original.height - 0.5 - f];
    const [column, row] = [e * x - b * y, a * y - d * x].map((each) => Math.round(each / (a * e - b * d)));
    if (column < 0 || row < 0 || column >= columns || row >= rows) continue;
    for (let plane = 0; plane < planes; plane++) {
      values[plane * width * height + at] = source[(plane * rows + row) * columns + column];
    }
  }
  return { values, width, height };
}
