"""A scan of several sequences, such as T1, T2 and FLAIR: one image for each, on the first one's grid."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import PIL.Image

from whyserve.core.errors import UnsuitableImageError, WhyserveError, quoted, require_memory
from whyserve.core.results import ResultWarning
from whyserve.images.display import statistics_of
from whyserve.images.geometry import on_grid_of
from whyserve.images.image import Grid, Image
from whyserve.images.readers import is_series, kind_of, open_file
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.sequence_names import by_sequence, candidates
from whyserve.images.volumes.spacing import uneven_places
from whyserve.images.volumes.volume import Frame, Volume, needs_its_stack

_LEAST_OVERLAP = 0.25  # of the smaller of two grids
_BYTES_PER_VOXEL = 12  # of each sequence: as it is read, and as it is resampled
_ORDER_ASSUMED = ResultWarning(
    code="order_assumed", message="The files bear no sequence's name, so they were taken in the order sent."
)


@dataclass(frozen=True)
class Sequences:
    images: list[Image]  # 3-D, and perhaps one slice deep
    first: Volume | None  # that the first came from, unless that was an array
    warnings: list[ResultWarning]

    @property
    def is_one_slice(self) -> bool:
        first = self.images[0]
        return first.values.shape[1 + first.display.slice_axis] == 1

    def frame(self, position: int | None = None) -> Frame:
        """The whole, or the slice at this stored position."""
        image, first = self.images[0], self.first
        grid = Grid(image.values.shape[1:], image.affine, image.display.slice_axis, position)
        frame = Frame(self.images, warnings=self.warnings, locate=lambda: grid, has_sequences=True)
        if first and (self.is_one_slice or (position is None and not first.slices())):
            frame = replace(frame, file=first.frames[first.stacks[0][0]].member.read())
        if position is None:
            return replace(frame, slices=first.slices() if first else ())
        affine = None
        if image.affine is not None:
            across = 2 - grid.axis
            affine = image.affine[:, [*(axis for axis in range(3) if axis != across), across, 3]]
            affine[:, 3] += position * affine[:, 2]
        return replace(frame, images=[replace(each.at(grid.frame), affine=affine) for each in self.images])


class SequenceVolume(Volume):
    """For a 2-D model: the first sequence's frames, each with the other sequences at its place."""

    def __init__(self, sequences: Sequences, options: ReadOptions) -> None:
        assert sequences.first
        first, self._sequences = sequences.first, sequences
        self.options, self.is_series, self.warnings = options, first.is_series, sequences.warnings
        self.stacks = first.stacks[:1]
        self.frames = {index: first.frames[index] for index in self.stacks[0]}
        self.stack_of = dict.fromkeys(self.frames, 0)

    def read(self, indices: Sequence[int] | None = None) -> Generator[tuple[int, Frame], None, None]:
        stack = self.stacks[0][::-1] if self._sequences.images[0].display.is_reversed else self.stacks[0]
        for index in self.frames if indices is None else indices:
            frame = self._sequences.frame(stack.index(index))
            yield index, replace(frame, number=self.frames[index].number, count=len(stack))


def is_array(source: Any) -> bool:
    return isinstance(source, np.ndarray) or (isinstance(source, bytes) and kind_of(source) == "arrays")


def read_sequences(source: Any, options: ReadOptions) -> Sequences | None:
    """None for a source that is one image or one stack. Its own channels may be the sequences."""
    names, alone = options.sequences, replace(options, sequences=(), frame="all")
    if is_array(source) or isinstance(source, PIL.Image.Image):
        return None
    if isinstance(source, dict):
        return _joined(_checked(source, names), alone, [])
    found = candidates(source, options) if is_series(source) else []
    if len(found) > 1:
        if named := by_sequence(found, names):
            skipped = f"Scans that bear no sequence's name were left out: {len(found) - len(named)}."
            warnings = [ResultWarning(code="files_skipped", message=skipped)] * (len(named) < len(found))
            return _joined(_checked(named, names), alone, warnings)
        if isinstance(source, list) and len(found) == len(names):
            ordered = sorted(found, key=lambda each: each.members[0].place)
            return _joined(
                {name: each.members for name, each in zip(names, ordered, strict=True)}, alone, [_ORDER_ASSUMED]
            )
        raise missing_sequences(names, names)
    if len((volume := Volume(source, alone)).stacks) == 1:
        return None
    if (count := len(volume.stacks)) != len(names):
        lack = f"{', '.join(names[count:])} would be missing" if count < len(names) else "some would be left over"
        raise UnsuitableImageError(f"The scan holds {count} volumes, and the model takes {', '.join(names)}: {lack}.")
    images = [_with_statistics(volume.whole(stack), alone) for stack in range(count)]
    return Sequences(images, volume, [each for each in volume.warnings if each.code != "several_stacks"])


