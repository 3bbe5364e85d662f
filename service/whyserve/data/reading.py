"""Reading a data set in any of its layouts."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from whyserve.data.dataset import Dataset
from whyserve.data.files import class_folder_entries, read_entries
from whyserve.data.npz import read_npz
from whyserve.data.stack import ImageStack
from whyserve.errors import DataError
from whyserve.progress import Progress, silent


@dataclass(frozen=True)
class Source:
    """Where a data set is, and how to read it."""

    path: Path
    skip_unreadable: bool = False


def read_dataset(
    source: Source, stack: ImageStack, group_pattern: str | None = None, progress: Progress = silent
) -> Dataset:
    """Read an .npz file or class folders. `group_pattern` finds each image's group in its file name."""
    if source.path.is_file():
        data = read_npz(source.path, stack, progress)
    elif source.path.is_dir():
        data = read_entries(class_folder_entries(source.path), stack, progress, [])
    else:
        raise DataError(f"There is no data set at {source.path}. Give a folder or an .npz file.")
    if data.unreadable and not source.skip_unreadable:
        raise DataError(
            f"{len(data.unreadable)} of the images cannot be used:\n  " + "\n  ".join(data.unreadable) + "\n"
            "Fix or remove them, or pass --skip-unreadable to go on without them."
        )
    if group_pattern and data.groups is None:
        data = replace(data, groups=np.array([_group(name, group_pattern) for name in data.names.tolist()]))
    return data


def _group(name: str, pattern: str) -> str:
    match = re.search(pattern, PurePosixPath(name).name)
    if match is None or not match[1]:
        raise DataError(f"group_pattern finds no group in {name}. Rename the file, or change the pattern.")
    return match[1]
