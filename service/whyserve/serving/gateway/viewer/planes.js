// A 3-D model's volume as three planes that meet at one voxel, turned as in figures/planes.py.

import { byId } from "./dom.js";
import { clamp, fieldOf, peakOf, smoothed, valueAt } from "./fields.js";
import { shownMap, showSlices } from "./panes.js";
import { mapped, modelToStored } from "./placing.js";

const MAP_SIDE = 160; // A map is sampled at this many points along a plane's longer side.
const SMOOTHING = 1 / 32; // before a map's peak is looked for: σ, as a share of the side
const EVERYWHERE = [0, 0, 1, 1];

/** @type {{frames: Picture[][], space: Space, toStored: DOMMatrix, ones: Field} | null} */
let volume = null;
/** The voxel at which the planes meet, as stored [z, y, x]. */
let point = [0, 0, 0];
let isMovedByReader = false;
/** @type {Map<View, {at: number, place: Slice["place"], seen: Field}>} A plane that has not moved keeps these. */
const placings = new Map();

/** @param {Picture[][]} frames @param {Space} space @param {Geometry} geometry @param {number[]} size of the model's input */
export function openPlanes(frames, space, geometry, size) {
  const ones = { values: new Float32Array(size[0] * size[1] * size[2]).fill(1), shape: size };
  volume = { frames, space, toStored: modelToStored(geometry), ones };
  placings.clear();
  isMovedByReader = false;
  moveTo(space.shape.map((side) => side >> 1));
}

/** The planes stay on a result's strongest evidence, until the reader moves them. @param {Result} result */
export function followPeak({ attributions, main, concepts }) {
  if (isMovedByReader) return;
  const map = attributions[main ?? 0];
  if (map && fieldOf(map.values).values.some((value) => value > 0)) moveToPeak(map);
  else if (concepts?.items.length) moveToIndex(conceptPeak(concepts.items[0]));
}

/** @param {Concept} concept */
export function goToConcept(concept) {
  isMovedByReader = true;
  moveToIndex(conceptPeak(concept));
  byId("panes").scrollIntoView({ block: "nearest" });
}

/** @param {Concept} concept */
const conceptPeak = (concept) => peakOf(fieldOf(concept.values), Math.sign(concept.contribution));

/** @param {Attribution} map */
function moveToPeak(map) {
  const { values, shape } = fieldOf(map.values);
  const isAgainst = !values.some((value) => value > 0);
  moveToIndex(
    peakOf(smoothed({ values: values.map((value) => Math.max(0, isAgainst ? -value : value)), shape }, SMOOTHING)),
  );
}

/** @param {number[]} index on the model's grid */
function moveToIndex(index) {
  if (volume) moveTo(mapped(volume.toStored, index).reverse());
}

/** @param {number[]} voxel */
function moveTo(voxel) {
  if (!volume) return;
  const { frames, space } = volume;
  point = voxel.map((each, axis) => clamp(Math.round(each), 0, space.shape[axis] - 1));
  showSlices((sequence) =>
    space.views.map((view) => {
      const { place, seen } = placingOf(view, space);
      const picture = cut(
        frames.map((frame) => frame[sequence]),
        view,
        space,
      );
      return { picture, isExplained: true, place, crop: EVERYWHERE, plane: planeOf(view, space, seen) };
    }),
  );
}

/** A share of a picture's height or width, as one of the stored axis, or back. @param {View} view @param {number} side 0 for the height @param {number} share */
const turned = (view, side, share) => (view.flips[side] ? 1 - share : share);

