// The order of one scan's requests: the answer and a quick map, then the other maps as they are finished.

import { showAnswer } from "./answer.js";
import * as api from "./api.js";
import { showConcepts } from "./concepts.js";
import { showDecision } from "./decision.js";
import { byId } from "./dom.js";
import { needsFigure, showFigure } from "./figure.js";
import { showLatentMaps, showMaps } from "./panes.js";
import { offerSaving } from "./saving.js";
import { run, showProgress } from "./task.js";
import { SWEEP, showTraversal } from "./traversal.js";
import * as volume from "./volume.js";

const METHODS = ["attention", "grad_cam", "occlusion", "expected_gradients", "deeplift"];

/** @typedef {{frame: number | "all", window: string, target: string, fusion: string}} Choices */

/** @type {{scan: Blob, version: string, window: string} | null} what the volume's frames were made from */
let assessed = null;

/** A result must never stand beside options that it was not made with. @param {boolean} isOtherScan */
export function clear(isOtherScan) {
  if (isOtherScan) byId("result").hidden = true;
  byId("result").classList.add("stale");
  byId("latents").hidden = byId("traversal").hidden = byId("figure").hidden = true;
  offerSaving(null);
}

/**
 * @param {Blob} scan @param {Model} model @param {Choices} choices @param {AbortSignal} signal
 * @param {(label: string) => void} onClass
 */
export async function read(scan, model, { frame, window, target, fusion }, signal, onClass) {
  if (needsFigure(model)) return showFigure(scan, model, { frame, window, target }, signal);
  // The map that the first request gives, and whichever of the others the model's default answer can afford.
  const quick = ["attention", "grad_cam"].find((each) => model.offers.methods.includes(each));
  const methods = METHODS.filter((each) => each === quick || model.standard.methods.includes(each));
  const isQuick = quick !== undefined;
  const asked = { model: model.name, frame, window };
  let result = await (isQuick
    ? api.explain(scan, { ...asked, target, preset: "quick" }, signal)
    : api.predict(scan, asked, signal));
  if (!isQuick && target) result.target = target;
  const { version } = result.model;
  const labels = model.labels.every((each) => each in result.prediction.probabilities)
    ? model.labels
    : Object.keys(result.prediction.probabilities);
  const pinned = { ...asked, model: `${model.name}@${version}` };
  const index = result.frame ?? Number(frame);
  const bitmap = await createImageBitmap(await api.preview(scan, { ...pinned, frame: index }, signal));
  signal.throwIfAborted();
  if (!(assessed?.scan === scan && assessed.version === version && assessed.window === window)) {
    assessed = { scan, version, window };
    volume.setFrames([]);
    volume.setPictures([]);
  }
  if (result.frames) volume.setFrames(result.frames);
  const show = () => {
    showAnswer(result, labels, index, onClass);
    showConcepts(result);
    showMaps(result);
  };
  show();
  volume.openOn(index, bitmap, result.target, frame === "all");
  byId("result").hidden = false;
  byId("result").classList.remove("stale");
  if (isQuick) offerSaving({ scan, options: { ...pinned, target, preset: "quick" }, result });

  const options = { ...pinned, target, fusion, methods: methods.join() };
  const explaining = api.explain(scan, { ...options, stream: "maps" }, signal, ({ progress, attribution }) => {
    if (progress) showProgress(progress);
    if (!attribution || attribution.latent !== null || attribution.method === quick) return;
    result = { ...result, attributions: [...result.attributions, attribution] };
    showMaps(result);
  });
  [result] = await Promise.all([explaining, volume.lacksPictures() && fetchFrames(scan, pinned, signal)]);
  signal.throwIfAborted();
  show();
  offerSaving({ scan, options, result });
  showDecision(result, labels, (latents) => {
    showLatentMaps(latents);
    byId("traversal").hidden = true;
    if (!model.offers.include.includes("traversals")) return;
    run(async (later) =>
      showTraversal(await api.explain(scan, { ...pinned, frame: index, ...SWEEP, latents }, later), labels, model),
    );
  });
}

/** @param {Blob} scan @param {Options} options @param {AbortSignal} signal */
async function fetchFrames(scan, options, signal) {
  const pictures = await api.parts(await api.preview(scan, { ...options, frame: "all" }, signal));
  signal.throwIfAborted();
  volume.setPictures(pictures);
}
