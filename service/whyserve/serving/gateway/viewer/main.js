// The page's controls, and the order of its requests.

import * as api from "./api.js";
import { showDecision } from "./decision.js";
import { byId, html, percent, showBars } from "./dom.js";
import { applyOpacity, clearMap, offerMaps, showScan } from "./maps.js";
import { SWEEP, showTraversal } from "./traversal.js";

let served = [];
let scan = null;
let current = new AbortController();

const chosenModel = () => served.find((model) => model.name === byId("model").value);

function fill(select, values, first = []) {
  select.replaceChildren(...first, ...values.map((value) => html("option", { value }, value)));
}

// One task runs at a time. Starting another cancels it, here and on the server.
async function run(task) {
  current.abort();
  const own = (current = new AbortController());
  byId("error").textContent = "";
  byId("status").textContent = "Sending…";
  byId("progress").removeAttribute("value");
  byId("progress").hidden = byId("cancel").hidden = false;
  let ending = "";
  try {
    await task(own.signal);
  } catch (error) {
    if (own.signal.aborted) ending = "Cancelled.";
    else byId("error").textContent = error instanceof api.Problem ? error.message : `The request failed: ${error.message}`;
    if (error.code === "unauthorized") byId("key-form").hidden = false;
    own.abort();
  }
  if (own !== current) return;
  byId("status").textContent = ending;
  byId("progress").hidden = byId("cancel").hidden = true;
}

function showProgress({ stage, done, total }) {
  Object.assign(byId("progress"), { max: total, value: done });
  byId("status").textContent = stage === "queued" ? "Waiting for the explainer…" : `${stage}: ${done} of ${total}`;
}

function showPrediction({ prediction, warnings, model }, labels) {
  const named = (prediction.findings ?? [prediction.label]).map((label) => `${label} (${percent(prediction.probabilities[label])})`);
  byId("label").textContent = named.join(", ") || "No finding reaches its threshold";
  showBars(byId("probabilities"), labels, labels.map((label) => prediction.probabilities[label]));
  byId("warnings").replaceChildren(...warnings.map((warning) => html("li", {}, warning.message)));
  byId("version").textContent = `Model ${model.name}, version ${model.version}`;
  byId("prediction").hidden = false;
}

function explain() {
  if (!scan || !chosenModel()) return;
  const [image, { name, labels }] = [scan, chosenModel()];
  const reading = { model: name, frame: byId("frame").value, window: byId("window").value.trim() };
  const options = { ...reading, target: byId("target").value, fusion: byId("fusion").value };
  for (const id of ["prediction", "picture", "latents", "traversal"]) byId(id).hidden = true;
  byId("explain").disabled = false;
  clearMap();
  run(async (signal) => {
    const [predicted, bitmap] = await Promise.all([api.predict, api.preview].map((ask) => ask(image, reading, signal)));
    signal.throwIfAborted();
    showPrediction(predicted, labels);
    showScan(bitmap);
    const result = await api.explain(image, options, signal, showProgress);
    showPrediction(result, labels);
    offerMaps(result, null);
    showDecision(result, labels, (latents) => {
      offerMaps(result, latents);
      byId("traversal").hidden = true;
      run(async (later) => showTraversal(await api.explain(image, { ...reading, ...SWEEP, latents }, later), labels));
    });
  });
}

function open(file, name) {
  if (scan) byId("frame").value = byId("window").value = ""; // They were chosen for the last file.
  scan = file;
  byId("file-name").textContent = name;
  explain();
}

function showModel() {
  const model = chosenModel();
  byId("about").textContent = model.description;
  fill(byId("target"), model.labels, [html("option", { value: "" }, "the predicted one")]);
  fill(byId("fusion"), model.offers.fusion);
}

function connect() {
  run(async () => {
    const listing = await api.models();
    served = listing.models;
    fill(byId("model"), served.map((model) => model.name));
    byId("model").value = listing.default ?? served[0].name;
    byId("samples").hidden = !served.some((model) => model.name === "digits");
    byId("key-form").hidden = true;
    showModel();
    explain();
  });
}

function on(target, type, action) {
  target.addEventListener(type, (event) => {
    event.preventDefault();
    action(event);
  });
}

on(byId("request"), "submit", explain);
on(byId("cancel"), "click", () => current.abort());
on(byId("opacity"), "input", applyOpacity);
on(byId("model"), "change", () => {
  showModel();
  explain();
});
on(byId("key-form"), "submit", () => {
  api.setKey(byId("key").value.trim());
  connect();
});
on(byId("file"), "change", ({ target }) => {
  if (target.files.length) open(target.files[0], target.files[0].name);
  target.value = ""; // so that the same file can be chosen again
});
on(document, "dragover", () => document.body.classList.add("dragging"));
on(document, "dragleave", () => document.body.classList.remove("dragging"));
on(document, "drop", ({ dataTransfer: { files } }) => {
  document.body.classList.remove("dragging");
  if (files.length) open(files[0], files[0].name);
});
for (const sample of byId("samples").querySelectorAll("img")) {
  on(sample.parentNode, "click", async () => {
    byId("model").value = "digits";
    showModel();
    open(await (await fetch(sample.src)).blob(), sample.alt);
  });
}
connect();
