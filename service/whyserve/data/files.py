"""Data sets whose images are files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from whyserve.data.dataset import PART_NAMES, Dataset, encode_labels
from whyserve.data.stack import ImageStack
from whyserve.errors import DataError, WhyserveError
from whyserve.imaging.decode import decode
from whyserve.progress import Progress

_CLUTTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    """One labelled file."""

    path: Path
    name: str
    label: str
    group: str | None = None
    part: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _CLUTTER.fullmatch(path.name))


def files_below(folder: Path) -> Iterator[Path]:
    """Every file in a fixed order, through links, without what operating systems leave behind."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not _CLUTTER.fullmatch(name))
        yield from (Path(parent, name) for name in sorted(names) if not _CLUTTER.fullmatch(name))


def class_folder_entries(root: Path) -> list[Entry]:
    """ROOT/CLASS/FILE, or ROOT/PART/CLASS/FILE where the parts are train, val and test."""
    top = subfolders(root)
    has_parts = bool(top) and all(folder.name.lower() in PART_NAMES for folder in top)
    parents: dict[Path, str | None] = {f: PART_NAMES[f.name.lower()] for f in top} if has_parts else {root: None}
    entries = []
    for parent, part in parents.items():
        for folder in subfolders(parent):
            paths = list(files_below(folder))
            if not paths:
                raise DataError(f"The class folder {folder} is empty. Add images, or remove it.")
            entries += [Entry(path, path.relative_to(root).as_posix(), folder.name, part=part) for path in paths]
    if not entries:
        raise DataError(f"{root} has no class folders and no CSV file. Give each class a folder, or pass --csv.")
    return entries


def read_entries(entries: list[Entry], stack: ImageStack, progress: Progress, problems: list[str]) -> Dataset:
    """Decode the files. Those that fail join `problems` in the result's `unreadable`."""
    kept, problems = [], list(problems)
    for done, entry in enumerate(entries, 1):
        try:
            stack.add(decode(entry.path))
            kept.append(entry)
        except WhyserveError as error:
            problems.append(f"{entry.name}: {str(error).partition('. ')[0]}")
        except OSError as error:
            problems.append(f"{entry.name}: {error.strerror}")
        progress("Reading images", done, len(entries))
    if not kept:
        raise DataError("No image could be read:\n  " + "\n  ".join(problems))
    labels, classes = encode_labels([entry.label for entry in kept])
    return Dataset(
        images=stack.finish(),
        labels=labels,
        classes=classes,
        names=np.array([entry.name for entry in kept]),
        groups=None if kept[0].group is None else np.array([entry.group for entry in kept]),
        parts=None if kept[0].part is None else np.array([entry.part for entry in kept]),
        metadata={column: np.array([entry.metadata[column] for entry in kept]) for column in kept[0].metadata},
        unreadable=tuple(problems),
    )
