// The scan under a map, once or twice, in the colours and scales of figures/overlays.py.

import { floats } from "./api.js";
import { drawOutlines } from "./concepts.js";
import { byId, html, input, isPressed, paint, pen, refill, toggle, within } from "./dom.js";
import { onSeenBox } from "./placing.js";
import { control } from "./view.js";
import { describeMap, latentTitle, SCORES } from "./words.js";

const [RED, BLUE, PURPLE] = [
  [255, 32, 32],
  [32, 110, 255],
  [176, 48, 255],
];
const NO_MAP = "none";

/** @type {Result | null} */
let result = null;
/** @type {number | null} the one whose maps are offered too */
let latent = null;
let isExplainedFrame = true;

/** @param {number} number */
const brief = (number) => String(Number(number.toPrecision(2)));
/** @param {Attribution} found */
const nameOf = (found) => `${found.method} ${found.latent}`;

/** @param {Attribution} found @param {Float32Array} values */
function scaleOf(found, values) {
  const sizes = values.map(Math.abs).sort();
  const high = sizes[Math.round(0.995 * (sizes.length - 1))] || sizes[sizes.length - 1] || 1;
  const median = sizes[sizes.length >> 1];
  if (found.weights) return { low: median < high ? median : 0, high, signed: false };
  if (found.parameters.absolute || found.method === "image") return { low: 0, high, signed: false };
  return { low: -high, high, signed: true };
}

class Pane {
  /** @param {number} usual the place of the map that it shows until the reader chooses one */
  constructor(usual) {
    const copy = within(document, "#pane", HTMLTemplateElement).content.cloneNode(true);
    this.root = within(/** @type {DocumentFragment} */ (copy), ".pane", HTMLElement);
    this.usual = usual;
    this.chosen = "";
    byId("panes").append(this.root);
    control(this.part("stage"), this.part("layers"));
  }

  /** @param {string} name */
  part(name) {
    return within(this.root, `.${name}`, HTMLElement);
  }

  /** @param {ImageBitmap} bitmap */
  showScan(bitmap) {
    const canvas = within(this.root, ".scan", HTMLCanvasElement);
    pen(Object.assign(canvas, { width: bitmap.width, height: bitmap.height })).drawImage(bitmap, 0, 0);
  }

  update() {
    const maps = (result?.attributions ?? []).filter(
      (found) => found.path !== "latent_to_prediction" && [null, latent].includes(found.latent),
    );
    const telling = maps.filter((each) => each.latent === null && floats(each.values).some(Boolean));
    const usual = telling.at(this.usual) ?? maps.at(0);
    const shown = this.chosen === NO_MAP ? undefined : (maps.find((each) => nameOf(each) === this.chosen) ?? usual);
    const titles = maps.map((found) => [
      nameOf(found),
      `${found.latent === null ? "" : `z${found.latent}: `}${describeMap(found)[0]}`,
    ]);
    const buttons = [[NO_MAP, "No map"], ...titles].map(([name, title]) => {
      const button = html(
        "button",
        { type: "button", "data-name": name, "aria-pressed": name === (shown ? nameOf(shown) : NO_MAP) },
        title,
      );
      button.addEventListener("click", () => this.choose(name));
      return button;
    });
    refill(this.part("maps"), buttons);
    this.part("about-map").hidden = this.part("overlay").hidden = !shown;
    if (result && shown) this.showMap(result, shown);
    // A cropping model's maps cover only what it saw. The shadow darkens the rest.
    const [left, top, right, bottom] = result?.geometry.crop ?? [0, 0, 1, 1];
    const [x, y, width, height] = [left, top, right - left, bottom - top].map((share) => `${100 * share}%`);
    Object.assign(this.part("seen").style, { left: x, top: y, width, height });
    this.blend();
  }

  /** @param {string} name */
  choose(name) {
    this.chosen = name;
    this.update();
  }

