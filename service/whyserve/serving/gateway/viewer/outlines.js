// The concepts as numbered outlines on a slice, as in figures/outlines.py.

import { html, styled, svg } from "./dom.js";
import { clamp, fieldOf } from "./fields.js";
import { conceptName } from "./words.js";

export const COLOURS = ["#ffc20a", "#56b4e9", "#00c88c", "#e679be", "#f06e14"];
const [LEVEL, FAINTEST] = [0.6, 0.2];
const GAP = 3; // pixels between an outline and its tag

/** @typedef {{tag: HTMLElement, points: number[][]}} Outline */

/** Those that get an outline. @param {Result["concepts"]} concepts */
export function outlined(concepts) {
  const items = concepts?.items.slice(0, COLOURS.length) ?? [];
  return items.filter((each) => Math.abs(each.contribution) > FAINTEST * Math.abs(items[0].contribution));
}

/** @param {number} number */
export const badge = (number) =>
  styled(html("span", { class: "badge" }, String(number + 1)), { background: COLOURS[number] });

/** Pairs of points along the outline, by marching squares, as shares of the sides. @param {Concept} concept @param {Slice} slice */
function contour(concept, slice) {
  const [whole, sign] = [fieldOf(concept.values), Math.sign(concept.contribution)];
  const { values, shape } = slice.place(whole);
  const [height, width] = shape;
  // A plane's outline lies at a share of the whole volume's peak, which the plane may miss.
  const level = LEVEL * (slice.plane ? whole.values : values).reduce((most, value) => Math.max(most, sign * value), 0);
  /** A border of zeros closes an outline that reaches the edge. @param {number} x @param {number} y */
  const above = (x, y) => (x < 0 || y < 0 || x >= width || y >= height ? 0 : sign * values[y * width + x]) - level;
  const [across, down] = [
    [0, 1, 1, 0, 0],
    [0, 0, 1, 1, 0],
  ];
  const points = [];
  for (let y = -1; y < height; y++) {
    for (let x = -1; x < width; x++) {
      for (let side = 0; side < 4; side++) {
        const from = above(x + across[side], y + down[side]);
        const to = above(x + across[side + 1], y + down[side + 1]);
        if (from > 0 === to > 0) continue;
        const [right, below] = [across, down].map(
          (each) => each[side] + (from / (from - to)) * (each[side + 1] - each[side]),
        );
        points.push([(x + right + 0.5) / width, (y + below + 0.5) / height]);
      }
    }
  }
  return points;
}

/** @param {Result["concepts"]} concepts @param {Slice} slice @param {SVGSVGElement} lines @param {HTMLElement} tags @returns {Outline[]} */
export function drawOutlines(concepts, slice, lines, tags) {
  lines.replaceChildren();
  tags.replaceChildren();
  return outlined(concepts).flatMap((concept, number) => {
    const points = contour(concept, slice);
    if (!points.length) return [];
    lines.prepend(
      svg("path", { stroke: COLOURS[number], d: points.map((point, at) => `${at % 2 ? "L" : "M"}${point}`).join("") }),
    );
    const tag = html("span", { class: "tag" }, badge(number), html("span", { class: "name" }, conceptName(concept)));
    tags.append(tag);
    return [{ tag, points }];
  });
}

/**
 * Each tag goes next to its outline, where it covers no other tag and the least of any outline.
 * @param {Outline[]} outlines @param {HTMLElement} tags their parent
 */
export function placeTags(outlines, tags) {
  const [width, height] = [tags.offsetWidth, tags.offsetHeight];
  const inPixels = outlines.map(({ points }) => points.map(([x, y]) => [x * width, y * height]));
  const everyPoint = inPixels.flat();
  /** @type {number[][]} */
  const taken = [];
  for (const [at, { tag }] of outlines.entries()) {
    const [wide, high, own] = [tag.offsetWidth, tag.offsetHeight, inPixels[at]];
    const anchors = own.filter((_, number) => number % Math.ceil(own.length / 40) === 0);
    const spots = anchors.flatMap(([x, y]) =>
      [-GAP - high, GAP].flatMap((down) =>
        [-high / 2, high / 2 - wide].map((across) => {
          const [left, top] = [clamp(x + across, 0, width - wide), clamp(y + down, 0, height - high)];
          const overlaps = taken.filter(([a, b, c, d]) => left < c && a < left + wide && top < d && b < top + high);
          const covered = everyPoint.filter(([a, b]) => a > left && a < left + wide && b > top && b < top + high);
          return { left, top, x, y, cost: 1e6 * overlaps.length + covered.length + top / height };
        }),
      ),
    );
    const { left, top, x, y } = spots.reduce((best, spot) => (spot.cost < best.cost ? spot : best));
    taken.push([left, top, left + wide, top + high]);
    tag.classList.toggle("leftwards", x > left + wide / 2); // Its number stands at the end nearer to the outline.
    // It keeps its size as the scan is zoomed, and shrinks towards its outline.
    styled(tag, { left: `${left}px`, top: `${top}px`, transformOrigin: `${x - left}px ${y - top}px` });
  }
}
