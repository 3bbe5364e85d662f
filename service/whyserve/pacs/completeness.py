"""Whether a series has all its slices, as far as their headers can tell. A lesion may lie on those that it lacks."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from whyserve.core.types import Floats
from whyserve.images.dicom import attributes, parsing

# The attributes that give a number of images which the series must reach, and their names in the standard.
_STATED_COUNTS = {
    "ImagesInAcquisition": "Images in Acquisition",
    "NumberOfSeriesRelatedInstances": "Number of Series Related Instances",
    "NumberOfSlices": "Number of Slices",
    "InConcatenationTotalNumber": "In-concatenation Total Number",
}
_GAP = 1.75  # times the usual step between slices. One missing slice makes it 2.
_BLOCK = 100  # Some scanners number a series from 101, 201 or 1001.
_RANGES_NAMED = 5


def missing_slices(headers: Sequence[Dataset], numbered_from_one: bool) -> str | None:
    """A sentence on what is missing, or None. With `numbered_from_one`, a later first number is a sign too."""
    frames, is_counted = sum(map(parsing.frame_count, headers)), False
    for keyword, name in _STATED_COUNTS.items():
        stated = max(attributes.number_if_valid(header, keyword) or 0 for header in headers)
        if (arrived := len(headers) if "Concatenation" in keyword else frames) < stated:
            return f"Only {arrived} of the {stated:.0f} images that its {name} gives have arrived."
        is_counted |= stated == arrived > 1
    numbers = [attributes.number_if_valid(header, "InstanceNumber") for header in headers]
    known = sorted({int(number) for number in numbers if number is not None})
    if numbered_from_one and known and not is_counted and known[0] % _BLOCK > 1:
        return f"Its instance numbers start at {known[0]}, so its first slices seem to be missing."
    steps = _steps(headers)
    skipped = [(before + 1, after - 1) for before, after in pairwise(known) if after - before > 1]
    if skipped and not (steps is not None and _are_contiguous(steps, headers)):
        ranges = ", ".join(f"{low} to {high}" if low < high else str(low) for low, high in skipped[:_RANGES_NAMED])
        return f"Slices are missing: its instance numbers skip {ranges}{', and more' * (len(skipped) > _RANGES_NAMED)}."
    if steps is not None and len(gaps := steps[_stand_out(steps)]):
        return f"Slices are missing: their positions leave a gap of {gaps.max():.3g} mm."
    return None


def _steps(headers: Sequence[Dataset]) -> Floats | None:
    """The distances in mm between neighbouring slices, if they have positions in parallel planes."""
    headers = [header for header in headers if not attributes.is_localizer(header)] or headers
    frames = [(header, frame) for header in headers for frame in range(parsing.frame_count(header))]
    positions, cosines = ([read(*each) for each in frames] for read in (attributes.position, attributes.orientation))
    if None in positions or None in cosines or np.ptp(np.array(cosines), axis=0).max() > 0.01:
        return None
    depths = np.array(positions) @ np.cross(*np.reshape(np.array(cosines[0]), (2, 3)))
    steps = np.diff(np.unique(depths.round(2)))
    return steps if len(steps) else None


def _are_contiguous(steps: Floats, headers: Sequence[Dataset]) -> bool:
    """Whether no slice would fit between two others, so that skipped numbers mean nothing."""
    keywords = ("SpacingBetweenSlices", "SliceThickness")
    spacing = next((abs(value) for each in keywords if (value := attributes.number_if_valid(headers[0], each))), 0)
    return bool(steps.max() < _GAP * min(spacing, steps.min()))


def _stand_out(steps: Floats) -> NDArray[np.bool_]:
    """[steps]: whether each is far longer than both of its neighbours. A head CT may change its spacing midway."""
    beside = np.maximum(np.r_[0, steps[:-1]], np.r_[steps[1:], 0])
    return (beside > 0) & (steps > _GAP * beside)
