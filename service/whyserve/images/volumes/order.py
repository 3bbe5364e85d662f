"""The spatial order of DICOM frames."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from whyserve.core.errors import MalformedInputError
from whyserve.core.types import Floats
from whyserve.images.dicom.messages import FileLayout

_SAME_PLACE_MM = 1e-3
_MOST_STRAYS = 3
_SAME_DIRECTION = 0.01  # in direction cosines


def slices_among(files: Sequence[FileLayout]) -> list[int]:
    """Which files are the series proper, and not a localizer or a reference picture that was filed with it."""
    kept = [at for at, each in enumerate(files) if not each.is_localizer] or list(range(len(files)))
    middle = files[kept[len(kept) // 2]]
    others = [at for at in kept if not _share_a_plane(files[at], middle)]
    # A few files that each lie in a plane of their own. Several in one plane are a second stack, which is refused.
    are_stray = len(others) <= min(_MOST_STRAYS, len(kept) / 4) and not any(
        _share_a_plane(files[a], files[b]) for a, b in combinations(others, 2)
    )
    return [at for at in kept if not (are_stray and at in others and files[at].series == middle.series)]


def _share_a_plane(one: FileLayout, other: FileLayout) -> bool:
    first, second = one.orientations[0], other.orientations[0]
    return np.abs(np.subtract(first, second)).max() < _SAME_DIRECTION if first and second else first == second


def spatial_stacks(files: Sequence[FileLayout]) -> list[list[tuple[int, int]]]:
    """Runs of neighbours, as (file, frame in that file). Echoes and time points cover the same places again."""
    if (count := len({each.series for each in files})) > 1:
        raise MalformedInputError(f"The files are of {count} different series. Send one series at a time.")
    if len({each.size for each in files}) > 1:
        raise mixed_sizes()
    acquisitions = [(*each.acquisition, *each.image_type) for each in files]
    order = sorted(range(len(files)), key=acquisitions.__getitem__)
    frames = [(file, frame) for file in order for frame in range(len(files[file].positions))]
    depths = _depths([files[at] for at in order])
    if depths is None and len(files) == 1:  # The frames of a radial scan share no direction.
        return [frames]
    places = _places(_stated_order([files[at] for at in order]) if depths is None else depths)
    visits = [[frames[at] for at in place] for place in places]
    is_doubled = any(len({(acquisitions[file], frame) for file, frame in place}) < len(place) for place in visits)
    if is_doubled or (len(files) > 1 and len(set(map(len, visits))) > 1):
        raise MalformedInputError(
            "The series has duplicate slices, or an echo, phase or time point that lacks some. Send each slice once, "
            "and all the slices of each."
        )
    if len(visits) == 1:  # The frames of a cine loop share a place.
        return visits
    return [[place[turn] for place in visits if turn < len(place)] for turn in range(max(map(len, visits)))]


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
            "The slices lie in different planes, so they are not one volume. Send one stack at a time."
        )
    return None


def _stated_order(files: Sequence[FileLayout]) -> Floats:
    """Each frame's rank by slice location or instance number, for files that give no positions."""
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


def _places(depths: Floats) -> list[list[int]]:
    """The indices at each place, by rising depth."""
    order = np.argsort(depths, kind="stable")
    return [
        sorted(each.tolist()) for each in np.split(order, np.flatnonzero(np.diff(depths[order]) >= _SAME_PLACE_MM) + 1)
    ]
