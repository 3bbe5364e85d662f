// Arithmetic on maps, in two or three dimensions.

/** @type {WeakMap<Encoded, Field>} */
const decoded = new WeakMap();

/** An array of the server's. It is decoded once, so callers must not change it. @param {Encoded} array */
export function fieldOf(array) {
  const known = decoded.get(array);
  if (known) return known;
  const text = atob(array.data);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const field = { values: new Float32Array(bytes.buffer), shape: array.shape };
  decoded.set(array, field);
  return field;
}

/** One item along the first axis. @param {Field} field @param {number} index @returns {Field} */
export function itemOf({ values, shape: [count, ...shape] }, index) {
  const size = values.length / count;
  return { values: values.subarray(index * size, (index + 1) * size), shape };
}

/** @param {number} value @param {number} least @param {number} most */
export const clamp = (value, least, most) => Math.min(most, Math.max(least, value));

/** The index of the largest value, or with a negative `sign` of the smallest. @param {Field} field */
export function peakOf({ values, shape }, sign = 1) {
  let best = 0;
  for (let at = 1; at < values.length; at++) if (sign * values[at] > sign * values[best]) best = at;
  return shape.map((side, axis) => Math.floor(best / strideOf(shape, axis)) % side);
}

/** @param {number[]} shape @param {number} axis */
const strideOf = (shape, axis) => shape.slice(axis + 1).reduce((product, side) => product * side, 1);

/** A Gaussian filter whose σ is this share of each side, mirrored at the edges. @param {Field} field @param {number} share */
export function smoothed({ values: given, shape }, share) {
  let values = given;
  for (const [axis, side] of shape.entries()) {
    const [sigma, stride, source] = [share * side, strideOf(shape, axis), values];
    const reach = Math.round(4 * sigma);
    const weights = Array.from({ length: 2 * reach + 1 }, (_, at) => Math.exp(-0.5 * ((at - reach) / sigma) ** 2));
    const total = weights.reduce((sum, weight) => sum + weight);
    values = source.map((_, at) => {
      const place = Math.floor(at / stride) % side;
      let sum = 0;
      for (let step = -reach; step <= reach; step++) {
        const near = place + step;
        const mirrored = near < 0 ? -1 - near : near < side ? near : 2 * side - 1 - near;
        sum += weights[step + reach] * source[at + (mirrored - place) * stride];
      }
      return sum / total;
    });
  }
  return { values, shape };
}

/** The trilinear value at a point, or 0 outside the grid. @param {Field} field @param {number[]} point as (x, y, z) */
export function valueAt({ values, shape: [depth, height, width] }, [x, y, z]) {
  if (Math.min(x, y, z) < -0.5 || x > width - 0.5 || y > height - 0.5 || z > depth - 0.5) return 0;
  const [left, top, front] = [Math.floor(x), Math.floor(y), Math.floor(z)];
  let sum = 0;
  for (let corner = 0; corner < 8; corner++) {
    const column = left + (corner & 1);
    const row = top + ((corner >> 1) & 1);
    const slice = front + (corner >> 2);
    const weight = (1 - Math.abs(x - column)) * (1 - Math.abs(y - row)) * (1 - Math.abs(z - slice));
    const line = clamp(slice, 0, depth - 1) * height + clamp(row, 0, height - 1);
    sum += weight * values[line * width + clamp(column, 0, width - 1)];
  }
  return sum;
}
