// The order of one scan's requests: the answer and a first look, the scan's pictures, and then the other maps.

import { showAnswer } from "./answer.js";
import * as api from "./api.js";
import { showConcepts } from "./concepts.js";
import { showDecision } from "./decision.js";
import { byId } from "./dom.js";
import { bestFrame, closeFrames, openFrame, setPictures } from "./frames.js";
import { isVolumetric } from "./models.js";
import { clearPanes, keepMaps, showMaps } from "./panes.js";
import { followPeak, goToConcept, openPlanes } from "./planes.js";
import { Problem } from "./problem.js";
import { offerSaving } from "./saving.js";
import { forgetSequence, showSequences } from "./sequences.js";
import { showProgress } from "./task.js";
import { closeLatent, openLatent } from "./traversal.js";
import { scoresOf } from "./words.js";

/** @typedef {import("./scan.js").Scan} Scan */
/** @typedef {import("./models.js").Choices} Choices */
/** @typedef {{onClass: (label: string) => void, onUnsuited: () => void}} Handlers */
/**
 * @typedef {object} Look the first answer, and what the later requests need of it
 * @property {Result} result @property {Options} asked the model's version, the frame and the window
 * @property {number} index of the explained frame
 * @property {Result | null} answer the volume's, where `result` is for another of its frames than the key frame
 */

const BUNDLES_FUSION = "rbm"; // With any other, that fusion is the main map.

/** @type {{key: string, answer: Result | null, preview: Preview | null}} all frames' answers and pictures, by one model in one window */
let volume = { key: "", answer: null, preview: null };
/** @type {{key: string, look: Look, isFinished: boolean} | null} the reading on the page */
let onPage = null;

/** A result must never stand beside options that it was not made with. */
export function markStale() {
  byId("result").classList.add("stale");
  byId("latents").inert = true;
  offerSaving(null);
}

/** For another scan. */
export function hideResult() {
  byId("result").hidden = true;
  [volume, onPage] = [{ key: "", answer: null, preview: null }, null];
  keepMaps(false);
  forgetSequence();
}

/** The map that comes from the prediction's own pass. @param {Model} model */
const quickMethod = (model) => ["attention", "grad_cam"].find((each) => model.offers.methods.includes(each));

/** @param {Scan} scan @param {Model} model @param {Choices} choices @param {AbortSignal} signal @param {Handlers} handlers */
export async function read(scan, model, choices, signal, { onClass, onUnsuited }) {
  const { fusion, ...others } = choices;
  const key = JSON.stringify([model.version, others]);
  // Another fusion changes only one map, so the view stays. A finished result stays too, until the new one is whole.
  if (onPage?.key !== key) onPage = null;
  const isHeld = onPage?.isFinished ?? false;
  if (isHeld) keepMaps(true);
  const look = onPage?.look ?? (await firstLook(scan, model, choices, signal));
  const { asked, index, answer } = look;
  if ((answer ?? look.result).warnings.some((each) => each.code === "out_of_distribution")) onUnsuited();
  const scores = scoresOf(look.result.prediction);
  const labels = model.labels.every((each) => each in scores) ? model.labels : Object.keys(scores);
  const quick = quickMethod(model);
  const options = {
    ...asked,
    target: choices.target,
    fusion,
    methods: [...model.standard.methods, quick ?? []].flat().join(),
  };

  /** @param {Result} result @param {boolean} isWhole */
  const show = (result, isWhole) => {
    showAnswer(answer ?? result, labels, result.target, index, onClass);
    showConcepts(result, isVolumetric(model) ? goToConcept : null);
    showSequences(model.input.sequences, result);
    showMaps(result);
    if (isVolumetric(model) && !isHeld) followPeak(result);
    offerSaving({ scan, options, frame: result.frame_count ? index : null, result: isWhole ? result : null });
    byId("result").classList.remove("stale");
    byId("result").hidden = false;
  };

  let partial = { ...look.result, main: /** @type {number | undefined} */ (undefined) };
  if (!onPage) await openScan(scan, model, look, choices.frame !== "", signal);
  const own = { key, look, isFinished: isHeld };
  onPage = own;
  if (!isHeld) show(partial, false);
  const main = fusion === BUNDLES_FUSION ? model.standard.main : fusion;
  const explaining = api.explain(scan, { ...options, stream: "maps" }, signal, ({ progress, attribution }) => {
    if (progress) showProgress(progress);
    if (isHeld || attribution?.path !== "image_to_prediction") return;
    const attributions = attribution.method === quick ? partial.attributions : [...partial.attributions, attribution];
    const at = attributions.findIndex((each) => each.method === main);
    partial = { ...partial, attributions, main: at < 0 ? undefined : at };
    showMaps(partial);
    if (isVolumetric(model) && attribution.method === main) followPeak(partial);
  });
  const finishing = explaining.then((result) => {
    show(result, true);
    const source = { scan, options: { ...asked, frame: isVolumetric(model) ? "" : index }, model, labels };
    showDecision(result, labels, (latent) => openLatent(latent, source));
    own.isFinished = true;
  });
  // The maps do not depend on the other frames' pictures, so neither waits for the other, or fails with it.
  const outcomes = await Promise.allSettled([finishing, fetchFrames(scan, asked, signal)]);
  if (!signal.aborted) byId("latents").inert = outcomes[0].status === "rejected";
  const [failure] = outcomes.flatMap((outcome) => (outcome.status === "rejected" ? [outcome.reason] : []));
  if (failure?.code === "unknown_model" && !signal.aborted) onPage = null; // The server has dropped this version.
  if (failure) throw failure;
}

