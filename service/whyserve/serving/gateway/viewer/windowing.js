// The window in which the scan's real values are shown. It never changes what the model sees.

import { byId, html, input, pen, select, within } from "./dom.js";
import { clamp } from "./fields.js";

/** @type {Record<string, number[]>} level and width, in Hounsfield units */
const CT_PRESETS = {
  Brain: [40, 80],
  Subdural: [75, 215],
  "Soft tissue": [40, 400],
  Liver: [60, 160],
  Lung: [-600, 1500],
  Bone: [400, 1800],
};
const [OWN, CUSTOM] = ["own", "custom"];
const PIXELS_TO_DOUBLE = 200; // of a drag, for the width

/** @type {Map<number, Levels & {name: string}>} the reader's, for each sequence; without one, each picture has its own */
const chosen = new Map();
/** @type {{picture: Picture, sequence: number} | null} what the controls stand for */
let current = null;

/** It fires "change" when the pictures must be painted again. */
export const windowing = new EventTarget();

/** @param {Picture} picture */
const levelsOf = (picture) => chosen.get(current?.sequence ?? 0) ?? { ...picture, name: OWN };
/** DICOM's width counts whole values, so it is one more than the distance from black to white. @param {Picture} picture */
const unitOf = (picture) => (picture.type === "float32" ? 0 : 1);

/** The level and the width. @param {Picture} picture */
function windowOf(picture) {
  const { low, high } = levelsOf(picture);
  const width = high - low + unitOf(picture);
  return [low + width / 2, width];
}

/** @param {Picture} picture @param {number} sequence */
export function showWindowOf(picture, sequence) {
  current = { picture, sequence };
  const [level, width] = windowOf(picture).map((each) => String(Number(each.toPrecision(5))));
  [input("level").value, input("width").value] = [level, width];
  byId("ct-presets").hidden = !picture.is_measured;
  byId("ct-presets").toggleAttribute("disabled", !picture.is_measured);
  select("preset").value = levelsOf(picture).name;
}

function changed() {
  if (current) showWindowOf(current.picture, current.sequence);
  windowing.dispatchEvent(new Event("change"));
}

/** @param {number} level @param {number} width @param {string} name */
function setWindow(level, width, name) {
  if (current && Number.isFinite(level) && Number.isFinite(width) && width > 0) {
    const { picture, sequence } = current;
    const low = level - Math.max(width, unitOf(picture)) / 2;
    const high = low + Math.max(0, width - unitOf(picture));
    chosen.set(sequence, { low, high, curve: name === CUSTOM ? levelsOf(picture).curve : null, name });
  }
  changed();
}

export function resetWindows() {
  chosen.clear();
  changed();
}

/** To the right widens the window, and down raises it. @param {number} across @param {number} down in pixels */
export function dragWindow(across, down) {
  if (!current) return;
  const [level, width] = windowOf(current.picture);
  const start = width || Math.abs(level) || 1; // A flat picture's own window has no width.
  setWindow(level + (down * start) / (2 * PIXELS_TO_DOUBLE), start * 2 ** (across / PIXELS_TO_DOUBLE), CUSTOM);
}

/** @param {HTMLCanvasElement} canvas @param {Picture} picture */
export function paintPicture(canvas, picture) {
  const { values, shape, is_inverted: isInverted } = picture;
  const [[channels, height, width], { low, high, curve }] = [shape, levelsOf(picture)];
  const [pixels, size] = [new ImageData(width, height), width * height];
  const { data } = pixels;
  data.fill(255);
  for (let at = 0; at < channels * size; at++) {
    const share = clamp((values[at] - low) / (high - low), 0, 1) || 0;
    const shade = curve ? curve[Math.round(share * (curve.length - 1))] : 255 * share;
    const level = isInverted ? 255 - shade : shade;
    if (channels === 1) data[4 * at] = data[4 * at + 1] = data[4 * at + 2] = level;
    else data[4 * (at % size) + Math.floor(at / size)] = level;
  }
  pen(Object.assign(canvas, { width, height })).putImageData(pixels, 0, 0);
}

within(document, "#ct-presets", HTMLOptGroupElement).append(
  ...Object.keys(CT_PRESETS).map((name) => html("option", {}, name)),
);
select("preset").addEventListener("change", () => {
  const { value } = select("preset");
  if (value in CT_PRESETS) return setWindow(CT_PRESETS[value][0], CT_PRESETS[value][1], value);
  chosen.delete(current?.sequence ?? 0);
  changed();
});
for (const id of ["level", "width"]) {
  input(id).addEventListener("change", () =>
    setWindow(input("level").valueAsNumber, input("width").valueAsNumber, CUSTOM),
  );
}
