// Labels, names and messages reach the page through these, and so only ever as text.

/** @typedef {Record<string, string | number | boolean>} Attributes */

/**
 * @template {Element} T
 * @param {ParentNode} parent @param {string} selector @param {new () => T} kind
 */
export function within(parent, selector, kind) {
  const found = parent.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`The page has no ${selector}.`);
  return found;
}

/** @param {string} id */
export const byId = (id) => within(document, `#${id}`, HTMLElement);
/** @param {string} id */
export const input = (id) => within(document, `#${id}`, HTMLInputElement);
/** @param {string} id */
export const select = (id) => within(document, `#${id}`, HTMLSelectElement);
/** @param {string} id */
export const drawing = (id) => within(document, `#${id}`, SVGSVGElement);

/**
 * @template {Element} T
 * @param {T} node @param {Attributes} attributes @param {(Node | string)[]} children
 */
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {(Node | string)[]} children
 */
export function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {(Node | string)[]} children */
export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** The page's policy allows no style attribute. @param {HTMLElement} node @param {Record<string, string>} style */
export function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

/** New children, with the keyboard's focus kept on the one of the same data-name. @param {Element} parent @param {HTMLElement[]} children */
export function refill(parent, children) {
  const focused = document.activeElement;
  const name = focused instanceof HTMLElement && parent.contains(focused) ? focused.dataset.name : undefined;
  parent.replaceChildren(...children);
  if (name !== undefined) children.find((each) => each.dataset.name === name)?.focus();
}

/** @param {HTMLElement} button */
export const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
/** @param {HTMLElement} button */
export const toggle = (button) => button.setAttribute("aria-pressed", String(!isPressed(button)));

/** @param {HTMLCanvasElement} canvas */
export const pen = (canvas) => /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/** @param {HTMLCanvasElement} canvas @param {number} width @param {number} height @param {(at: number) => number[]} colourAt */
export function paint(canvas, width, height, colourAt) {
  Object.assign(canvas, { width, height });
  const pixels = new ImageData(width, height);
  for (let at = 0; at < width * height; at++) pixels.data.set(colourAt(at), 4 * at);
  pen(canvas).putImageData(pixels, 0, 0);
}

/** One of [N, C, H, W] images in [0, 1]. @param {HTMLCanvasElement} canvas @param {Float32Array} images @param {number[]} shape @param {number} number */
export function paintImage(canvas, images, [, channels, height, width], number) {
  paint(canvas, width, height, (at) => [
    ...[0, 1, 2].map((channel) => 255 * images[(number * channels + (channel % channels)) * height * width + at]),
    255,
  ]);
  return canvas;
}
