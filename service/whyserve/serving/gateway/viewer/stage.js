// One slice on the screen: the scan, a map over it, the outlines and, for a volume's plane, its cross and its slider.

import { copyOf, input, paint, styled, within } from "./dom.js";
import { drawOutlines, placeTags } from "./outlines.js";
import { paintMap } from "./overlays.js";
import { control, setFocus } from "./view.js";
import { paintPicture } from "./windowing.js";

export class Stage {
  /** @type {{slice?: Slice, map?: Attribution, concepts?: Result["concepts"]}} */
  #drawn = {};
  /** @type {import("./outlines.js").Outline[]} */
  #outlines = [];

  /** @param {number} number of its plane; 0 for a frame */
  constructor(number) {
    this.number = number;
    this.root = copyOf("stage", ".slice");
    this.slider = within(this.root, ".depth", HTMLInputElement);
    control(this.part("stage"), this.part("layers"), number, (x, y) => this.#drawn.slice?.plane?.pick(x, y));
    new ResizeObserver(() => placeTags(this.#outlines, this.part("tags"))).observe(this.part("tags"));
    this.slider.addEventListener("input", () => this.#drawn.slice?.plane?.moveTo(this.slider.valueAsNumber));
    this.part("stage").addEventListener("keydown", (event) => {
      const plane = this.#drawn.slice?.plane;
      if (!plane || !["PageUp", "PageDown"].includes(event.key)) return;
      event.preventDefault();
      plane.moveTo(plane.at + (event.key === "PageUp" ? -1 : 1));
    });
  }

  /** @param {string} name */
  part(name) {
    return within(this.root, `.${name}`, HTMLElement);
  }

  /** @param {string} name */
  canvas(name) {
    return within(this.root, `.${name}`, HTMLCanvasElement);
  }

  /** Only what has changed is drawn again. @param {Slice} slice @param {Attribution | undefined} map @param {Result["concepts"]} concepts */
  show(slice, map, concepts) {
    const before = this.#drawn;
    this.#drawn = { slice, map, concepts };
    const isMoved = before.slice?.place !== slice.place;
    if (before.slice?.picture !== slice.picture) this.paintScan();
    if (before.slice !== slice) this.#frame(slice);
    if (map && (isMoved || before.map?.values !== map.values)) paintMap(this.canvas("overlay"), map, slice);
    if (isMoved || before.concepts !== concepts) {
      this.#outlines = drawOutlines(concepts, slice, within(this.root, ".outlines", SVGSVGElement), this.part("tags"));
      placeTags(this.#outlines, this.part("tags"));
    }
    const opacity = map && slice.isExplained ? input("opacity").valueAsNumber : 0;
    this.part("overlay").style.opacity = String(opacity);
    this.part("scan").style.filter = `grayscale(${Math.min(1, 2 * opacity)})`; // A scan's own colours would pass for the map's.
    for (const each of this.root.querySelectorAll(".outlines, .tags")) {
      each.toggleAttribute("hidden", !(slice.isExplained && input("outlines").checked));
    }
  }

  paintScan() {
    if (this.#drawn.slice) paintPicture(this.canvas("scan"), this.#drawn.slice.picture);
  }

  /** Its proportions, the shadow on what the model did not see, and a plane's own marks. @param {Slice} slice */
  #frame({ picture, crop, plane }) {
    this.root.style.setProperty("--aspect", String(picture.aspect));
    const [left, top, width, height] = [crop[0], crop[1], crop[2] - crop[0], crop[3] - crop[1]].map(
      (share) => `${100 * share}%`,
    );
    styled(this.part("seen"), { left, top, width, height });
    for (const each of this.root.querySelectorAll(".of-plane")) each.toggleAttribute("hidden", !plane);
    this.part("stage").ariaLabel = plane ? `The scan, ${plane.title}` : "The scan";
    setFocus(this.number, plane?.crossing);
    if (!plane) return;
    const [[rows, columns], seen] = [plane.seen.shape, plane.seen.values];
    paint(this.canvas("unseen"), columns, rows, (at) => [0, 0, 0, 140 * (1 - seen[at])]);
    this.root.style.setProperty("--x", `${100 * plane.crossing[0]}%`);
    this.root.style.setProperty("--y", `${100 * plane.crossing[1]}%`);
    [this.part("top-side").textContent, this.part("left-side").textContent] = plane.letters;
    this.part("plane-title").textContent = this.slider.ariaLabel = plane.title;
    Object.assign(this.slider, { max: plane.count - 1, value: plane.at });
  }
}
