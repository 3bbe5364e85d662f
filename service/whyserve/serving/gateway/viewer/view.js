// Zoom and pan, and the gestures and keys on a stage. All stages share one zoom, and each plane has its own pan.

import { byId, isPressed, toggle } from "./dom.js";
import { clamp } from "./fields.js";
import { dragWindow, resetWindows } from "./windowing.js";

const [ZOOM_STEP, MOST_ZOOM, KEY_PIXELS, CLICK_PIXELS] = [1.25, 32, 20, 4];
/** @type {Record<string, number[]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

let zoom = 1;
/** Both are in shares of the picture's sides, from its centre. The buttons and keys zoom in on `focus`. */
const planes = [0, 1, 2].map(() => ({ pan: [0, 0], focus: /** @type {number[] | null} */ (null) }));

function apply() {
  const { style } = byId("panes");
  style.setProperty("--zoom", String(zoom));
  for (const [at, plane] of planes.entries()) {
    plane.pan = plane.pan.map((each) => clamp(each, -zoom / 2, zoom / 2)); // The scan's edge may come to the middle.
    style.setProperty(`--place-${at}`, `translate(${100 * plane.pan[0]}%, ${100 * plane.pan[1]}%) scale(${zoom})`);
  }
  byId("view").textContent = `Zoom ${Math.round(100 * zoom)}%`;
}

export function resetView() {
  zoom = 1;
  for (const plane of planes) plane.pan = [0, 0];
  apply();
  resetWindows();
}

/** @param {number} number @param {number[] | undefined} point of that plane, as shares from its top left */
export function setFocus(number, point) {
  planes[number].focus = point?.map((each) => each - 0.5) ?? null;
}

/**
 * Zooming in keeps a point still. Zooming out returns to the centre, which it reaches at 100%.
 * @param {number} factor @param {number[]} [point] on the stage of the plane `number`, measured like the pan
 */
function zoomBy(factor, point, number = -1) {
  const before = zoom;
  zoom = before * factor < 1.001 ? 1 : Math.min(before * factor, MOST_ZOOM);
  for (const [at, plane] of planes.entries()) {
    const still = (at === number && point) ||
      plane.focus?.map((each, axis) => plane.pan[axis] + each * before) || [0, 0];
    plane.pan = plane.pan.map((each, axis) =>
      factor < 1 ? (each * (zoom - 1)) / (before - 1 || 1) : still[axis] + ((each - still[axis]) * zoom) / before,
    );
  }
  apply();
}

/**
 * @param {HTMLElement} stage @param {HTMLElement} layers @param {number} number of its plane
 * @param {(x: number, y: number) => void} onClick gets shares of the picture's sides
 */
export function control(stage, layers, number, onClick) {
  layers.style.transform = `var(--place-${number})`;
  /** @param {number} across @param {number} down */
  const pan = (across, down) => {
    const [x, y] = planes[number].pan;
    planes[number].pan = [x + across / layers.offsetWidth, y + down / layers.offsetHeight];
    apply();
  };
  /** @param {number} across @param {number} down @param {boolean} isShifted */
  const drag = (across, down, isShifted) =>
    (isShifted || isPressed(byId("windowing")) ? dragWindow : pan)(across, down);
  /** @param {number} factor @param {number[]} point in the window */
  const zoomAt = (factor, [x, y]) => {
    const { left, top, width, height } = stage.getBoundingClientRect();
    zoomBy(factor, [(x - left - width / 2) / layers.offsetWidth, (y - top - height / 2) / layers.offsetHeight], number);
  };

  /** @type {Map<number, number[]>} where each finger or the mouse is, while it is down */
  const pointers = new Map();
  let travelled = 0;
  stage.addEventListener("pointerdown", (event) => {
    stage.setPointerCapture(event.pointerId);
    travelled = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
  });
  stage.addEventListener("pointermove", (event) => {
    const [last, now] = [pointers.get(event.pointerId), [event.clientX, event.clientY]];
    if (!last) return;
    const [across, down] = [now[0] - last[0], now[1] - last[1]];
    const other = [...pointers.values()].find((each) => each !== last);
    pointers.set(event.pointerId, now);
    travelled += Math.hypot(across, down);
    if (!other) return drag(across, down, event.shiftKey || event.buttons === 2);
    const [before, after] = [last, now].map(([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1);
    pan(across / 2, down / 2);
    zoomAt(after / before, [(now[0] + other[0]) / 2, (now[1] + other[1]) / 2]);
  });
  stage.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
  stage.addEventListener("click", (event) => {
    const { left, top, width, height } = layers.getBoundingClientRect();
    if (travelled < CLICK_PIXELS) onClick((event.clientX - left) / width, (event.clientY - top) / height);
  });
  stage.addEventListener("contextmenu", (event) => event.preventDefault());
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    // A pinch on a touchpad comes as small turns of the wheel with Control.
    const turns = clamp(event.deltaY / (event.ctrlKey ? 20 : 100), -1, 1);
    zoomAt(ZOOM_STEP ** -turns, [event.clientX, event.clientY]);
  });
  stage.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const arrow = ARROWS[event.key];
    if (arrow) drag(KEY_PIXELS * arrow[0], KEY_PIXELS * arrow[1], event.shiftKey);
    else if (["+", "=", "-"].includes(event.key)) zoomBy(event.key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP);
    else return;
    event.preventDefault();
  });
}

byId("zoom-in").addEventListener("click", () => zoomBy(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => zoomBy(1 / ZOOM_STEP));
byId("windowing").addEventListener("click", () => toggle(byId("windowing")));
byId("reset").addEventListener("click", resetView);
resetView();
