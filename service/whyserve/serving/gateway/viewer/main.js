// The page's controls: the server's key, the model, the scan and the options.

import * as api from "./api.js";
import { byId, html, input, select, within } from "./dom.js";
import { dropped, named, zip } from "./files.js";
import { clear, read } from "./reading.js";
import { run } from "./task.js";
import { resetView } from "./view.js";
import { shownFrame } from "./volume.js";
import { FUSIONS } from "./words.js";

/** @type {Model[]} */
let served = [];
/** @type {Promise<Blob> | null} */
let scan = null;

const chosenModel = () => served.find((model) => model.name === select("model").value);

/** It keeps its value if that is still among them. @param {string} id @param {string[][]} entries each a value and its text */
function fill(id, entries) {
  const { value } = select(id);
  select(id).replaceChildren(...entries.map(([each, text = each]) => html("option", { value: each }, text)));
  if (entries.some(([each]) => each === value)) select(id).value = value;
}

function choices() {
  const [target, fusion, frame, window] = [select("target"), select("fusion"), input("frame"), input("window")].map(
    (each) => each.value.trim(),
  );
  const shown = Object.entries({ class: target, fusion: select("fusion").selectedIndex > 0 && fusion, frame, window });
  const text = shown.flatMap(([name, value]) => (value ? [`${name} ${value}`] : [])).join(", ");
  byId("chosen").textContent = text && `: ${text}`;
  return { target, fusion, window, frame: frame ? Number(frame) - 1 : /** @type {const} */ ("all") };
}

function resetChoices() {
  input("frame").value = input("window").value = "";
  select("target").selectedIndex = select("fusion").selectedIndex = 0;
}

/** @param {AbortSignal} signal */
async function explain(signal) {
  const [model, chosen] = [chosenModel(), choices()];
  if (!scan || !model) return;
  if (!input("frame").checkValidity())
    throw new api.Problem({ code: "bad_option", detail: "A frame is a whole number from 1." });
  await read(await scan, model, chosen, signal, (label) => {
    select("target").value = label;
    start();
  });
}

function start(isOtherScan = false) {
  if (!served.length) return connect();
  clear(isOtherScan);
  run(explain, connect);
}

function showModel() {
  const model = chosenModel();
  byId("about").textContent = model?.description ?? "";
  fill("target", [["", "the predicted one"], ...(model?.labels ?? []).map((label) => [label])]);
  fill(
    "fusion",
    (model?.offers.fusion ?? []).map((name) => [name, FUSIONS[name]]),
  );
}

/** The server may have restarted with other models. No other ever takes the place of the chosen one. */
function connect() {
  clear(false);
  run(async (signal) => {
    const [listing, before] = [await api.models(), select("model").value];
    served = listing.models;
    fill(
      "model",
      served.map((model) => [model.name]),
    );
    select("model").value =
      before || (scan && select("model").dataset.lost ? "" : (listing.default ?? served[0]?.name));
    for (const sample of byId("samples").querySelectorAll("button")) {
      sample.hidden = !served.some((model) => model.name === sample.dataset.model);
    }
    byId("samples").hidden = !byId("samples").querySelector("button:not([hidden])");
    byId("key-form").hidden = true;
    showModel();
    if (!chosenModel()) {
      select("model").dataset.lost = "true";
      throw new api.Problem({ code: "model_gone", detail: "The server no longer has that model. Choose another." });
    }
    await explain(signal);
  }, connect);
}

/** @param {[string, Blob][]} files */
function open(files) {
  if (!files.length) return;
  if (scan) resetChoices(); // They were chosen for the last scan.
  scan = files.length > 1 ? zip(files) : Promise.resolve(files[0][1]);
  byId("file-name").textContent = files.length > 1 ? `${files.length} files` : files[0][0];
  resetView();
  start(true);
}

/** @param {EventTarget} target @param {string} type @param {(event: Event) => void} action */
function on(target, type, action) {
  target.addEventListener(type, (event) => {
    event.preventDefault();
    action(event);
  });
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
on(byId("model"), "change", () => {
  showModel();
  select("target").value = "";
  start(true);
});
on(byId("key-form"), "submit", () => {
  api.setKey(input("key").value.trim());
  connect();
});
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
  const { src, alt } = within(sample, "img", HTMLImageElement);
  const file = fetch(src).then((response) => response.blob());
  on(sample, "click", async () => {
    select("model").value = sample.dataset.model ?? "";
    showModel();
    open([[alt, await file]]);
  });
}
connect();