/** @param {View} view @param {Space} space @param {Field} seen @returns {Plane} */
function planeOf(view, space, seen) {
  const [count, at, numbers] = [space.shape[view.across], point[view.across], space.frame_numbers];
  const isOfFrames = view === space.views[0];
  // The slider of the frames runs as they are counted.
  const counted = (/** @type {number} */ index) =>
    isOfFrames && numbers[0] > numbers[count - 1] ? count - 1 - index : index;
  const [down, across] = view.axes.map((axis, side) => turned(view, side, (point[axis] + 0.5) / space.shape[axis]));
  /** @param {Record<number, number>} changes by axis */
  const move = (changes) => {
    isMovedByReader = true;
    moveTo(point.map((each, axis) => changes[axis] ?? each));
  };
  /** @param {number} side @param {number} share */
  const index = (side, share) => turned(view, side, share) * space.shape[view.axes[side]] - 0.5;
  return {
    title: [view.name, isOfFrames ? `frame ${numbers[at]} of ${count}` : `${at + 1} of ${count}`]
      .filter(Boolean)
      .join(", "),
    letters: view.letters,
    crossing: [across, down],
    at: counted(at),
    count,
    seen,
    moveTo: (wanted) => move({ [view.across]: counted(wanted) }),
    pick: (x, y) => move({ [view.axes[0]]: index(0, y), [view.axes[1]]: index(1, x) }),
  };
}

/** The scan's values on a plane. A large volume's slices have been shrunk. @param {Picture[]} stack @param {View} view @param {Space} space @returns {Picture} */
function cut(stack, view, space) {
  const [channels, ...inSlice] = stack[0].shape;
  const stacked = space.views[0].across;
  const [rowAxis, columnAxis] = [0, 1, 2].filter((axis) => axis !== stacked);
  const sides = [0, 1, 2].map((axis) => (axis === stacked ? stack.length : inSlice[Number(axis === columnAxis)]));
  const [height, width] = view.axes.map((axis) => sides[axis]);
  const voxel = point.map((each, axis) => Math.floor(((each + 0.5) * sides[axis]) / space.shape[axis]));
  const values = new Float32Array(channels * height * width);
  for (let at = 0; at < values.length; at++) {
    const [row, column] = [Math.floor(at / width) % height, at % width];
    voxel[view.axes[0]] = view.flips[0] ? height - 1 - row : row;
    voxel[view.axes[1]] = view.flips[1] ? width - 1 - column : column;
    const line = Math.floor(at / (width * height)) * inSlice[0] + voxel[rowAxis];
    values[at] = stack[voxel[stacked]].values[line * inSlice[1] + voxel[columnAxis]];
  }
  const type = stack.some((each) => each.type === "float32") ? "float32" : stack[0].type;
  const aspect = space.extent[view.axes[1]] / space.extent[view.axes[0]];
  return { ...stack[0], values, shape: [channels, height, width], type, aspect };
}

/** How to read a map of the model's on a plane. @param {View} view @param {Space} space */
function placingOf(view, space) {
  const [known, at] = [placings.get(view), point[view.across]];
  if (known?.at === at) return known;
  const { toStored, ones } = /** @type {NonNullable<typeof volume>} */ (volume);
  const lengths = view.axes.map((axis) => space.extent[axis]);
  const [height, width] = lengths.map((each) => Math.ceil((MAP_SIDE * each) / Math.max(...lengths)));
  /** @param {number} row @param {number} column */
  const onModel = (row, column) => {
    const voxel = [...point];
    for (const [side, share] of [(row + 0.5) / height, (column + 0.5) / width].entries()) {
      voxel[view.axes[side]] = turned(view, side, share) * space.shape[view.axes[side]] - 0.5;
    }
    return mapped(toStored.inverse(), voxel);
  };
  const [corner, below, beside] = [onModel(0, 0), onModel(1, 0), onModel(0, 1)];
  const points = Array.from({ length: width * height }, (_, cell) =>
    corner.map(
      (each, axis) => each + Math.floor(cell / width) * (below[axis] - each) + (cell % width) * (beside[axis] - each),
    ),
  );
  /** @param {Field} field */
  const place = (field) => ({
    values: Float32Array.from(points, (each) => valueAt(field, each)),
    shape: [height, width],
  });
  const placing = { at, place, seen: place(ones) };
  placings.set(view, placing);
  return placing;
}

byId("to-peak").addEventListener("click", () => {
  const map = shownMap();
  isMovedByReader = true;
  if (map) moveToPeak(map);
});
