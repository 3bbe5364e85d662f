// The multi-output decision plot, laid out as in figures/decision.py.

import { likeliest } from "./answer.js";
import { byId, drawing, html, styled, svg } from "./dom.js";
import { fieldOf } from "./fields.js";
import { latentTitle, scoresOf } from "./words.js";

const COLOURS = [
  "#5aa9e6",
  "#ff9f45",
  "#5cc96b",
  "#ff6b6b",
  "#b794f4",
  "#c9a38b",
  "#f687c8",
  "#b8bcc6",
  "#d6d65a",
  "#4fd6e0",
];
const [WIDTH, LEFT, ROW, AXIS] = [440, 112, 26, 20];

/** @type {number | null} */
let chosen = null;

/** @param {number | null} latent */
export function markLatent(latent) {
  chosen = latent;
  for (const row of drawing("decision").querySelectorAll(".latent")) {
    row.setAttribute("aria-pressed", String(row.getAttribute("data-latent") === String(latent)));
  }
}

/** @param {number} low @param {number} high */
function ticks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = power * ([1, 2, 5].find((factor) => (high - low) / (power * factor) <= 6) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

/** @param {Result} result @param {number} latent @param {number} row @param {(latent: number) => void} onChoice */
function latentRow(result, latent, row, onChoice) {
  const title = latentTitle(result, latent);
  const group = svg(
    "g",
    {
      class: "latent",
      "data-latent": latent,
      role: "button",
      tabindex: 0,
      "aria-label": title,
      "aria-pressed": latent === chosen,
    },
    svg("title", {}, title),
    svg("rect", { y: row * ROW, width: WIDTH, height: ROW }),
    svg("text", { x: 6, y: (row + 0.68) * ROW }, title.length > 16 ? `${title.slice(0, 15)}…` : title),
  );
  const choose = (/** @type {Event} */ event) => {
    event.preventDefault();
    markLatent(latent);
    onChoice(latent);
  };
  group.addEventListener("click", choose);
  group.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && choose(event));
  return group;
}

/** @param {Result} result @param {string[]} labels @param {(latent: number) => void} onChoice */
export function showDecision(result, labels, onChoice) {
  const found = result.attributions.find((each) => each.path === "latent_to_prediction" && each.base_values);
  byId("latents").hidden = !found;
  if (!found?.base_values) return;
  const bases = found.base_values;
  const [values, count] = [fieldOf(found.values).values, found.values.shape[1]];
  const weight = (/** @type {number} */ latent) =>
    labels.reduce((sum, _, at) => sum + Math.abs(values[at * count + latent]), 0);
  const order = [...Array(count).keys()].sort((a, b) => weight(b) - weight(a));
  const target = labels.indexOf(result.target);
  const shown = likeliest(
    labels.map((label) => scoresOf(result.prediction)[label]),
    target,
  );
  const lines = shown.map((at) =>
    order.reduceRight((line, latent) => line.concat(line[line.length - 1] + values[at * count + latent]), [bases[at]]),
  );
  const [least, most] = [Math.min(...lines.flat()), Math.max(...lines.flat())];
  const margin = 0.05 * (most - least) || 1;
  const [low, high, bottom] = [least - margin, most + margin, count * ROW];
  const x = (/** @type {number} */ value) => LEFT + ((value - low) / (high - low)) * (WIDTH - LEFT);
  drawing("decision").setAttribute("viewBox", `0 0 ${WIDTH} ${bottom + AXIS}`);
  drawing("decision").replaceChildren(
    ...ticks(low, high).flatMap((tick) => [
      svg("line", { x1: x(tick), x2: x(tick), y2: bottom }),
      svg("text", { x: x(tick), y: bottom + 15, "text-anchor": "middle" }, String(Number(tick.toPrecision(3)))),
    ]),
    ...order.map((latent, row) => latentRow(result, latent, row, onChoice)),
    ...lines.map((line, number) =>
      svg("polyline", {
        points: line.map((value, step) => `${x(value)},${bottom - step * ROW}`).join(" "),
        stroke: COLOURS[number],
        "stroke-width": shown[number] === target ? 3.5 : 1.5,
      }),
    ),
  );
  const keys = shown.map((at, number) => styled(html("span", {}, `━ ${labels[at]}`), { color: COLOURS[number] }));
  byId("classes").replaceChildren(...keys);
}
