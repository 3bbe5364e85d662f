"""The attributes that hold for one frame of an image."""

import math
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.multival import MultiValue

from whyserve.core.types import Floats
from whyserve.images.geometry import LPS_TO_RAS
from whyserve.images.readers.base import corrupt


def for_frame(dataset: Dataset, frame: int, macro: str) -> Dataset:
    """Where a frame's attributes stand: in its own functional groups, in the shared ones, or at the top."""
    every = dataset.get("PerFrameFunctionalGroupsSequence") or []
    own = [every[frame]] if frame < len(every) else []
    for groups in (*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])):
        if items := groups.get(macro):
            return items[0]
    return dataset


def number(attributes: Dataset, keyword: str) -> float | None:
    """The first of an attribute's values, or None where it is absent or blank."""
    value: Any = attributes.get(keyword)
    value = value[0] if isinstance(value, MultiValue) else value
    if value is None or value == "":
        return None
    if not math.isfinite(found := float(value)):
        raise corrupt("DICOM")
    return found


def numbers(attributes: Dataset, keyword: str, count: int) -> list[float] | None:
    """An attribute's numbers, or None if they are too few or not finite. No pixel depends on them."""
    try:
        value = attributes.get(keyword)
        found = [float(each) for each in (value if isinstance(value, MultiValue) else [value])]
    except (TypeError, ValueError):
        return None
    return found if len(found) == count and all(map(math.isfinite, found)) else None


def number_if_valid(attributes: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(attributes, keyword, 1) or ()), None)


def position(dataset: Dataset, frame: int) -> list[float] | None:
    return numbers(for_frame(dataset, frame, "PlanePositionSequence"), "ImagePositionPatient", 3)


def orientation(dataset: Dataset, frame: int) -> list[float] | None:
    return numbers(for_frame(dataset, frame, "PlaneOrientationSequence"), "ImageOrientationPatient", 6)


def pixel_spacing(dataset: Dataset, frame: int) -> list[float] | None:
    """Between rows, and between columns, in mm."""
    spacing = numbers(for_frame(dataset, frame, "PixelMeasuresSequence"), "PixelSpacing", 2)
    return spacing if spacing and min(spacing) > 0 else None


def pixel_aspect(dataset: Dataset, frame: int) -> float:
    """A pixel's height over its width."""
    others = ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
    stated = (pixel_spacing(dataset, frame), *(numbers(dataset, keyword, 2) for keyword in others))
    return next((sides[0] / sides[1] for sides in stated if sides and min(sides) > 0), 1.0)


def affine(dataset: Dataset, frame: int) -> Floats | None:
    """A frame's affine to the patient. A projection has a spacing and no place, and counts as axial at the origin."""
    detector = (numbers(dataset, keyword, 2) for keyword in ("ImagerPixelSpacing", "NominalScannedPixelSpacing"))
    spacing = next((each for each in (pixel_spacing(dataset, frame), *detector) if each and min(each) > 0), None)
    right, down = np.reshape(orientation(dataset, frame) or [1.0, 0, 0, 0, 1, 0], (2, 3))
    if spacing is None or not (normal := np.cross(right, down)).any():
        return None
    measures = for_frame(dataset, frame, "PixelMeasuresSequence")
    step = abs(number_if_valid(measures, "SpacingBetweenSlices") or number_if_valid(measures, "SliceThickness") or 1)
    columns = [right * spacing[1], down * spacing[0], normal * step, position(dataset, frame) or [0, 0, 0]]
    return LPS_TO_RAS @ np.vstack([np.transpose(columns), [0, 0, 0, 1]])


def image_type(dataset: Dataset) -> list[str]:
    value = dataset.get("ImageType") or []
    return [str(each).upper() for each in (value if isinstance(value, MultiValue) else [value])]


def is_localizer(dataset: Dataset) -> bool:
    return bool({"LOCALIZER", "SCOUT", "TOPOGRAM"}.intersection(image_type(dataset)))


def laterality(dataset: Dataset, frame: int) -> str:
    own = for_frame(dataset, frame, "FrameAnatomySequence").get("FrameLaterality")
    return str(own or dataset.get("ImageLaterality") or dataset.get("Laterality") or "")
