// A volume's frames: stepping through them, and the probability along them.

import { byId, drawing, input, svg } from "./dom.js";
import { showScan } from "./panes.js";
import { percent } from "./words.js";

const [WIDTH, HEIGHT] = [1000, 60];

/** @type {Frame[]} in spatial order */
let frames = [];
/** @type {Blob[]} in the same order, once they have arrived */
let pictures = [];
/** @type {{at: number, bitmap: ImageBitmap, target: string, isKey: boolean} | null} */
let explained = null;

/** @param {Frame[]} all */
export function setFrames(all) {
  frames = all.length > 1 ? all : [];
}

/** @param {Blob[]} all */
export function setPictures(all) {
  pictures = all;
  if (all.length) show();
}

export const lacksPictures = () => frames.length > pictures.length;
export const shownFrame = () => frames[input("position").valueAsNumber].index;

/** @param {number} index @param {ImageBitmap} bitmap @param {string} target @param {boolean} isKey */
export function openOn(index, bitmap, target, isKey) {
  explained = { at: frames.findIndex((each) => each.index === index), bitmap, target, isKey };
  byId("volume").hidden = !frames.length;
  showScan(bitmap, true);
  input("position").max = String(frames.length - 1);
  moveTo(explained.at);
}

/** @param {number} at */
function moveTo(at) {
  input("position").value = String(at);
  show();
}

async function show() {
  if (!explained || !frames.length) return;
  const [at, own] = [input("position").valueAsNumber, explained];
  const [frame, isExplained] = [frames[at], at === own.at];
  /** @param {number} place */
  const x = (place) => (WIDTH * place) / (frames.length - 1);
  const points = frames.map((each, place) => `${x(place)},${2 + (HEIGHT - 4) * (1 - each.probabilities[own.target])}`);
  drawing("curve").replaceChildren(
    svg("polyline", { points: points.join(" ") }),
    svg("line", { class: "explained", x1: x(own.at), x2: x(own.at), y2: HEIGHT }),
    svg("line", { class: "here", x1: x(at), x2: x(at), y2: HEIGHT }),
  );
  const isOdd = frame.warnings.some((each) => each.code === "out_of_distribution");
  const found = (frame.findings ?? [frame.label]).join(", ") || "no finding";
  byId("frame-result").textContent = [
    `Frame ${frame.index + 1} of ${frames.length}${isExplained && own.isKey ? ", the key frame" : ""}:`,
    `${isOdd ? "unlike the training data" : found}. The curve is the probability of ${own.target}, here ${percent(frame.probabilities[own.target])}.`,
    isExplained || pictures[at] ? "" : "Its picture has not arrived yet.",
  ].join(" ");
  byId("to-explained").textContent = `Back to frame ${frames[own.at].index + 1}, which has the maps`;
  byId("to-explained").hidden = byId("explain-frame").hidden = isExplained;
  byId("whole").hidden = own.isKey;
  const bitmap = isExplained
    ? own.bitmap
    : await createImageBitmap(pictures[at] ?? new ImageData(own.bitmap.width, own.bitmap.height));
  if (own === explained && at === input("position").valueAsNumber) showScan(bitmap, isExplained);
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
