// A model's grid may be turned, mirrored or padded. These lead between it and the scan that the page shows.

/**
 * A 2-D model's map, upright and filling the part of the scan that the model saw, which is `geometry.crop`.
 * @param {Field} field @param {Geometry} geometry @returns {Field}
 */
export function onSeenBox({ values: source, shape: [rows, columns] }, geometry) {
  const { original, orientation, model_to_original, crop } = geometry;
  const [[a, b, c], [d, e, f]] = model_to_original;
  const [left, top, right, bottom] = crop ?? [0, 0, 1, 1];
  // By EXIF code: whether the upright image swaps the stored axes, and then reverses its rows, and its columns.
  const [swaps, upsideDown, mirrored] = [orientation > 4, [3, 4, 7, 8], [2, 3, 6, 7]];
  const [width, height] = swaps === Math.abs(a) < Math.abs(b) ? [columns, rows] : [rows, columns];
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
    if (column >= 0 && row >= 0 && column < columns && row < rows) values[at] = source[row * columns + column];
  }
  return { values, shape: [height, width] };
}

/** A 3-D model's (x, y, z, 1) to the file's. @param {Geometry} geometry */
export function modelToStored({ model_to_original: rows }) {
  return new DOMMatrix([0, 1, 2, 3].flatMap((column) => [...rows.map((row) => row[column]), Number(column === 3)]));
}

/** @param {DOMMatrix} matrix @param {number[]} index as [z, y, x] @returns {number[]} as (x, y, z) */
export function mapped(matrix, [z, y, x]) {
  const point = matrix.transformPoint({ x, y, z });
  return [point.x, point.y, point.z];
}
