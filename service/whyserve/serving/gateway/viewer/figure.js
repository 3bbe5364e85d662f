// The panes draw one picture with probabilities. Any other kind of model is shown by the server's report figure.
import * as api from "./api.js";
import { byId } from "./dom.js";

/** @param {Model} model */
export function needsFigure({ task, input }) {
  return task === "regression" || input.sequences.length > 0 || [input.size].flat().length === 3;
}

/** @param {Blob} scan @param {Model} model @param {Options} options @param {AbortSignal} signal */
export async function showFigure(scan, model, options, signal) {
  byId("result").hidden = true;
  /** @type {Options} */
  const light = model.offers.methods.includes("grad_cam") ? { preset: "quick" } : { fusion: "none", include: "none" };
  const { verdict } = await api.predict(
    scan,
    { model: model.name, frame: options.frame, window: options.window },
    signal,
  );
  const figure = await api.explainAs(scan, { ...options, ...light, model: model.name }, signal, "image/png");
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onload = resolve;
    reader.readAsDataURL(figure);
  });
  signal.throwIfAborted();
  byId("figure-verdict").textContent = `${verdict.headline}. ${verdict.detail}`;
  byId("figure-image").setAttribute("src", String(reader.result));
  byId("figure").hidden = false;
}
