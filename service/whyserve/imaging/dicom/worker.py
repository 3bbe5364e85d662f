"""The helper process: it answers one message at a time, until its input closes."""

import contextlib
import os
import sys
from typing import Any

import numpy as np

from whyserve.errors import WhyserveError
from whyserve.imaging.dicom import parsing
from whyserve.imaging.dicom.display import render
from whyserve.imaging.dicom.messages import Message, receive, send
from whyserve.imaging.picture import Reading, corrupt
from whyserve.schema.results import ModelId


def _render(blocks: list[bytes], **fields: Any) -> Message:
    reading = Reading(**fields)
    picture = render(parsing.read_image(blocks[0], reading), reading)
    warnings = [warning.model_dump() for warning in picture.warnings]
    image = picture.image
    return Message({"mode": image.mode, "size": image.size, "warnings": warnings}, [image.tobytes()])


def _capture(blocks: list[bytes], size: list[int], frame: int, model: dict[str, str], summary: str) -> Message:
    from whyserve.imaging.dicom.capture import capture  # Most helpers never need highdicom.

    pixels = np.frombuffer(blocks[0], np.uint8).reshape(size[1], size[0], 3)
    source = parsing.read_header(blocks[1]) if blocks[1] else None
    return Message({}, [capture(pixels, source, frame, ModelId(**model), summary)])


def answer(message: Message) -> Message:
    verb = message.fields.pop("verb")
    if verb == "greet":
        return Message({}, [])
    try:
        return (_render if verb == "render" else _capture)(message.blocks, **message.fields)
    except Exception as error:  # pydicom signals bad data with many unrelated types, and quotes it.
        told = error if isinstance(error, WhyserveError) else corrupt("DICOM")
        return Message({"error": told.code, "detail": str(told)}, [])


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
