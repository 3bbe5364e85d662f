// The scan under a map, once or twice, with the map's name, how far to trust it, and the choice of another.

import { byId, choiceButton, copyOf, html, input, isPressed, refill, toggle, within } from "./dom.js";
import { scaleOf } from "./overlays.js";
import { Stage } from "./stage.js";
import { showWindowOf, windowing } from "./windowing.js";
import { describeMap, latentTitle, SCORES, trust } from "./words.js";

const NO_MAP = "none";

/** @type {Result | null} Its `main` is absent until the main map has arrived. */
let result = null;
/** @type {number | null} the one whose maps are offered too */
let latent = null;
/** @type {(sequence: number) => Slice[]} */
let slicesOf = () => [];
let [sequence, slices] = [0, slicesOf(0)];

/** It fires "change" when other slices are shown. */
export const slicing = new EventTarget();
export const shownSlice = () => ({ slice: slices[0], sequence });

/** @param {number} number */
const brief = (number) => String(Number(number.toPrecision(2)));
/** Every fusion has one name, so a reader who looks at one stays on it when another is chosen. @param {Attribution} found */
const nameOf = (found) => `${found.weights ? "fusion" : found.method} ${found.latent}`;
const mainMap = () => result?.attributions[result.main ?? -1];

/** The main map leads. */
function offeredMaps() {
  const maps = (result?.attributions ?? []).filter(
    (found) => found.path !== "latent_to_prediction" && [null, latent].includes(found.latent),
  );
  return maps.sort((a, b) => Number(b === mainMap()) - Number(a === mainMap()));
}

class Pane {
  /** @type {Stage[]} */
  stages = [];
  chosen = "";

  /** @param {number} usual the place of the map that it shows until the reader chooses one */
  constructor(usual) {
    this.root = copyOf("pane", ".pane");
    this.usual = usual;
    byId("panes").append(this.root);
  }

  /** @param {string} name */
  part(name) {
    return within(this.root, `.${name}`, HTMLElement);
  }

  get map() {
    if (this.chosen === NO_MAP) return undefined;
    const maps = offeredMaps();
    const telling = maps.filter((each) => each.latent === null && !scaleOf(each).isBlank);
    return maps.find((each) => nameOf(each) === this.chosen) ?? telling.at(this.usual) ?? maps.at(0);
  }

  /** @param {string} name */
  choose(name) {
    this.chosen = name;
    this.update();
  }

  update() {
    if (this.root.hidden || !result) return;
    const shown = this.map;
    const titles = offeredMaps().map((found) => [
      nameOf(found),
      `${found.latent === null ? "" : `z${found.latent}: `}${describeMap(found)[0]}${found === mainMap() ? " (main)" : ""}`,
    ]);
    const buttons = [...titles, [NO_MAP, "No map"]].map(([name, title]) =>
      choiceButton(name, name === (shown ? nameOf(shown) : NO_MAP), () => this.choose(name), title),
    );
    refill(this.part("maps"), buttons);
    this.part("caption").classList.toggle("empty", !shown); // It keeps its room, so that the scan does not jump.
    this.part("about-map").hidden = !shown || scaleOf(shown).isBlank;
    if (shown) this.describe(result, shown);
    this.draw();
  }

  draw() {
    if (this.root.hidden) return;
    if (this.stages.length !== slices.length) {
      this.stages = slices.map((_, at) => new Stage(at));
      this.part("stages").replaceChildren(...this.stages.map((stage) => stage.root));
      this.part("stages").classList.toggle("planes", slices.length > 1);
    }
    for (const [at, stage] of this.stages.entries()) stage.show(slices[at], this.map, result?.concepts);
  }

  /** @param {Result} whole @param {Attribution} found */
  describe(whole, found) {
    const [{ low, high, isSigned, isBlank }, [title, meaning]] = [scaleOf(found), describeMap(found)];
    const output = found.latent === null ? whole.target : latentTitle(whole, found.latent);
    const role = found === mainMap() ? "The main map" : mainMap() ? "Another map" : "A first look";
    this.part("map-title").textContent = `${title}: ${output}`;
    this.part("map-role").textContent = role;
    const [sentence, isTrusted] = trust(whole, found, isBlank);
    this.part("trust").textContent = sentence;
    this.part("trust").classList.toggle("poor", !isTrusted);
    const isQuantity = found.latent !== null || whole.prediction.values;
    const sides = isQuantity ? "Red raises it, and blue lowers it." : "Red speaks for it, and blue against.";
    this.part("meaning").textContent = `${meaning} ${isSigned ? sides : "The more purple, the more it matters."}`;
    this.part("low").textContent = brief(low);
    this.part("high").textContent = brief(high);
    this.part("legend").classList.toggle("signed", isSigned);
    const [scores, random] = [found.scores, whole.random_scores];
    this.part("checks").hidden = !scores || !random;
    const lines = SCORES.map(
      ([name, , meaning]) =>
        `${meaning} This map ${scores?.[name].toFixed(2)}, a random one ${random?.[name].toFixed(2)}.`,
    );
    this.part("scores").replaceChildren(...lines.map((line) => html("li", {}, line)));
  }
}

const panes = [new Pane(0), new Pane(1)];
panes[1].root.hidden = true;

export const shownMap = () => panes[0].map;

function draw() {
  for (const pane of panes) pane.draw();
}

function slice() {
  slices = slicesOf(sequence);
  if (slices.length) showWindowOf(slices[0].picture, sequence);
  byId("result").classList.toggle("elsewhere", slices[0]?.isExplained === false);
  draw();
  slicing.dispatchEvent(new Event("change"));
}

/** @param {typeof slicesOf} source one frame, or a volume's three planes, of any sequence */
export function showSlices(source) {
  slicesOf = source;
  slice();
}

/** @param {number} number */
export function showSequence(number) {
  sequence = number;
  slice();
}

/** @param {Result} shown */
export function showMaps(shown) {
  result = shown;
  for (const pane of panes) pane.update();
}

/** Takes the last result off the stages, whose slices its successor's maps might not fit. */
export function clearPanes() {
  [result, latent, sequence, slicesOf, slices] = [null, null, 0, () => [], []];
}

/** With `isKept`, each pane stays on its map, even if another becomes the main one. Otherwise it forgets its choice. @param {boolean} isKept */
export function keepMaps(isKept) {
  for (const pane of panes) pane.chosen = isKept ? (pane.map ? nameOf(pane.map) : pane.chosen) : "";
}

/** @param {number | null} chosen */
export function showLatentMaps(chosen) {
  latent = chosen;
  const own = result?.attributions.filter((each) => chosen !== null && each.latent === chosen) ?? [];
  const shown = own.find((each) => each.method === "occlusion") ?? own.at(-1);
  panes[0].choose(shown ? nameOf(shown) : "");
  panes[1].update();
}

windowing.addEventListener("change", () => {
  for (const stage of panes.flatMap((pane) => pane.stages)) stage.paintScan();
});
input("opacity").addEventListener("input", draw);
input("outlines").addEventListener("change", draw);
byId("compare").addEventListener("click", () => {
  toggle(byId("compare"));
  panes[1].root.hidden = !isPressed(byId("compare"));
  panes[1].update();
});
