"""The spatial order of DICOM frames."""

from collections.abc import Sequence

import numpy as np

from whyserve.core.errors import MalformedInputError
from whyserve.core.types import Floats
from whyserve.images.dicom.messages import FileLayout

_SAME_PLACE_MM = 1e-3
_SAME_DIRECTION = 0.01  # in direction cosines


def spatial_stacks(files: Sequence[FileLayout]) -> list[list[tuple[int, int]]]:
    """Runs of neighbours, as (file, frame in that file). One file may cover its places several times."""
    if (count := len({each.series for each in files})) > 1:
        raise MalformedInputError(f"The files are of {count} different series. Send one series at a time.")
    if len({each.size for each in files}) > 1:
        raise mixed_sizes()
    frames = [(file, frame) for file, each in enumerate(files) for frame in range(len(each.positions))]
    depths = _depths(files)
    if len(files) == 1:
        # The frames of a cine loop share a place, and those of a radial scan no direction.
        if depths is None or np.ptp(depths) < _SAME_PLACE_MM:
            return [frames]
        return [[frames[at] for at in stack] for stack in _visits(depths)]
    if depths is None:
        depths = _stated_order(files)
    first, *others = _visits(depths)
    if others:
        raise MalformedInputError(
            "The series has duplicate slices: two lie at the same place. Send each slice once, and one echo, phase or "
            "time point at a time."
        )
    return [[frames[at] for at in first]]


def mixed_sizes() -> MalformedInputError:
    return MalformedInputError(
        "The frames are of different sizes, so they are not one volume. Send one series alone, or choose a 'frame'."
    )


def _depths(files: Sequence[FileLayout]) -> Floats | None:
    """Each frame's place along the normal of their common plane, which a gantry's tilt does not disturb."""
    positions = [each for file in files for each in file.positions]
    orientations = [each for file in files for each in file.orientations]
    if None in positions or None in orientations:
        return None
    cosines = np.array(orientations)
    if np.abs(cosines - cosines[0]).max() < _SAME_DIRECTION:
        return np.array(positions) @ np.cross(cosines[0, :3], cosines[0, 3:])
    if len(files) > 1:
        raise MalformedInputError(
            "The slices lie in different planes, so they are not one volume. Take out any localizer."
        )
    return None


def _stated_order(files: Sequence[FileLayout]) -> Floats:
    """For files with no positions."""
    locations = [each.slice_location for each in files]
    has_locations = (
        None not in locations and len(set(locations)) > 1 and all(len(each.positions) == 1 for each in files)
    )
    places = locations if has_locations else [each.instance_number for each in files]
    if None in places:
        raise MalformedInputError(
            "The slices' order is unknown: some have no position, slice location or instance number. Add one of these."
        )
    lengths = [len(each.positions) for each in files]
    steps = np.concatenate([np.arange(length) for length in lengths])
    return np.repeat(np.array(places, float), lengths) * max(lengths) + steps


def _visits(depths: Floats) -> list[list[int]]:
    """Indices by rising depth: the first frame at each place, then the second, and so on."""
    order = np.argsort(depths, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(depths[order]) >= _SAME_PLACE_MM) + 1)
    stacks: list[list[int]] = [[] for _ in range(max(map(len, places)))]
    for place in places:
        for stack, at in zip(stacks, sorted(place.tolist()), strict=False):
            stack.append(at)
    return stacks
