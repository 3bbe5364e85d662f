/** A failure that has a message for the reader. The server's codes are kept, and the page adds a few of its own. */
export class Problem extends Error {
  /** @param {{code: string, detail: string}} problem */
  constructor({ code, detail }) {
    super(detail);
    this.code = code;
  }
}
