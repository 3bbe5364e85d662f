// Saving the whole explanation of what is on the page. The server keeps nothing, so it explains the scan again.
// A save that has begun goes on, whatever the reader does meanwhile, and has a line of its own that says how it ended.

import * as api from "./api.js";
import { actionButton, byId, html } from "./dom.js";
import { download, zip } from "./files.js";
import { askForKey } from "./key.js";
import { Problem } from "./problem.js";

/**
 * @typedef {object} Saveable
 * @property {import("./scan.js").Scan} scan @property {Options} options
 * @property {number | null} frame the one that is explained, if the scan has several
 * @property {Result | null} result once every map is finished
 */

const DICOM_NAMES = ["capture.dcm", "report.dcm", "segmentation.dcm"];

/** @type {Record<string, [string, string, (what: Saveable) => Promise<Blob>]>} each button's title, file and maker */
const KINDS = {
  "save-report": ["Report", "report.png", ({ scan, options }) => api.explainAs(scan, options, "image/png")],
  "save-json": [
    "JSON",
    "result.json",
    async ({ scan, options, result }) =>
      result ? new Blob([JSON.stringify(result)]) : api.explainAs(scan, options, "application/json"),
  ],
  "save-dicom": [
    "DICOM results",
    "dicom.zip",
    async ({ scan, options }) => {
      const files = await api.parts(await api.explainAs(scan, options, 'multipart/related; type="application/dicom"'));
      return zip(files.map((file, at) => [DICOM_NAMES[at], file]));
    },
  ],
  "save-nifti": [
    "Main map as NIfTI",
    "map.nii.gz",
    ({ scan, options }) => api.explainAs(scan, options, "application/x-nifti"),
  ],
};

/** @type {Saveable | null} */
let shown = null;

/** @param {Saveable | null} what null while there is nothing that these options have explained */
export function offerSaving(what) {
  shown = what;
  for (const [id, [title]] of Object.entries(KINDS)) {
    byId(id).toggleAttribute("disabled", !what);
    if (what) byId(id).textContent = what.frame === null ? title : `${title} of frame ${what.frame + 1}`;
  }
}

/** @param {Saveable} what @param {string} ending @param {(what: Saveable) => Promise<Blob>} make */
async function save(what, ending, make) {
  const { scan, frame, options } = what;
  const name = [scan.stem, frame === null ? "" : `frame-${frame + 1}`, options.target, ending]
    .filter(Boolean)
    .join("-");
  const line = html("li", {}, `Making ${name}, with all its maps…`);
  for (const done of byId("saves").querySelectorAll(".saved")) done.remove();
  byId("saves").append(line);
  try {
    download(await make(what), name);
    line.textContent = `Saved ${name}. `;
    line.className = "saved";
  } catch (error) {
    line.textContent = `${name} was not saved. ${/** @type {Error} */ (error).message} `;
    line.className = "failed";
    if (error instanceof Problem && error.code === "unauthorized") {
      askForKey(line, () => {
        line.remove();
        save(what, ending, make);
      });
    }
  }
  line.append(actionButton(() => line.remove(), "Dismiss"));
}

for (const [id, [, ending, make]] of Object.entries(KINDS)) {
  byId(id).addEventListener("click", () => shown && save(shown, ending, make));
}
