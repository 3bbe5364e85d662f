// Saving what is on the page. The server keeps nothing, so it explains the scan again to draw a figure.

import * as api from "./api.js";
import { byId } from "./dom.js";
import { download, zip } from "./files.js";

/** @type {{scan: Blob, options: Options, result: Result} | null} */
let shown = null;
let current = new AbortController();

const DICOM_NAMES = ["capture.dcm", "report.dcm", "segmentation.dcm"];

/** @type {Record<string, [string, (what: NonNullable<typeof shown>, signal: AbortSignal) => Promise<Blob>]>} */
const KINDS = {
  "save-json": ["result.json", async ({ result }) => new Blob([JSON.stringify(result)], { type: "application/json" })],
  "save-report": ["report.png", ({ scan, options }, signal) => api.explainAs(scan, options, signal, "image/png")],
  "save-dicom": [
    "dicom.zip",
    async ({ scan, options }, signal) => {
      const files = await api.parts(
        await api.explainAs(scan, options, signal, 'multipart/related; type="application/dicom"'),
      );
      return zip(files.map((file, at) => [DICOM_NAMES[at], file]));
    },
  ],
};

/** @param {typeof shown} what null while there is nothing that these options have explained */
export function offerSaving(what) {
  shown = what;
  for (const id of Object.keys(KINDS)) byId(id).toggleAttribute("disabled", !what);
  if (what) return;
  current.abort();
  current = new AbortController();
  byId("saving").textContent = "";
}

for (const [id, [name, make]] of Object.entries(KINDS)) {
  byId(id).addEventListener("click", async () => {
    if (!shown) return;
    const { signal } = current;
    byId("saving").textContent = "Making it. That can take as long as the maps did.";
    try {
      download(await make(shown, signal), `whyserve-${name}`);
      byId("saving").textContent = `Saved whyserve-${name}.`;
    } catch (error) {
      if (!signal.aborted) byId("saving").textContent = `It was not saved. ${/** @type {Error} */ (error).message}`;
    }
  });
}
