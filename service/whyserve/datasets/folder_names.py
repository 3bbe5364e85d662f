"""What the names and the nesting of a data set's folders mean: a part of a split, masks, or a patient."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from whyserve.datasets.dataset import PART_NAMES

_PART_WORDS = {**PART_NAMES, "dev": "validation", "eval": "validation", "holdout": "test", "heldout": "test"}
_NOUNS = r"(?:set|data(?:set)?|split|images?|imgs?|scans?|files?|folder|dir)"
_PART = re.compile(rf"(?:.+[\W_]|{_NOUNS})?({'|'.join(_PART_WORDS)})[\W_]?{_NOUNS}?[\W_]?\d*", re.IGNORECASE)
_IMAGES = re.compile(r"images?|imgs?|scans?", re.IGNORECASE)
_MASKS = re.compile(r"(?:.+[\W_])?(?:masks?|seg(?:s|mentations?)?|labels?|annotations?|gts?|ground[\W_]?truths?)", re.I)
# So many folders to a class are patients. Failing that, the second number will do: it still allows a split.
_PATIENTS_PER_CLASS = (5, 3)


def part_named(name: str) -> str | None:
    """The part that a folder stands for, such as `test` for `Testing`, `test_set` and `seg_test`."""
    return _PART_WORDS[match[1].lower()] if (match := _PART.fullmatch(name)) else None


def is_split(names: Sequence[str]) -> bool:
    """Whether some of these sibling folders are parts. A class such as `stress_test` alone makes no split."""
    return any(name.lower() in PART_NAMES or part_named(name) == "train" for name in names)


def is_image_folder(name: str) -> bool:
    return bool(_IMAGES.fullmatch(name))


def is_mask_folder(name: str) -> bool:
    return bool(_MASKS.fullmatch(name))


def patient_folders(paths: Sequence[PurePosixPath], labels: Sequence[str]) -> list[str] | None:
    """Each scan's patient, given its path below its class's folder. None if the subfolders are too few for patients.

    They are the shallowest level with enough folders, so that one of subtypes or sites above them is passed over.
    A name that recurs in two classes is one patient. A scan in no such folder gets an empty name.
    """
    for fewest in _PATIENTS_PER_CLASS:
        for depth in range(1, max(len(path.parts) for path in paths)):
            folders = ["/".join(path.parts[:depth]) * (len(path.parts) > depth) for path in paths]
            if len({pair for pair in zip(folders, labels, strict=True) if pair[0]}) >= fewest * len(set(labels)):
                return folders
    return None
