// A 2-D model's frame and, in a volume, stepping through the others under the curve of the model's answers.

import { byId, drawing, input, svg } from "./dom.js";
import { showSlices } from "./panes.js";
import { onSeenBox } from "./placing.js";
import { leading, number, percent, scoresOf } from "./words.js";

const [WIDTH, HEIGHT] = [1000, 60];

/**
 * @typedef {object} Explained the frame that has the maps
 * @property {number} index @property {Picture[]} pictures of each sequence @property {Result} result
 * @property {boolean} isAlone The answer is for this frame, and not for the volume.
 */

/** @type {Frame[]} in spatial order; empty for a single image */
let frames = [];
/** @type {Picture[][]} in the same order, once they have arrived */
let pictures = [];
/** @type {(Explained & {at: number, place: Slice["place"]}) | null} */
let explained = null;

export const shownFrame = () => frames[input("position").valueAsNumber].index;

/** @param {Frame} frame */
const hasNoVote = (frame) => frame.warnings.some((each) => ["out_of_distribution", "blank_image"].includes(each.code));

/** The frame on which a class is likeliest, unless the key frame is the one to explain it on. @param {Result | null} volume @param {string} label */
export function bestFrame(volume, label) {
  if (!volume?.frames || volume.prediction.values || ["", leading(volume.prediction)].includes(label)) return undefined;
  const merit = (/** @type {Frame} */ frame) => scoresOf(frame)[label] - Number(hasNoVote(frame));
  const { index } = volume.frames.reduce((best, frame) => (merit(frame) > merit(best) ? frame : best));
  return index === volume.frame ? undefined : index;
}

/** @param {Explained} own @param {Frame[]} all @param {Picture[][]} arrived */
export function openFrame(own, all, arrived) {
  [frames, pictures] = [all.length > 1 ? all : [], arrived];
  const at = frames.findIndex((each) => each.index === own.index);
  explained = { ...own, at, place: (field) => onSeenBox(field, own.result.geometry) };
  byId("volume").hidden = !frames.length;
  byId("elsewhere").textContent = `This is about frame ${own.index + 1}, and not the one on the screen.`;
  input("position").max = String(frames.length - 1);
  moveTo(at);
}

export function closeFrames() {
  [frames, pictures, explained] = [[], [], null];
  byId("volume").hidden = true;
}

/** @param {Picture[][]} arrived */
export function setPictures(arrived) {
  pictures = arrived;
  show();
}

/** @param {number} at */
function moveTo(at) {
  input("position").value = String(at);
  show();
}

function show() {
  if (!explained) return;
  const [own, at] = [explained, input("position").valueAsNumber];
  const isExplained = !frames.length || at === own.at;
  const black = () =>
    own.pictures.map((each) => ({ ...each, values: [-Infinity], shape: [1, 1, 1], is_inverted: false }));
  const shown = isExplained ? own.pictures : (pictures[at] ?? black());
  const crop = own.result.geometry.crop ?? [0, 0, 1, 1];
  showSlices((sequence) => [{ picture: shown[sequence], isExplained, place: own.place, crop }]);
  if (frames.length) describe(own, at);
}

/** @param {NonNullable<typeof explained>} own @param {number} at */
function describe(own, at) {
  const [frame, isExplained, { target }] = [frames[at], at === own.at, own.result];
  const scores = frames.map((each) => scoresOf(each)[target]);
  const [low, high] = frame.values ? [Math.min(...scores), Math.max(...scores)] : [0, 1];
  /** @param {number} place */
  const x = (place) => (WIDTH * place) / (frames.length - 1);
  const points = scores.map((each, place) => `${x(place)},${2 + ((HEIGHT - 4) * (high - each)) / (high - low || 1)}`);
  drawing("curve").replaceChildren(
    svg("polyline", { points: points.join(" ") }),
    svg("line", { class: "explained", x1: x(own.at), x2: x(own.at), y2: HEIGHT }),
    svg("line", { class: "here", x1: x(at), x2: x(at), y2: HEIGHT }),
  );
  const isOdd = frame.warnings.some((each) => each.code === "out_of_distribution");
  const found = frame.values
    ? `${target} ${number(scores[at])}`
    : (frame.findings ?? [frame.label]).join(", ") || "no finding";
  byId("frame-result").textContent = [
    `Frame ${frame.index + 1} of ${frames.length}${isExplained && own.result.frames ? ", the key frame" : ""}:`,
    `${isOdd ? "unlike the training data" : found}.`,
    frame.values
      ? `The curve runs between ${number(low)} and ${number(high)}.`
      : `The curve is the probability of ${target}, here ${percent(scores[at])}.`,
    isExplained || pictures[at] ? "" : "Its picture has not arrived yet.",
  ].join(" ");
  byId("to-explained").textContent = `Back to frame ${own.index + 1}, which has the maps`;
  byId("to-explained").hidden = byId("explain-frame").hidden = isExplained;
  byId("whole").hidden = !own.isAlone;
}

input("position").addEventListener("input", show);
byId("to-explained").addEventListener("click", () => {
  moveTo(explained?.at ?? 0);
  input("position").focus();
});
drawing("curve").addEventListener("click", (event) => {
  const { left, width } = drawing("curve").getBoundingClientRect();
  moveTo(Math.round(((event.clientX - left) / width) * (frames.length - 1)));
});
byId("panes").addEventListener("keydown", (event) => {
  if (!frames.length || !["PageUp", "PageDown"].includes(event.key)) return;
  event.preventDefault();
  moveTo(input("position").valueAsNumber + (event.key === "PageUp" ? -1 : 1));
});