/** @param {Scan} scan @param {Model} model @param {Choices} choices @param {AbortSignal} signal @returns {Promise<Look>} */
async function firstLook(scan, model, { frame, window, target }, signal) {
  /** @param {Options} asked */
  const ask = async (asked) => {
    if (quickMethod(model)) return api.explain(scan, { ...asked, target, preset: "quick" }, signal);
    const result = await api.predict(scan, asked, signal);
    return { ...result, target: target || result.target };
  };
  /** @param {string} version */
  const keyOf = (version) => JSON.stringify([version, window]);
  let best = frame === "" && volume.key === keyOf(model.version) ? bestFrame(volume.answer, target) : undefined;
  let result = await ask({
    model: best === undefined ? model.name : `${model.name}@${model.version}`,
    frame: best ?? frame,
    window,
  });
  signal.throwIfAborted();
  const { version } = result.model;
  const pinned = { model: `${model.name}@${version}`, window };
  if (volume.key !== keyOf(version)) volume = { key: keyOf(version), answer: null, preview: null };
  const own = volume;
  if (result.frames) {
    own.answer = result;
    best = bestFrame(result, target);
    if (best !== undefined) result = await ask({ ...pinned, frame: best });
  } else if (result.frame_count && !own.answer) {
    // The volume's controls need every frame's answer. One frame can be read even where the whole volume is refused.
    own.answer = await api.predict(scan, { ...pinned, frame: "all" }, signal).catch((error) => {
      if (error instanceof Problem) return null;
      throw error;
    });
  }
  const index = result.frame ?? best ?? (frame === "" ? 0 : frame);
  return { result, asked: { ...pinned, frame: best ?? frame }, index, answer: best === undefined ? null : own.answer };
}

/** Puts the explained frame, or a 3-D model's planes, on the page. @param {Scan} scan @param {Model} model @param {Look} look @param {boolean} isAlone @param {AbortSignal} signal */
async function openScan(scan, model, { result, asked, index }, isAlone, signal) {
  const preview = isVolumetric(model)
    ? (volume.preview ?? (await api.preview(scan, asked, signal)))
    : await api.preview(scan, { ...asked, frame: index }, signal);
  signal.throwIfAborted();
  closeLatent();
  clearPanes();
  byId("latents").hidden = true;
  byId("to-peak").hidden = byId("save-nifti").hidden = !preview.space;
  if (preview.space) {
    volume.preview = preview;
    closeFrames();
    openPlanes(preview.frames, preview.space, result.geometry, [model.input.size].flat());
  } else {
    openFrame(
      { index, pictures: preview.frames[0], result, isAlone },
      volume.answer?.frames ?? [],
      volume.preview?.frames ?? [],
    );
  }
}

/** The pictures of a 2-D model's other frames. @param {Scan} scan @param {Options} asked @param {AbortSignal} signal */
async function fetchFrames(scan, asked, signal) {
  if (volume.preview || (volume.answer?.frames?.length ?? 0) < 2) return;
  const preview = await api.preview(scan, { ...asked, frame: "all" }, signal);
  signal.throwIfAborted();
  volume.preview = preview;
  setPictures(preview.frames);
}
