// The files that the reader has opened. The server never says a file's name, so the page puts it into the messages.

import { namesInZip, zip } from "./files.js";
import { Problem } from "./problem.js";

const PLACE = /File (\d+) of the series, counting from 0/;

export class Scan {
  /** @type {Promise<Blob> | undefined} */
  #body;

  /** @param {[string, Blob][]} files each with its path */
  constructor(files) {
    this.files = files;
    const [first, ...below] = files[0][0].split("/");
    const isFolder = below.length > 0 && files.every(([path]) => path.startsWith(`${first}/`));
    /** What saved files are named after: the folder, or else the first file. */
    this.stem = isFolder ? first : first.replace(/\.[a-z]\w{1,4}(\.gz)?$/i, "");
    this.title = files.length > 1 ? `${isFolder ? `${first}: ` : ""}${files.length} files` : files[0][0];
  }

  /** One file, or a zip of several. */
  async body() {
    this.#body ??= this.files.length > 1 ? zip(this.files) : Promise.resolve(this.files[0][1]);
    try {
      return await this.#body;
    } catch (error) {
      await this.check();
      throw error;
    }
  }

  /** A browser reads a file from the disk again for each request, and reports a lost one as a lost connection. */
  async check() {
    for (const [path, blob] of this.files) {
      await blob
        .slice(0, 1)
        .arrayBuffer()
        .catch(() => {
          const detail = `“${path}” has been moved, changed or deleted since it was opened. Open it again.`;
          throw new Problem({ code: "file_gone", detail });
        });
    }
  }

  /** The server's message, with a file's name where it gives the file's place. @param {string} message */
  async named(message) {
    const place = PLACE.exec(message);
    if (!place) return message;
    const names = this.files.length > 1 ? this.files.map(([path]) => path) : await namesInZip(this.files[0][1]);
    // With a zip among the files, the place may be one in that zip.
    const name = names.some((each) => /\.zip$/i.test(each)) ? undefined : names[Number(place[1])];
    return name === undefined ? message : message.replace(PLACE, () => `“${name}”`);
  }
}
