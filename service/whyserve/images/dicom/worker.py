"""The helper process: it answers one message at a time, until its input closes."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from pydicom import Dataset

from whyserve.core.errors import WhyserveError
from whyserve.images.dicom import parsing
from whyserve.images.dicom.decoding import decode
from whyserve.images.dicom.layout import layout_of
from whyserve.images.dicom.messages import Findings, Message, pack_image, receive, send
from whyserve.images.dicom.mosaic import image_count
from whyserve.images.readers.base import ReadOptions, corrupt

# The file whose frames are being read, so that it crosses the pipe once.
_open: list[Dataset] = []


def _first(blocks: list[bytes], options: dict[str, Any]) -> Message:
    """How many frames the file has, with the one that was chosen, or else with its only one."""
    dataset, chosen = parsing.read_image(blocks.pop(), ReadOptions(**options)), options["frame"]
    count = image_count(dataset)
    is_wanted = count == 1 if chosen is None else chosen < count
    found = pack_image(decode(dataset, chosen or 0)) if is_wanted else Message({}, [])
    return Message({**found.fields, "count": count}, found.blocks)


def _decode(blocks: list[bytes], number: int, keep: bool, options: dict[str, Any]) -> Message:
    """A frame of this file, or with no file, of the one that was kept."""
    dataset = parsing.read_image(blocks.pop(), ReadOptions(**options)) if blocks else _open[0]
    _open[:] = [dataset] * keep
    return pack_image(decode(dataset, number))


def _forget(blocks: list[bytes]) -> Message:
    _open.clear()
    return Message({}, [])


def _layout(blocks: list[bytes], options: dict[str, Any], is_cut: bool) -> Message:
    if is_cut and not parsing.reaches_pixels(blocks[0]):
        return Message({}, [])
    layout = layout_of(parsing.read_header(blocks[0]), ReadOptions(**options))
    return Message({"layout": layout and layout.model_dump()}, [])


def _results(blocks: list[bytes], size: list[int], frame: int, findings: dict[str, Any], whole: bool) -> Message:
    from whyserve.images.dicom.writing import write_results  # Most helpers never need highdicom.

    pixels = np.frombuffer(blocks[0], np.uint8).reshape(size[1], size[0], 3)
    source = parsing.read_header(blocks[1]) if blocks[1] else None
    return Message({}, write_results(pixels, source, frame, Findings(**findings), blocks[2:] if whole else None))


def _volume_results(
    blocks: list[bytes], size: list[int], frames: list[list[int]], key: int, findings: dict[str, Any]
) -> Message:
    from whyserve.images.dicom.writing import write_volume_results

    pixels, told = np.frombuffer(blocks[0], np.uint8).reshape(size[1], size[0], 3), Findings(**findings)
    headers, masks = list(map(parsing.read_header, blocks[1 : -len(told.segments)])), blocks[-len(told.segments) :]
    slices = [(headers[file], frame) for file, frame in frames]
    return Message({}, write_volume_results(pixels, slices, key, told, masks))


_VERBS: dict[str, Callable[..., Message]] = {
    "first": _first,
    "decode": _decode,
    "forget": _forget,
    "layout": _layout,
    "results": _results,
    "volume_results": _volume_results,
}


def answer(message: Message) -> Message:
    try:
        return _VERBS[message.fields.pop("verb")](message.blocks, **message.fields)
    except Exception as error:  # pydicom signals bad data with many unrelated types, and quotes it.
        _open.clear()
        told = error if isinstance(error, WhyserveError) else corrupt("DICOM")
        return Message({"error": told.code, "detail": str(told), "needed": getattr(told, "needed", 0)}, [])


def main() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash must not leave the scan on disk.
    # The codecs print to the standard output, so the answers move to a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        while True:
            send(answers, answer(receive(sys.stdin.buffer)))


if __name__ == "__main__":
    main()
