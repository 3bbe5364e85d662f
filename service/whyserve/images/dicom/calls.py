"""Calls on a helper process, and DICOM results by way of them."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from whyserve.core.errors import NeedsMemoryError, UnfitOptionError
from whyserve.core.problem import error_with_code
from whyserve.core.types import Mask
from whyserve.images.dicom import helpers
from whyserve.images.dicom.messages import Findings, Message
from whyserve.images.readers import kind_of


def results(
    image: Image.Image, source: bytes, frame: int, findings: Findings, masks: Sequence[Image.Image] | None = None
) -> list[bytes]:
    """An RGB image as a Secondary Capture. Where `source` is DICOM, it joins that study and refers to that frame.

    With `masks`, a Structured Report follows, and then a Segmentation unless there are none. They are of mode 1 and
    of the image's size, one for each of the findings' segments.
    """
    fields = {"size": image.size, "findings": findings.model_dump(), "whole": masks is not None}
    fields["frame"] = frame if kind_of(source) == "dicom" else None
    blocks = [image.tobytes(), *(mask.tobytes() for mask in masks or ())]
    return call("results", fields, lambda _: source, blocks).blocks


def volume_results(
    image: Image.Image,
    files: Sequence[Callable[[], bytes]],
    frames: Sequence[tuple[int, int]],
    key: int,
    findings: Findings,
    masks: Iterable[Mask],
) -> list[bytes]:
    """`results` for a volume whose slices are these (file, frame in it). The capture refers to the `key` one.

    The masks are [slices, rows, columns]. One file is read at a time.
    """
    fields = {"size": image.size, "frames": frames, "key": key, "findings": findings.model_dump()}
    blocks = [image.tobytes(), *(np.packbits(each).tobytes() for each in masks)]
    return call("volume_results", fields, lru_cache(1)(lambda number: files[number]()), blocks).blocks


def call(verb: str, fields: dict[str, Any], files: Callable[[int], bytes], blocks: Sequence[bytes] = ()) -> Message:
    with helpers.borrowed(to_write=verb.endswith("results")) as helper:
        return checked(helper(Message({"verb": verb, **fields}, list(blocks)), files))


def checked(answer: Message) -> Message:
    fields = answer.fields
    if fields.get("error") == UnfitOptionError.code:
        raise UnfitOptionError(fields["detail"])
    if fields.get("error") and fields["needed"]:
        raise NeedsMemoryError(fields["needed"])
    if "error" in fields:
        raise error_with_code(fields["error"], fields["detail"])
    return answer