def missing_sequences(missing: Sequence[str], names: Sequence[str]) -> UnsuitableImageError:
    return UnsuitableImageError(
        f"Missing: {', '.join(missing)}. The model takes the sequences {', '.join(names)}. Send them as one 4-D file "
        "in that order, or as a file or a series for each, under its name."
    )


def _checked(given: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Each sequence's source, in the model's order."""
    spelt, found = {name.casefold(): name for name in names}, dict[str, Any]()
    for key, source in given.items():
        if (name := spelt.get(str(key).casefold())) is None:
            raise UnsuitableImageError(f"The model has no sequence {quoted(key)}. It takes {', '.join(names)}.")
        if name in found:
            raise UnsuitableImageError(f"The sequence {name} is doubled. Give it once.")
        found[name] = source
    if missing := [name for name in names if name not in found]:
        raise missing_sequences(missing, names)
    return {name: found[name] for name in names}


def _joined(sources: dict[str, Any], options: ReadOptions, warnings: list[ResultWarning]) -> Sequences:
    images, volumes = dict[str, Image](), list[Volume | None]()
    for name, source in sources.items():
        try:
            image, volume = _read(source, options)
            require_memory(len(sources) * _BYTES_PER_VOXEL * image.values.size, options.memory)
            images[name] = _aligned(image, next(iter(images.values()))) if images else image
        except WhyserveError as error:
            error.args = (f"The sequence {name}: {error}",)
            raise
        volumes.append(volume)
    layouts = [stored.layout for volume in volumes if volume for stored in volume.slices()]
    if len({each.patient for each in layouts if each and each.patient}) > 1:
        raise UnsuitableImageError("The sequences have different patient IDs. Send those of one patient.")
    if options.dimensions != 3:
        _require_same_slices(volumes)
    for (name, image), (other_name, other) in combinations(images.items(), 2):
        if np.ptp(image.values) and np.array_equal(image.values, other.values):
            raise UnsuitableImageError(f"One scan is doubled: {name} and {other_name} are the same. Send each's own.")
    own = [warning for volume in volumes if volume for warning in volume.warnings]
    return Sequences(list(images.values()), volumes[0], list(dict.fromkeys([*warnings, *own])))


def _require_same_slices(volumes: Sequence[Volume | None]) -> None:
    """No affine describes uneven slices, so they line up only with slices at the same places."""
    places = [uneven_places(each.slices()) if each else None for each in volumes]
    uneven = [each for each in places if each is not None]
    coincide = all(len(each) == len(uneven[0]) and np.allclose(each, uneven[0], atol=0.1) for each in uneven)
    if not coincide or 0 < len(uneven) < len(places):
        raise UnsuitableImageError(
            "A sequence's slices are not evenly spaced, or some are missing, and the others' lie elsewhere. "
            "Send the whole series, or resample them to one grid."
        )


def _read(source: Any, options: ReadOptions) -> tuple[Image, Volume | None]:
    if isinstance(source, list) and len(source) == 1 and not isinstance(source[0], bytes):
        source = source[0].read()
    if is_array(source) or isinstance(source, PIL.Image.Image):
        (image,) = open_file(source, options).images([0])
        return image if image.values.ndim == 4 else image.at((None,)), None
    if is_series(source) and sum(not each.is_picture for each in candidates(source, options)) > 1:
        raise UnsuitableImageError("It is doubled: several scans were given for it. Send one.")
    if (count := len((volume := Volume(source, options)).stacks)) > 1:
        raise UnsuitableImageError(f"It is doubled: its scan covers its places {count} times. Send one volume.")
    return _with_statistics(volume.whole(), options), volume


def _with_statistics(image: Image, options: ReadOptions) -> Image:
    """So that its slices share one grey scale."""
    if not needs_its_stack(image, options):
        return image
    return replace(image, display=replace(image.display, stack=statistics_of([image])))


def _aligned(image: Image, first: Image) -> Image:
    """The image on the first sequence's grid, and turned as that is."""
    if image.affine is not None and first.affine is not None:
        volumes = [
            each.values[0].size * abs(np.linalg.det(each.affine)) for each in (image, first) if each.affine is not None
        ]
        image, is_covered = on_grid_of(image, first)
        if is_covered.mean() * volumes[1] < _LEAST_OVERLAP * min(volumes):
            raise UnsuitableImageError("It hardly overlaps the first sequence in the patient. Register it to that one.")
    elif image.values.shape[1:] != first.values.shape[1:]:
        raise UnsuitableImageError(
            "It has another size than the first sequence, and one of the two has no place in the patient to resample "
            "it by. Send them on one grid, or as DICOM, NIfTI or NRRD."
        )
    turn = {name: getattr(first.display, name) for name in ("orientation", "pixel_aspect", "slice_axis", "is_reversed")}
    return replace(image, affine=first.affine, display=replace(image.display, **turn))
