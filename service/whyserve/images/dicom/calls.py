"""DICOM reading and writing, as calls on a helper process."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from PIL import Image

from whyserve.core.errors import NeedsMemoryError, UnfitOptionError
from whyserve.core.problem import error_with_code
from whyserve.core.results import ResultWarning
from whyserve.images.dicom import helpers
from whyserve.images.dicom.messages import FileLayout, Findings, Message
from whyserve.images.picture import Picture, Pictures, Reading

# A file with no preamble starts with an element of group 2 or 8: its tag, then a VR or a short length.
_START = re.compile(rb".{128}DICM|DICM\x02\0|[\x02\x08]\0.\0([A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2}", re.DOTALL)
_HEAD = 2**22  # bytes, which hold nearly any header


def is_dicom(data: bytes) -> bool:
    return _START.match(data) is not None


def pictures(data: bytes, numbers: Sequence[int], reading: Reading) -> Pictures:
    """These frames, as a viewer would show them."""
    with helpers.borrowed() as call:
        for done, number in enumerate(numbers):
            asked = {"verb": "render", "number": number, "keep": done + 1 < len(numbers), "reading": asdict(reading)}
            fields, (pixels,) = _checked(call(Message(asked, [] if done else [data])))
            image = Image.frombytes(fields["mode"], tuple(fields["size"]), pixels)
            warnings = tuple(ResultWarning(**each) for each in fields["warnings"])
            try:
                yield Picture(image, warnings=warnings, frames=fields["frames"], pixel_aspect=fields["pixel_aspect"])
            except GeneratorExit:
                call(Message({"verb": "forget"}, []))
                raise


def layout(data: bytes, reading: Reading) -> FileLayout | None:
    """None for an object that is no image."""
    fields = _call("layout", {"reading": asdict(reading), "is_cut": len(data) > _HEAD}, [data[:_HEAD]]).fields
    if "layout" not in fields:
        fields = _call("layout", {"reading": asdict(reading), "is_cut": False}, [data]).fields
    return fields["layout"] and FileLayout(**fields["layout"])


def results(
    image: Image.Image, source: bytes, frame: int, findings: Findings, masks: Sequence[Image.Image] | None = None
) -> list[bytes]:
    """An RGB image as a Secondary Capture. Where `source` is DICOM, it joins that study and refers to that frame.

    With `masks`, a Structured Report follows, and then a Segmentation unless there are none. They are of mode 1 and
    of the image's size, one for each of the findings' segments.
    """
    fields = {"size": image.size, "frame": frame, "findings": findings.model_dump(), "whole": masks is not None}
    blocks = [image.tobytes(), source if is_dicom(source) else b"", *(mask.tobytes() for mask in masks or ())]
    return _call("results", fields, blocks).blocks


def _call(verb: str, fields: dict[str, Any], blocks: list[bytes]) -> Message:
    with helpers.borrowed(to_write=verb == "results") as call:
        return _checked(call(Message({"verb": verb, **fields}, blocks)))


def _checked(answer: Message) -> Message:
    fields = answer.fields
    if fields.get("error") == UnfitOptionError.code:
        raise UnfitOptionError(fields["detail"])
    if fields.get("error") and fields["needed"]:
        raise NeedsMemoryError(fields["needed"])
    if "error" in fields:
        raise error_with_code(fields["error"], fields["detail"])
    return answer
