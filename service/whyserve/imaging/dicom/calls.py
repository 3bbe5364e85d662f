"""DICOM reading and writing, as calls on a helper process."""

import re
from dataclasses import asdict
from typing import Any

from PIL import Image

from whyserve.errors import UnfitOptionError
from whyserve.imaging.dicom import helpers
from whyserve.imaging.dicom.messages import Message
from whyserve.imaging.picture import Picture, Reading
from whyserve.schema.problem import error_with_code
from whyserve.schema.results import ModelId, ResultWarning

# A file with no preamble starts with an element of group 2 or 8: its tag, then a VR or a short length.
_START = re.compile(rb".{128}DICM|DICM\x02\0|[\x02\x08]\0.\0([A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2}", re.DOTALL)


def is_dicom(data: bytes) -> bool:
    return _START.match(data) is not None


def render(data: bytes, reading: Reading) -> Picture:
    """One frame, as a viewer would show it."""
    fields, (pixels,) = _call("render", asdict(reading), [data])
    warnings = tuple(ResultWarning(**each) for each in fields["warnings"])
    return Picture(Image.frombytes(fields["mode"], tuple(fields["size"]), pixels), warnings=warnings)


def secondary_capture(image: Image.Image, source: bytes, frame: int, model: ModelId, summary: str) -> bytes:
    """An RGB image as a DICOM file. Where `source` is DICOM, it joins that study and refers to that frame."""
    fields = {"size": image.size, "frame": frame, "model": model.model_dump(), "summary": summary}
    return _call("capture", fields, [image.tobytes(), source if is_dicom(source) else b""]).blocks[0]


def _call(verb: str, fields: dict[str, Any], blocks: list[bytes]) -> Message:
    answer = helpers.call(Message({"verb": verb, **fields}, blocks))
    if answer.fields.get("error") == UnfitOptionError.code:
        raise UnfitOptionError(answer.fields["detail"])
    if "error" in answer.fields:
        raise error_with_code(answer.fields["error"], answer.fields["detail"])
    return answer
