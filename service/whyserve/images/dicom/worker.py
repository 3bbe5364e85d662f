"""The helper process: it answers one message at a time, until its input closes."""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np
from pydicom import Dataset

from whyserve.core.errors import WhyserveError
from whyserve.images.dicom import parsing
from whyserve.images.dicom.decoding import decode
from whyserve.images.dicom.layout import layout_of
from whyserve.images.dicom.messages import Findings, Message, pack_image, receive, send
from whyserve.images.dicom.mosaic import image_count
from whyserve.images.dicom.remote_file import RemoteFile
from whyserve.images.readers.base import ReadOptions, corrupt

Files = Callable[[int], RemoteFile]  # opens one of those that the caller holds for this call

# The file whose frames are being read, so that its header is parsed once.
_open: list[Dataset] = []


def _first(blocks: list[bytes], files: Files, options: dict[str, Any]) -> Message:
    """How many frames the file has, with the one that was chosen, or else with its only one."""
    dataset, chosen = parsing.read_image(files(0), ReadOptions(**options)), options["frame"]
    count = image_count(dataset)
    is_wanted = count == 1 if chosen is None else chosen < count
    found = pack_image(decode(dataset, chosen or 0)) if is_wanted else Message({}, [])
    return Message({**found.fields, "count": count}, found.blocks)


def _decode(
    blocks: list[bytes], files: Files, number: int, is_kept: bool, keep: bool, options: dict[str, Any]
) -> Message:
    """`is_kept` says that the last call has parsed this file, and `keep` that the next is for it too."""
    dataset = _open[0] if is_kept else parsing.read_image(files(0), ReadOptions(**options))
    _open[:] = [dataset] * keep
    return pack_image(decode(dataset, number))


def _forget(blocks: list[bytes], files: Files) -> Message:
    _open.clear()
    return Message({}, [])


def _layout(blocks: list[bytes], files: Files, options: dict[str, Any]) -> Message:
    layout = layout_of(parsing.read_header(files(0)), ReadOptions(**options))
    return Message({"layout": layout and layout.model_dump()}, [])


def _results(
    blocks: list[bytes], files: Files, size: list[int], frame: int | None, findings: dict[str, Any], whole: bool
) -> Message:
    """`frame` is None where the source is not DICOM."""
    from whyserve.images.dicom.writing import write_results  # Most helpers never need highdicom.

    pixels = np.frombuffer(blocks[0], np.uint8).reshape(size[1], size[0], 3)
    source = None if frame is None else parsing.read_header(files(0))
    return Message({}, write_results(pixels, source, frame or 0, Findings(**findings), blocks[1:] if whole else None))


def _volume_results(
    blocks: list[bytes], files: Files, size: list[int], frames: list[list[int]], key: int, findings: dict[str, Any]
) -> Message:
    from whyserve.images.dicom.writing import write_volume_results

    pixels = np.frombuffer(blocks[0], np.uint8).reshape(size[1], size[0], 3)
    headers = {file: parsing.read_header(files(file)) for file in {file for file, _ in frames}}
    slices = [(headers[file], frame) for file, frame in frames]
    return Message({}, write_volume_results(pixels, slices, key, Findings(**findings), blocks[1:]))


_VERBS: dict[str, Callable[..., Message]] = {
    "first": _first,
    "decode": _decode,
    "forget": _forget,
    "layout": _layout,
    "results": _results,
    "volume_results": _volume_results,
}


def answer(message: Message, files: Files) -> Message:
    try:
        return _VERBS[message.fields.pop("verb")](message.blocks, files, **message.fields)
    except Exception as error:  # pydicom signals bad data with many unrelated types, and quotes it.
        _open.clear()
        told = error if isinstance(error, WhyserveError) else corrupt("DICOM")
        return Message({"error": told.code, "detail": str(told), "needed": getattr(told, "needed", 0)}, [])


def _callers_file(to_caller: IO[bytes], number: int) -> RemoteFile:
    def ask(start: int, length: int) -> Message:
        send(to_caller, Message({"read": [number, start, length]}, []))
        return receive(sys.stdin.buffer)

    return RemoteFile(lambda start, length: ask(start, length).blocks[0], ask(0, 0).fields["size"])


def main() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash must not leave the scan on disk.
    # The codecs print to the standard output, so the answers move to a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        while True:
            send(answers, answer(receive(sys.stdin.buffer), partial(_callers_file, answers)))


if __name__ == "__main__":
    main()
