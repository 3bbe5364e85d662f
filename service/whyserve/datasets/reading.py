"""Reading a data set in any of its layouts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np

from whyserve.core.errors import DataError
from whyserve.core.types import Progress, TaskName, silent
from whyserve.datasets.class_folders import read_class_folders
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.label_csv.reading import read_labelled
from whyserve.datasets.labels import for_task, near_twins
from whyserve.datasets.npz import read_npz
from whyserve.datasets.stack import ImageStack

_PATIENT_FOLDER = re.compile(r"(?:^|/)((?:patient|subject|sub|case)[ _-]?\d+)/", re.IGNORECASE)
_TABLES = (".csv", ".tsv")


@dataclass(frozen=True)
class DatasetLocation:
    """Where a data set is, and how to read it."""

    path: Path
    skip_unreadable: bool = False
    csv: Path | None = None
    label_column: str | None = None
    group_column: str | None = None
    every_name_has_group: bool = True  # A split needs that. Intervals make do with the groups that there are.
    task: TaskName | None = None  # None: whichever the labels show

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], task: TaskName | None, every_name_has_group: bool = True) -> Self:
        """Every command that reads a data set has these flags."""
        csv, columns = flags["csv"] and Path(flags["csv"]), (flags["label_column"], flags["group_column"])
        return cls(Path(flags["data"]), flags["skip_unreadable"], csv, *columns, every_name_has_group, task)


def read_dataset(
    source: DatasetLocation, stack: ImageStack, group_pattern: str | None = None, progress: Progress = silent
) -> Dataset:
    """Read any layout. `group_pattern` finds each image's group in its file name, where no groups are given."""
    path = source.path
    if not path.exists():
        raise DataError(f"There is no data set at {path}. Give a folder, a CSV file or an .npz file.")
    if table := label_table(source):
        root = path if path.is_dir() else path.parent
        data = read_labelled(root, table, source.label_column, source.group_column, source.task, stack, progress)
    elif source.label_column or source.group_column:
        raise DataError(f"--label-column and --group-column need a CSV file, and {path} has none. Pass --csv.")
    elif path.is_file():
        data = read_npz(path, source.task, stack, progress)
    else:
        data = read_class_folders(path, stack, progress, find_patients=not group_pattern)
    if data.unreadable and not source.skip_unreadable:
        raise DataError(
            f"{len(data.unreadable)} of the images cannot be used:\n  " + "\n  ".join(data.unreadable) + "\n"
            "Fix or remove them, or pass --skip-unreadable to go on without them."
        )
    data = for_task(data, source.task)
    if group_pattern and data.groups is None:
        data = _grouped(data, group_pattern, source.every_name_has_group)
    if data.groups is None:
        data = _grouped_by_folder(data)
    data = replace(data, masks=stack.masks(), source_size=stack.source_size())
    return replace(data, notes=(*data.notes, *_mask_note(data), *near_twins(data.classes), *stack.notes()))


def _mask_note(data: Dataset) -> list[str]:
    """The share shows up masks that are inverted."""
    if data.masks is None:
        return []
    shares = np.array([mask.mean() for mask in data.masks])
    return [f"{np.count_nonzero(shares)} images have a mask, which covers {shares[shares > 0].mean():.1%} on average."]


def label_table(source: DatasetLocation) -> Path | None:
    """The CSV that was named, or the one at the top of the folder."""
    if source.path.is_file():
        if source.csv:
            raise DataError("With --csv, give the images' folder as DATA.")
        return source.path if source.path.suffix.lower() in (*_TABLES, ".txt", ".xls", ".xlsx") else None
    if source.csv:
        return source.csv
    found = sorted(
        each for each in source.path.iterdir() if each.suffix.lower() in _TABLES and each.name[0] not in ".~"
    )
    if len(found) > 1:
        raise DataError(f"{source.path} holds {', '.join(each.name for each in found)}. Choose one with --csv.")
    return found[0] if found else None


def _grouped_by_folder(data: Dataset) -> Dataset:
    """CheXpert has no column of patients, but a folder for each."""
    folders = [match[1] for name in data.names.tolist() if (match := _PATIENT_FOLDER.search(name))]
    if len(folders) < len(data):
        return data
    return replace(data, groups=np.array(folders), notes=(*data.notes, f"Groups from folders such as {folders[0]}."))


def _grouped(data: Dataset, pattern: str, strict: bool) -> Dataset:
    names = data.names.tolist()
    groups = [(match := re.search(pattern, PurePosixPath(name).name)) and match[1] for name in names]
    alone = [name for name, group in zip(names, groups, strict=True) if not group]
    if alone and strict:
        raise DataError(f"group_pattern finds no group in {alone[0]}. Rename the file, or change the pattern.")
    note = f"The model's group_pattern finds no group in {len(alone)} of the names. Each of those counts as a patient."
    found = np.array([group or f"alone: {row}" for row, group in enumerate(groups)])
    return replace(data, groups=found if any(groups) else None, notes=(*data.notes, *[note] * bool(alone)))


def summary(data: Dataset) -> list[str]:
    """What was found, for the user."""
    counts = data.task.data_in_words(data.classes, data.labels)
    groups = "no groups" if data.groups is None else f"{len(set(data.groups.tolist()))} groups"
    return [*data.notes, *(f"Left out: {each}" for each in data.unreadable), f"{len(data)} images, {groups}: {counts}"]
