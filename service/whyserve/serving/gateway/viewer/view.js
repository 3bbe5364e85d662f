// Zoom, pan and window, which all panes share.

import { byId, isPressed, toggle } from "./dom.js";

const START = { zoom: 1, x: 0, y: 0, center: 0.5, width: 1 }; // The pan is in shares of the scan's sides.
const view = { ...START };
const [ZOOM_STEP, KEY_PIXELS, WINDOW_PER_PIXEL] = [1.25, 20, 1 / 400];
/** @type {Record<string, number[]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @param {number} value @param {number} least @param {number} most */
const clamp = (value, least, most) => Math.min(most, Math.max(least, value));

function apply() {
  const reach = view.zoom / 2; // The scan's edge may come to the middle.
  Object.assign(view, { x: clamp(view.x, -reach, reach), y: clamp(view.y, -reach, reach) });
  const { style } = byId("panes");
  style.setProperty("--zoom", String(view.zoom));
  style.setProperty("--place", `translate(${100 * view.x}%, ${100 * view.y}%) scale(${view.zoom})`);
  // Together: (level - center) / width + 0.5, with no clipping in between for a center above 0.5.
  const [low, high] = [view.center - view.width / 2, view.center + view.width / 2];
  const middle =
    low + high > 1 ? `brightness(${0.5 / view.center})` : `invert(1) brightness(${0.5 / (1 - view.center)}) invert(1)`;
  style.setProperty("--window", `${middle} contrast(${(2 * Math.max(view.center, 1 - view.center)) / view.width})`);
  byId("view").textContent =
    `Zoom ${Math.round(100 * view.zoom)}%, levels ${Math.round(255 * low)} to ${Math.round(255 * high)}.`;
}

export function resetView() {
  Object.assign(view, START);
  apply();
}

/** About a point, which is measured like the pan. @param {number} factor */
function zoom(factor, x = 0, y = 0) {
  const ratio = clamp(view.zoom * factor, 1, 32) / view.zoom;
  Object.assign(view, { zoom: view.zoom * ratio, x: x + (view.x - x) * ratio, y: y + (view.y - y) * ratio });
  apply();
}

/** @param {HTMLElement} stage @param {HTMLElement} layers */
export function control(stage, layers) {
  /** @param {number} across @param {number} down @param {boolean} isShifted */
  const drag = (across, down, isShifted) => {
    if (isShifted || isPressed(byId("windowing"))) {
      view.width = clamp(view.width + across * WINDOW_PER_PIXEL, 0.02, 2);
      view.center = clamp(view.center + down * WINDOW_PER_PIXEL, 0, 1);
    } else {
      view.x += across / layers.offsetWidth;
      view.y += down / layers.offsetHeight;
    }
    apply();
  };
  let last = [0, 0];
  stage.addEventListener("pointerdown", (event) => {
    stage.setPointerCapture(event.pointerId);
    last = [event.clientX, event.clientY];
  });
  stage.addEventListener("pointermove", (event) => {
    if (!event.isPrimary || !stage.hasPointerCapture(event.pointerId)) return;
    drag(event.clientX - last[0], event.clientY - last[1], event.shiftKey || event.buttons === 2);
    last = [event.clientX, event.clientY];
  });
  stage.addEventListener("contextmenu", (event) => event.preventDefault());
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    const { left, top, width, height } = stage.getBoundingClientRect();
    const [x, y] = [event.clientX - left - width / 2, event.clientY - top - height / 2];
    zoom(ZOOM_STEP ** -clamp(event.deltaY / 100, -1, 1), x / layers.offsetWidth, y / layers.offsetHeight);
  });
  stage.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const arrow = ARROWS[event.key];
    if (arrow) drag(KEY_PIXELS * arrow[0], KEY_PIXELS * arrow[1], event.shiftKey);
    else if (["+", "=", "-"].includes(event.key)) zoom(event.key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP);
    else return;
    event.preventDefault();
  });
}

byId("zoom-in").addEventListener("click", () => zoom(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => zoom(1 / ZOOM_STEP));
byId("windowing").addEventListener("click", () => toggle(byId("windowing")));
byId("reset").addEventListener("click", resetView);
resetView();
