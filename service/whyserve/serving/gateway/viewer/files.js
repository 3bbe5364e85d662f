// Files on their way in and out. Several travel as one zip, which keeps their names.

const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});

/** @param {Uint8Array} bytes */
function crc32(bytes) {
  let crc = -1;
  for (let at = 0; at < bytes.length; at++) crc = CRC_TABLE[(crc ^ bytes[at]) & 0xff] ^ (crc >>> 8);
  return ~crc >>> 0;
}

/** Little-endian fields of 16 bits. @param {number[]} values */
const fields = (...values) => Uint8Array.from(values.flatMap((value) => [value & 0xff, (value >>> 8) & 0xff]));
/** One of 32 bits, as two. @param {number} value */
const wide = (value) => [value & 0xffff, value >>> 16];

/** Uncompressed. @param {[string, Blob][]} files */
export async function zip(files) {
  /** @type {BlobPart[][]} */
  const [contents, directory] = [[], []];
  let [at, listed] = [0, 0];
  for (const [path, blob] of files) {
    const name = new TextEncoder().encode(path);
    const crc = crc32(new Uint8Array(await blob.arrayBuffer()));
    // The version needed, the flag for UTF-8, no compression, and the first date that there is.
    const shared = [20, 0x800, 0, 0, 0x21, ...wide(crc), ...wide(blob.size), ...wide(blob.size), name.length, 0];
    contents.push("PK\x03\x04", fields(...shared), name, blob);
    directory.push("PK\x01\x02", fields(20, ...shared, 0, 0, 0, 0, 0, ...wide(at)), name);
    at += 30 + name.length + blob.size;
    listed += 46 + name.length;
  }
  return new Blob([
    ...contents,
    ...directory,
    "PK\x05\x06",
    fields(0, 0, files.length, files.length, ...wide(listed), ...wide(at), 0),
  ]);
}

/** The names of a zip's files, in its own order. Empty for any other file. @param {Blob} blob */
export async function namesInZip(blob) {
  const read = async (/** @type {number} */ start) => new DataView(await blob.slice(start).arrayBuffer());
  const end = await read(-22); // The last record says where the directory starts.
  if (end.byteLength < 22 || end.getUint32(0) !== 0x504b0506) return [];
  const directory = await read(end.getUint32(16, true));
  const names = [];
  for (let at = 0; at + 46 <= directory.byteLength && directory.getUint32(at) === 0x504b0102; ) {
    const [name, extra, comment] = [28, 30, 32].map((field) => directory.getUint16(at + field, true));
    names.push(new TextDecoder().decode(directory.buffer.slice(at + 46, at + 46 + name)));
    at += 46 + name + extra + comment;
  }
  return names.filter((name) => !name.endsWith("/"));
}

/** @param {FileSystemEntry} entry @returns {Promise<[string, Blob][]>} */
async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) =>
      /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject),
    );
    return [[entry.fullPath.slice(1), file]];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const found = [];
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!some.length) return found;
    for (const each of some) found.push(...(await filesIn(each)));
  }
}

/** @param {FileList | null} files @returns {[string, Blob][]} */
export const named = (files) => [...(files ?? [])].map((file) => [file.webkitRelativePath || file.name, file]);

/** With the contents of any folder. @param {DataTransfer} transfer */
export async function dropped(transfer) {
  const entries = [...transfer.items].flatMap((item) => item.webkitGetAsEntry() ?? []);
  return entries.some((each) => each.isDirectory)
    ? (await Promise.all(entries.map(filesIn))).flat()
    : named(transfer.files);
}

/** @param {Blob} blob @param {string} name */
export function download(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
