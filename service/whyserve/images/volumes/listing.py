"""Which of a file's or a series' frames make up a volume, and in what order. Only headers are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from whyserve.core.errors import MalformedInputError, NotAnImageError, WhyserveError
from whyserve.core.results import ResultWarning
from whyserve.images.dicom.messages import FileLayout
from whyserve.images.readers import FORMATS, is_series, kind_of, open_file
from whyserve.images.readers.base import ReadOptions, Stacks
from whyserve.images.readers.dicom import DicomReader
from whyserve.images.volumes.members import Files, Member, is_numbered_run, members
from whyserve.images.volumes.order import slices_among, spatial_stacks

_PREVIEWS_PER_FRAME = 4  # A disc may have a picture and a thumbnail of each. With more, the pictures are no previews.
_ORDER_ASSUMED = ResultWarning(
    code="order_assumed",
    message="These files do not say where their frames lie. They were taken by their names, or in the order sent.",
)


class StoredFrame(NamedTuple):
    member: Member
    number: int  # in that file
    layout: FileLayout | None  # of a DICOM file


def list_frames(files: Files, options: ReadOptions) -> tuple[list[list[StoredFrame]], list[ResultWarning]]:
    """Stacks of frames in spatial order, and what was assumed or left out."""
    found: dict[Member, FileLayout | Stacks] = {}
    count = 0
    for member in (given := members(files, options)):
        options.check_wanted()
        with naming(member, is_series(files)):
            described = _describe(member, options)
        if described is not None:
            found[member] = described
            count += len(described.positions) if isinstance(described, FileLayout) else sum(map(len, described))
            options.check_volume(count, 0)
    if not found:
        raise NotAnImageError(f"None of the files is a {FORMATS} image. Send the slices of one series.")
    warnings = _left_out("Files that are not images", len(given) - len(found))
    layouts = {member: each for member, each in found.items() if isinstance(each, FileLayout)}
    others = {member: each for member, each in found.items() if isinstance(each, list)}
    are_pictures = all(each == [[0]] for each in others.values())
    if layouts and are_pictures and len(others) <= _PREVIEWS_PER_FRAME * (count - len(others)):
        listed = list(layouts.items())
        kept = [listed[at] for at in slices_among(list(layouts.values()))]
        warnings += _left_out("Pictures beside the DICOM files, such as a disc's previews,", len(others))
        warnings += _left_out("Localizers, and other images outside the series' plane,", len(layouts) - len(kept))
        order = spatial_stacks([layout for _, layout in kept])
        stacks = [[StoredFrame(kept[file][0], number, kept[file][1]) for file, number in each] for each in order]
    elif len(found) == 1:
        stacks = [
            [StoredFrame(member, number, None) for number in each] for member in others for each in others[member]
        ]
    elif layouts or not are_pictures:
        raise MalformedInputError(
            "The files are not one series: they mix DICOM with other formats, or hold several volumes. Send one alone."
        )
    elif options.frame is None and not is_numbered_run([member.name for member in others]):
        raise MalformedInputError(
            "These pictures do not say that they are one scan. Send one image at a time; `whyserve predict FOLDER` "
            "does that. Only if they are the slices of one scan, set the option 'frame' to all."
        )
    else:
        stacks, warnings = [[StoredFrame(member, 0, None) for member in others]], [*warnings, _ORDER_ASSUMED]
    if len(stacks) > 1:
        message = f"The scan covers its places {len(stacks)} times, as echoes, channels or a time series do."
        warnings.append(ResultWarning(code="several_stacks", message=f"{message} All were assessed."))
    return stacks, warnings


def _describe(member: Member, options: ReadOptions) -> FileLayout | Stacks | None:
    """A DICOM file's layout, or another's stacks. None for what an export holds beside its images."""
    data, may_skip = member.read(), member.name is not None
    if may_skip and data and kind_of(data) is None and not _is_named_as_image(member.name or ""):
        return None
    if not isinstance(reader := open_file(data, options), DicomReader):
        options.check_volume(reader.count, 0)
        return reader.stacks()
    if (layout := reader.layout()) is None and not may_skip:
        next(reader.images([0]))  # This raises the error that says what the object is.
    return layout


def _is_named_as_image(name: str) -> bool:
    """Such a file is a damaged slice, and leaving it out would hide that."""
    return name.lower().endswith((".dcm", ".ima", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"))


@contextmanager
def naming(member: Member, several: bool) -> Iterator[None]:
    """An error says which of several files it is about: by its place, since its name may be a patient's."""
    try:
        yield
    except WhyserveError as error:
        if several:
            error.args = (f"File {member.place} of the series, counting from 0: {error}",)
        raise


def _left_out(what: str, count: int) -> list[ResultWarning]:
    return [ResultWarning(code="files_skipped", message=f"{what} were left out: {count}.")] * bool(count)
