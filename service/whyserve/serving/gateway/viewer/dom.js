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

/** @param {HTMLCanvasElement} canvas @param {Field[]} channels one or three, of [H, W] in [0, 1] */
export function paintImage(canvas, channels) {
  const [height, width] = channels[0].shape;
  paint(canvas, width, height, (at) => [
    ...[0, 1, 2].map((each) => 255 * channels[each % channels.length].values[at]),
    255,
  ]);
  return canvas;
}

/** @param {() => void} onClick @param {(Node | string)[]} children */
export function actionButton(onClick, ...children) {
  const button = html("button", { type: "button" }, ...children);
  button.addEventListener("click", onClick);
  return button;
}

/** @param {string} name keeps the focus in `refill` @param {boolean} isChosen @param {() => void} onClick @param {(Node | string)[]} children */
export function choiceButton(name, isChosen, onClick, ...children) {
  return filled(actionButton(onClick), { "data-name": name, "aria-pressed": isChosen }, children);
}

/** @param {string} id of a template @param {string} selector of its one element */
export function copyOf(id, selector) {
  const copy = within(document, `#${id}`, HTMLTemplateElement).content.cloneNode(true);
  return within(/** @type {DocumentFragment} */ (copy), selector, HTMLElement);
}

/** It keeps its value if that is still among them. @param {string} id @param {string[][]} entries each a value and its text */
export function fillSelect(id, entries) {
  const { value } = select(id);
  select(id).replaceChildren(...entries.map(([each, text = each]) => html("option", { value: each }, text)));
  if (entries.some(([each]) => each === value)) select(id).value = value;
}

/** Handles an event in place of the browser. @param {EventTarget} target @param {string} type @param {(event: Event) => void} action */
export function on(target, type, action) {
  target.addEventListener(type, (event) => {
    event.preventDefault();
    action(event);
  });
}
