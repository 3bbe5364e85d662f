// The page's controls: opening a scan, and reading it again when the model or an option changes.

import { byId, input, on, select, within } from "./dom.js";
import { dropped, named } from "./files.js";
import { shownFrame } from "./frames.js";
import { choices, chooseModel, chosenModel, refreshModels, resetChoices } from "./models.js";
import { Problem } from "./problem.js";
import { hideResult, markStale, read } from "./reading.js";
import { Scan } from "./scan.js";
import { suggest, withdrawSuggestions } from "./suggestions.js";
import { run } from "./task.js";
import { resetView } from "./view.js";

/** @type {Scan | null} */
let scan = null;

/** @param {AbortSignal} signal */
async function explain(signal) {
  const [own, model, chosen] = [scan, chosenModel(), choices()];
  if (!own || !model) return;
  const onUnsuited = () =>
    suggest(own, { model: model.name, frame: chosen.frame }, (name) => {
      select("model").focus();
      changeModel(name, true);
    });
  /** @param {string} label */
  const onClass = (label) => {
    select("target").value = label;
    start();
  };
  try {
    await read(own, model, chosen, signal, { onClass, onUnsuited });
  } catch (error) {
    const code = error instanceof Problem && !signal.aborted ? error.code : "";
    if (code === "unsuitable_image") onUnsuited();
    if (code === "unknown_model") await refreshModels();
    throw error;
  }
}

function start(isListed = Boolean(chosenModel())) {
  markStale();
  withdrawSuggestions();
  run(
    async (signal) => {
      if (!isListed) await refreshModels();
      signal.throwIfAborted();
      await explain(signal);
    },
    () => start(false),
  );
}

/** @param {string} name @param {boolean} mayBeNew It may have been deployed since the page listed the models. */
function changeModel(name, mayBeNew) {
  chooseModel(name);
  start(!mayBeNew);
}

/** @param {[string, Blob][]} files */
function open(files) {
  if (!files.length) return;
  if (scan) resetChoices(); // They were chosen for the last scan.
  scan = new Scan(files);
  byId("file-name").textContent = scan.title;
  document.body.classList.add("has-scan");
  hideResult();
  resetView();
  start();
}

/** @param {number | null} index */
function chooseFrame(index) {
  input("frame").value = index === null ? "" : String(index + 1);
  input("position").focus();
  start();
}

on(byId("request"), "submit", () => {});
on(byId("options"), "change", () => start());
on(byId("explain-frame"), "click", () => chooseFrame(shownFrame()));
on(byId("whole"), "click", () => chooseFrame(null));
on(byId("model"), "change", () => changeModel(select("model").value, false));
for (const picker of [input("file"), input("folder")]) {
  on(picker, "change", () => {
    open(named(picker.files));
    picker.value = ""; // so that the same file can be chosen again
  });
}
on(document, "dragover", () => document.body.classList.add("dragging"));
on(document, "dragleave", () => document.body.classList.remove("dragging"));
on(document, "drop", async (event) => {
  document.body.classList.remove("dragging");
  if (event instanceof DragEvent && event.dataTransfer) open(await dropped(event.dataTransfer));
});
for (const sample of byId("samples").querySelectorAll("button")) {
  const { src } = within(sample, "img", HTMLImageElement);
  const file = fetch(src).then((response) => response.blob());
  on(sample, "click", async () => {
    chooseModel(sample.dataset.model ?? "");
    open([[src.slice(src.lastIndexOf("/") + 1), await file]]);
  });
}
start();
