// The served models, and the options that the chosen one takes.

import * as api from "./api.js";
import { byId, fillSelect, input, select } from "./dom.js";
import { Problem } from "./problem.js";
import { FUSIONS } from "./words.js";

/** @typedef {{frame: number | "", window: string, target: string, fusion: string}} Choices with "" for a default */

/** @type {Model[]} */
let served = [];
/** The chosen model's name. If the server loses that model, no other takes its place unasked. */
let wanted = "";

export const chosenModel = () => served.find((model) => model.name === wanted);
/** @param {Model} model */
export const isVolumetric = (model) => [model.input.size].flat().length === 3;

/** @param {string} name */
export function chooseModel(name) {
  if (name !== wanted) select("target").value = "";
  select("model").value = wanted = name;
  const model = chosenModel();
  byId("about").textContent = model?.description ?? "";
  if (!model) return;
  fillSelect("target", [["", "the predicted one"], ...model.labels.map((label) => [label])]);
  fillSelect(
    "fusion",
    model.offers.fusion.map((fusion) => [fusion, FUSIONS[fusion]]),
  );
  // A 3-D model takes every frame at once, and a model of real values sets its own scale.
  input("frame").disabled = isVolumetric(model);
  input("window").disabled = model.input.steps[0]._target_ !== "Display";
  for (const each of [input("frame"), input("window")]) if (each.disabled) each.value = "";
}

/** The server may have restarted with other models. */
export async function refreshModels() {
  const listing = await api.models();
  served = listing.models;
  fillSelect(
    "model",
    served.map((model) => [model.name]),
  );
  chooseModel(wanted || (listing.default ?? served[0]?.name ?? ""));
  for (const sample of byId("samples").querySelectorAll("button")) {
    sample.hidden = !served.some((model) => model.name === sample.dataset.model);
  }
  byId("samples").hidden = !byId("samples").querySelector("button:not([hidden])");
  if (!chosenModel())
    throw new Problem({ code: "model_gone", detail: "The server no longer has that model. Choose another." });
}

/** The options, which are also summed up where they show while their panel is closed. @returns {Choices} */
export function choices() {
  const [target, fusion] = [select("target").value, select("fusion").value];
  const [frame, window] = [input("frame"), input("window")].map((each) => (each.disabled ? "" : each.value.trim()));
  const shown = Object.entries({ class: target, fusion: select("fusion").selectedIndex > 0 && fusion, frame, window });
  const text = shown.flatMap(([name, value]) => (value ? [`${name} ${value}`] : [])).join(", ");
  byId("chosen").textContent = text && `: ${text}`;
  if (!input("frame").checkValidity())
    throw new Problem({ code: "bad_option", detail: "A frame is a whole number from 1." });
  return { target, fusion, window, frame: frame ? Number(frame) - 1 : "" };
}

export function resetChoices() {
  input("frame").value = input("window").value = "";
  select("target").selectedIndex = select("fusion").selectedIndex = 0;
}