  blend() {
    const opacity = isExplainedFrame && !this.part("overlay").hidden ? input("opacity").valueAsNumber : 0;
    this.part("overlay").style.opacity = String(opacity);
    this.root.style.setProperty("--grey", String(Math.min(1, 2 * opacity))); // A scan's own colours would pass for the map's.
    for (const each of this.root.querySelectorAll(".outlines, .badges")) {
      each.toggleAttribute("hidden", !(isExplainedFrame && input("outlines").checked));
    }
  }

  /** @param {Result} whole @param {Attribution} found */
  showMap(whole, found) {
    const { values, width, height } = onSeenBox(found.values, whole.geometry);
    const { low, high, signed } = scaleOf(found, values);
    paint(within(this.root, ".overlay", HTMLCanvasElement), width, height, (at) => {
      const strength = signed ? values[at] / high : Math.max(0, (values[at] - low) / (high - low));
      return [...(signed ? (strength < 0 ? BLUE : RED) : PURPLE), 255 * Math.abs(strength)];
    });
    const [title, meaning] = describeMap(found);
    const colours = signed ? "Red speaks for it, and blue against." : "The more purple, the more it matters.";
    this.part("map-title").textContent =
      `${title}: ${found.latent === null ? whole.target : latentTitle(whole, found.latent)}`;
    this.part("meaning").textContent =
      `${meaning} ${values.some(Boolean) ? colours : "It found nothing here, so it is blank."}`;
    this.part("low").textContent = brief(low);
    this.part("high").textContent = brief(high);
    this.part("legend").classList.toggle("signed", signed);
    this.showScores(values.some(Boolean) ? found.scores : null, whole.random_scores);
  }

  /** @param {Scores | null} scores @param {Scores | undefined} random */
  showScores(scores, random) {
    this.part("scores").replaceChildren();
    this.part("faithful").textContent = "";
    if (!scores || !random) return;
    const wins = SCORES.filter(([name, sign]) => sign * (scores[name] - random[name]) > 0).length;
    const isClose = SCORES.every(([name]) => Math.abs(scores[name] - random[name]) < 0.02);
    this.part("faithful").classList.toggle("poor", wins < 2 || isClose);
    this.part("faithful").textContent =
      wins < 2
        ? `This map is no better than a random one: it wins ${wins} of 3 checks. Do not rely on it.`
        : `This map beats a random one, in ${wins} of 3 checks${isClose ? ", but only just" : ""}.`;
    const lines = SCORES.map(
      ([name, , meaning]) => `${meaning} This map ${scores[name].toFixed(2)}, a random one ${random[name].toFixed(2)}.`,
    );
    this.part("scores").append(...lines.map((line) => html("li", {}, line)));
  }
}

const panes = [new Pane(0), new Pane(-1)];
panes[1].root.hidden = true;

function blend() {
  for (const pane of panes) pane.blend();
}

/** @param {ImageBitmap} bitmap @param {boolean} isExplained whether the maps and outlines are this frame's */
export function showScan(bitmap, isExplained) {
  isExplainedFrame = isExplained;
  byId("result").style.setProperty("--aspect", String(bitmap.width / bitmap.height));
  for (const pane of panes) pane.showScan(bitmap);
  blend();
}

/** @param {Result} shown */
export function showMaps(shown) {
  for (const pane of result?.concepts === shown.concepts ? [] : panes) {
    drawOutlines(shown, within(pane.root, ".outlines", SVGSVGElement), pane.part("badges"));
  }
  if (!shown.attributions.some((each) => each.latent === latent)) latent = null;
  result = shown;
  for (const pane of panes) pane.update();
}

/** @param {number} chosen */
export function showLatentMaps(chosen) {
  latent = chosen;
  const own = result?.attributions.filter((each) => each.latent === chosen) ?? [];
  const shown = own.find((each) => each.method === "occlusion") ?? own.at(-1);
  panes[0].choose(shown ? nameOf(shown) : "");
  panes[1].update();
}

input("opacity").addEventListener("input", blend);
input("outlines").addEventListener("change", blend);
byId("compare").addEventListener("click", () => {
  toggle(byId("compare"));
  panes[1].root.hidden = !isPressed(byId("compare"));
});
