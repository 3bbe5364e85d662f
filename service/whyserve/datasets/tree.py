"""The scans in a tree of unlabelled files. Files are joined into one scan only where their headers say so."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from whyserve.core.errors import ABOUT_THE_IMAGE, MalformedInputError
from whyserve.core.types import Progress
from whyserve.datasets.files import has_image_suffix
from whyserve.datasets.scans import CLUTTER
from whyserve.images.dicom.messages import FileLayout
from whyserve.images.readers import is_zip, kind_of
from whyserve.images.readers.base import ReadOptions
from whyserve.images.readers.dicom import DicomReader
from whyserve.images.volumes.members import Series

_HEAD = 2**16  # bytes, which tell any format
# Images in formats that are not read. They get an error each, where other files are passed over.
_UNREAD_SUFFIXES = {".gif", ".heic", ".heif", ".avif", ".jp2", ".svs", ".ndpi", ".mhd", ".nhdr", ".hdr", ".ima", ".zip"}


class FoundScan(NamedTuple):
    name: Path  # the file; the folder of a series that is alone in it; or else the series' first file
    source: Path | Series  # what a model takes
    fault: str | None = None  # why it cannot be assessed, where that is known already


class Tree(NamedTuple):
    scans: list[FoundScan]
    skipped: int  # files that are no images


def find_scans(given: Sequence[Path], options: ReadOptions, progress: Progress) -> Tree:
    """A file that is named is a scan, whatever it holds. For a model of sequences, so is each entry of a folder."""
    scans, folders = [FoundScan(each, each) for each in given if not each.is_dir()], dict[Path, list[Path]]()
    seen: set[Path] = set()
    for root in filter(Path.is_dir, given):
        if options.sequences:
            entries = (each for each in sorted(root.iterdir()) if not CLUTTER.fullmatch(each.name))
            scans += [FoundScan(each, each) for each in entries if each.is_dir() or _is_image(each)]
        else:
            folders |= _walk(root, seen, scans)
    done, total, skipped = 0, sum(map(len, folders.values())), 0
    for folder, paths in folders.items():
        found: dict[Path, FileLayout | str | None] = {}
        for done, path in enumerate(paths, done + 1):  # noqa: B020
            if _is_image(path) and (layout := _layout(path, options)) is not False:
                found[path] = layout
            progress("Listing", done, total)
        scans += sorted(_scans_of(folder, found, options), key=lambda each: each.name)
        skipped += len(paths) - len(found)
    return Tree(list({each.name: each for each in scans}.values()), skipped)


def _walk(root: Path, seen: set[Path], unreadable: list[FoundScan]) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder with its files. A folder that links lead to twice is read once."""

    def note(error: OSError) -> None:
        unreadable.append(FoundScan(folder := Path(error.filename), folder, f"{error.strerror}."))

    for parent, inner, names in os.walk(root, onerror=note, followlinks=True):
        is_new = (real := Path(parent).resolve()) not in seen
        seen.add(real)
        inner[:] = sorted(name for name in inner if is_new and not CLUTTER.fullmatch(name))
        if is_new:
            yield Path(parent), [Path(parent, name) for name in sorted(names) if not CLUTTER.fullmatch(name)]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)


def _is_image(path: Path) -> bool:
    """By its contents or its name, so that a damaged image is reported and not passed over."""
    if has_image_suffix(path) or path.suffix.lower() in _UNREAD_SUFFIXES:
        return True
    try:  # A spreadsheet is a zip too, so a zip counts by its name, or if that has no suffix.
        return path.is_file() and (bool(kind_of(head := _head(path))) or (is_zip(head) and not path.suffix))
    except OSError:
        return True


def _layout(path: Path, options: ReadOptions) -> FileLayout | str | Literal[False] | None:
    """A DICOM image's place, or why that is unknown; False for another DICOM object, and None for another format."""
    try:
        kind = kind_of(_head(path))
        if kind is None and path.suffix.lower() in (".dcm", ".dicom", ".ima"):
            raise MalformedInputError("The DICOM data is empty or corrupt.")
        return (DicomReader(path.read_bytes(), options).layout() or False) if kind == "dicom" else None
    except ABOUT_THE_IMAGE as error:
        return str(error)
    except OSError as error:
        return f"{error.strerror}."


def _scans_of(folder: Path, found: dict[Path, FileLayout | str | None], options: ReadOptions) -> Iterator[FoundScan]:
    series: dict[tuple[str, str], dict[Path, FileLayout]] = defaultdict(dict)
    others = [path for path, layout in found.items() if layout is None]
    if options.frame == "all" and len(others) > 1 and all(map(_is_picture, others)):
        yield FoundScan(folder if len(others) == len(found) else others[0], Series(others, folder))
        found = {path: layout for path, layout in found.items() if layout is not None}
    for path, layout in found.items():
        if isinstance(layout, FileLayout) and (layout.is_slice or options.frame == "all"):
            series[layout.series, layout.patient][path] = layout
        else:
            yield FoundScan(path, path, layout if isinstance(layout, str) else None)
    damaged = [path.name for path, layout in found.items() if isinstance(layout, str)]
    for slices in series.values():
        first, fault = next(iter(slices)), None
        # A lesion may lie on the slice that is missing.
        if damaged and len(slices) > 1 and (len(series) == 1 or _skips_numbers(list(slices.values()))):
            fault = (
                f"{damaged[0]} cannot be read, and seems to be one of this series' slices. Restore it, or remove it."
            )
        is_alone = len(series) == 1 and len(slices) > 1
        yield FoundScan(
            folder if is_alone else first, Series(list(slices), folder) if len(slices) > 1 else first, fault
        )


def _is_picture(path: Path) -> bool:
    return kind_of(_head(path)) in ("raster", "tiff", None)


def _skips_numbers(slices: list[FileLayout]) -> bool:
    numbers = {each.instance_number for each in slices if each.instance_number is not None}
    return not numbers or max(numbers) - min(numbers) >= len(numbers)
