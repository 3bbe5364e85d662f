"""Which of a data set's files make up one scan, and reading it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from whyserve.core.errors import DataError, MalformedInputError, WhyserveError
from whyserve.core.types import Mask
from whyserve.datasets.masks import is_mask_name, mask_of
from whyserve.images.image import Image
from whyserve.images.readers import kind_of, open_file
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.members import Member
from whyserve.images.volumes.reading import read_scan
from whyserve.images.volumes.volume import Frame

CLUTTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE)


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not CLUTTER.fullmatch(path.name))


def files_below(folder: Path) -> Iterator[Path]:
    """Every file in a fixed order, through links, without what operating systems leave behind."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not CLUTTER.fullmatch(name))
        yield from (Path(parent, name) for name in sorted(names) if not CLUTTER.fullmatch(name))


def takes_folders(options: ReadOptions) -> bool:
    return options.dimensions == 3 or bool(options.sequences)


def scans_below(folder: Path, options: ReadOptions) -> list[Path]:
    """A class folder's files. A subfolder stands for its own if they are a volume's slices, or a scan's sequences."""
    if not takes_folders(options):
        return list(files_below(folder))
    found = sorted(path for path in folder.iterdir() if path.is_file() and not CLUTTER.fullmatch(path.name))
    for each in subfolders(folder):
        scans = [path for path in files_below(each) if not is_mask_name(path)]
        is_one = bool(options.sequences) or holds_slices([path for path in scans if path.parent == each])
        found += [each] if is_one else scans_below(each, options)
    return found


def holds_slices(paths: list[Path]) -> bool:
    """Whether there are several files, and the middle one holds a single frame."""
    with suppress(OSError, WhyserveError):
        data = paths[len(paths) // 2].read_bytes() if len(paths) > 1 else b""
        return kind_of(data) != "arrays" and open_file(data, ReadOptions()).count == 1
    return False


def masks_inside(scan: Path) -> list[Path]:
    return [path for path in files_below(scan) if is_mask_name(path)]


def read_one(path: Path, options: ReadOptions) -> Frame:
    """A file, or a folder's files other than its masks."""
    inside = [each for each in files_below(path) if not is_mask_name(each)]
    members = [Member(at, each.read_bytes, each.relative_to(path).as_posix()) for at, each in enumerate(inside)]
    if isinstance(scan := read_scan(members if path.is_dir() else path.read_bytes(), options), Frame):
        return scan
    raise DataError(
        f"It is a volume of {len(scan.frames)} frames, and a 2-D model's data set takes single images: save each frame "
        "as a file with its own label, or train a 3-D model with --set dimensions=3."
    )


def read_mask(path: Path, image: Image, options: ReadOptions) -> Mask:
    how = ReadOptions(is_displayed=False, dimensions=options.dimensions, is_x_first=options.is_x_first)
    try:
        mask = read_one(path, how).image
    except WhyserveError as error:
        raise MalformedInputError(f"Its mask {path.name} cannot be read: {error}") from None
    return mask_of(mask, image)
