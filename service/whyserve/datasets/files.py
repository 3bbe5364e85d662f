"""Data sets whose images are files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from whyserve.core.errors import ConfigurationError, DataError, MalformedInputError, WhyserveError
from whyserve.core.types import Progress
from whyserve.datasets.dataset import Dataset, encode_labels
from whyserve.datasets.neighbours import with_neighbours
from whyserve.datasets.scans import CLUTTER, masks_inside, read_mask, read_one
from whyserve.datasets.stack import ImageStack
from whyserve.images.volumes.spacing import uneven_places

_SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".tif",
    ".tiff",
    ".bmp",
    ".webp",
    ".dcm",
    ".dicom",
    ".nii",
    ".nrrd",
    ".mha",
    ".npy",
}


@dataclass(frozen=True)
class LabelledFile:
    """One labelled file, or a folder that holds one scan."""

    path: Path
    name: str
    label: str | tuple[float, ...]  # a class; 1, 0 or UNKNOWN for each finding; or values, as floats
    group: str | None = None
    part: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    masks: tuple[Path, ...] = ()


def has_image_suffix(path: Path) -> bool:
    return Path(path.name.removesuffix(".gz")).suffix.lower() in _SUFFIXES and not CLUTTER.fullmatch(path.name)


def read_entries(
    entries: list[LabelledFile],
    stack: ImageStack,
    progress: Progress,
    problems: list[str],
    findings: tuple[str, ...] = (),
) -> Dataset:
    """Decode the files. Those that fail join `problems` in the result's `unreadable`."""
    kept, problems = [], list(problems)
    for done, (at, in_series) in enumerate(with_neighbours([each.path for each in entries], stack.read_options), 1):
        entry = entries[at]
        try:
            frame = in_series or read_one(entry.path, stack.read_options)
            masks = entry.masks or masks_inside(entry.path)
            if masks and uneven_places(frame.slices) is not None:
                raise MalformedInputError("Its slices are unevenly spaced, so save it and its mask on one even grid.")
            stack.add(frame, [read_mask(path, frame.image, stack.read_options) for path in masks])
            kept.append(entry)
        except ConfigurationError:  # The fault is this machine's, and not the file's.
            raise
        except WhyserveError as error:
            problems.append(f"{entry.name}: {str(error).partition('. ')[0]}")
        except OSError as error:
            problems.append(f"{entry.name}: {error.strerror}")
        progress("Reading images", done, len(entries))
    if not kept:
        raise DataError("No image could be read:\n  " + "\n  ".join(problems))
    given: list[Any] = [entry.label for entry in kept]
    labels, classes = (np.array(given), findings) if findings else encode_labels(given)
    labels = labels.astype(np.int8) if findings and labels.dtype.kind == "i" else labels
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
