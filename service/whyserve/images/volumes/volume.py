"""A volume: where each of its frames is stored, and their pictures, decoded one at a time."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from whyserve.core.errors import MalformedInputError, NotAnImageError, WhyserveError
from whyserve.core.results import ResultWarning
from whyserve.images.decode import FORMATS, kind_of, pictures, read, required_kind
from whyserve.images.dicom import calls as dicom
from whyserve.images.dicom.messages import FileLayout
from whyserve.images.picture import Picture, Reading
from whyserve.images.readers import nifti, raster, tiff
from whyserve.images.volumes.members import Files, Member, is_numbered_run, is_series, members
from whyserve.images.volumes.order import mixed_sizes, spatial_stacks

Stacks = list[list[int]]  # of frames' numbers

_ORDER_ASSUMED = ResultWarning(
    code="order_assumed",
    message="These files do not say where their frames lie. They were taken by their names, or in the order sent.",
)


class Frame(NamedTuple):
    member: Member
    number: int  # in that file
    stack: int  # Neighbours in space are in the same one.


@dataclass(frozen=True)
class Volume:
    frames: dict[int, Frame]  # by the value of the option 'frame' that picks each, in spatial order
    reading: Reading
    is_series: bool
    warnings: list[ResultWarning]

    def pictures(self) -> Generator[tuple[int, Picture], None, None]:
        """Every frame with its index, in the order that is quickest to read."""
        by_member: dict[Member, dict[int, int]] = defaultdict(dict)
        for index, frame in self.frames.items():
            by_member[frame.member][frame.number] = index
        sizes = set()
        for member, indices in by_member.items():
            with _naming(member, self.is_series):
                data, numbers = member.read(), sorted(indices)
                if kind_of(data) == "NIfTI":
                    numbers = nifti.reading_order(data, numbers, self.reading)
                with closing(pictures(data, numbers, self.reading)) as decoded:
                    for number, picture in zip(numbers, decoded, strict=True):
                        sizes.add(picture.image.size)
                        if len(sizes) > 1:
                            raise mixed_sizes()
                        self.reading.check_volume(0, len(self.frames) * picture.image.width * picture.image.height)
                        yield indices[number], picture


def open_volume(files: Files, reading: Reading) -> Volume:
    """Reads headers alone."""
    is_declared, reading, several = reading.frame is not None, replace(reading, frame=0), is_series(files)
    found: dict[Member, FileLayout | Stacks] = {}
    skipped = count = 0
    for member in members(files, reading):
        with _naming(member, several):
            described = _describe(member, reading)
        if described is None:
            skipped += 1
        else:
            found[member] = described
            reading.check_volume(count := count + _count(described), 0)
    if not found:
        raise NotAnImageError(f"None of the files is a {FORMATS} image. Send the slices of one series.")
    warnings, kept, first = [_skipped(skipped)] * bool(skipped), list(found), next(iter(found.values()))
    if len(layouts := [each for each in found.values() if isinstance(each, FileLayout)]) == len(found):
        stacks = spatial_stacks(layouts)
    elif len(found) == 1 and isinstance(first, list):
        stacks = [[(0, number) for number in stack] for stack in first]
    elif layouts or count > len(found):
        raise MalformedInputError(
            "The files are not one series: they mix DICOM with other formats, or hold several volumes. Send one alone."
        )
    elif not (is_declared or is_numbered_run([member.name for member in kept])):
        raise MalformedInputError(
            "These pictures do not say that they are one scan. If they are its slices, set the option 'frame' to all. "
            "Otherwise send exactly one image at a time."
        )
    else:
        stacks, warnings = [[(at, 0) for at in range(count)]], [*warnings, _ORDER_ASSUMED]
    frames = [Frame(kept[file], number, stack) for stack, each in enumerate(stacks) for file, number in each]
    indices = [frame.number for frame in frames] if len(found) == 1 else range(count)
    return Volume(dict(zip(indices, frames, strict=True)), reading, several, warnings + _several(len(stacks)))


def _describe(member: Member, reading: Reading) -> FileLayout | Stacks | None:
    """A DICOM file's layout, or another's stacks. None for what an export holds beside its images."""
    data, may_skip = member.read(), member.name is not None
    if may_skip and data and kind_of(data) is None and not _is_named_as_image(member.name or ""):
        return None
    if (kind := required_kind(data)) == "DICOM":
        if (layout := dicom.layout(data, reading)) is None and not may_skip:
            read(data, reading)  # This raises the error that says what the object is.
        return layout
    if kind == "raster":
        reading.check_volume(count := raster.frame_count(data), 0)
        return [list(range(count))]
    return tiff.stacks(data, reading) if kind == "TIFF" else nifti.stacks(data, reading)


def _is_named_as_image(name: str) -> bool:
    """Such a file is a damaged slice, and leaving it out would hide that."""
    return name.lower().endswith((".dcm", ".ima", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"))


def _count(described: FileLayout | Stacks) -> int:
    return len(described.positions) if isinstance(described, FileLayout) else sum(map(len, described))


@contextmanager
def _naming(member: Member, several: bool) -> Iterator[None]:
    """By its place, since its name may be a patient's."""
    try:
        yield
    except WhyserveError as error:
        if several:
            error.args = (f"File {member.place} of the series, counting from 0: {error}",)
        raise


def _skipped(count: int) -> ResultWarning:
    return ResultWarning(code="files_skipped", message=f"Files that are not images were left out: {count}.")


def _several(stacks: int) -> list[ResultWarning]:
    message = f"The file covers its places {stacks} times, as echoes, channels or a time series do. All were assessed."
    return [ResultWarning(code="several_stacks", message=message)] * (stacks > 1)
