"""What the texts of labels mean: several findings in one, a quantity, or two spellings of one class."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import NO_FINDING, TaskName
from whyserve.datasets.dataset import Dataset, encode_labels

_NONE = re.compile(r"no[ _-]?findings?|none", re.IGNORECASE)
_PYTHON_LIST = re.compile(r"""\[(\s*(['"]).*\2\s*)?]""")
_QUANTITY = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_FEW_GRADES = 12
_NUMBER = re.compile(r"[-+\d.,]+")


def for_task(data: Dataset, task: TaskName | None) -> Dataset:
    """A data set that was read with one text for each image, for the task that is asked for or that those show."""
    if data.task.name != "single_label":
        return data
    if task == "multi_label" or (not task and lists_findings(data.classes)):
        return as_findings(data)
    values = [quantity(name) for name in data.classes]
    if task == "regression":
        if None in values:
            raise DataError(
                f"A regression's labels are numbers, and {quoted(data.classes[values.index(None)])} is not."
            )
        refuse_thousands(data.classes)
        return replace(data, labels=np.array(values)[data.labels, None], classes=value_names(1))
    if not task and None not in values and len(values) > _FEW_GRADES:
        note = f"Warning: {len(values)} numbers count as classes. If they are a quantity, train with --task regression."
        return replace(data, notes=(*data.notes, note))
    return data


def value_names(count: int) -> tuple[str, ...]:
    """For quantities that nobody has named."""
    return ("value",) if count == 1 else tuple(f"value {at}" for at in range(count))


def quantity(text: str) -> float | None:
    """A finite number, with a decimal point or comma. None for any other text."""
    text = text.replace("−", "-").replace(",", ".")
    return float(text) if _QUANTITY.fullmatch(text) and math.isfinite(float(text)) else None


def refuse_thousands(texts: Sequence[str]) -> None:
    """1,234 is 1234 in one country and 1.234 in the next, so another of the column's numbers must settle it."""
    numbers = [text for text in texts if quantity(text) is not None]
    for mark in ",.":
        marked = [text for text in numbers if mark in text]
        is_fixed_point = mark == "." and len(marked) == len(numbers)
        if marked and not is_fixed_point and all(map(_THOUSANDS.fullmatch, marked)):
            raise DataError(
                f"The label {quoted(marked[0])} may have a thousands separator or a decimal mark. "
                "Write the numbers with no thousands separator, or with four decimals."
            )


def are_measured(values: Sequence[float | None]) -> bool:
    """Whether labels are plainly a quantity. Whole numbers may be classes, and so may a few grades such as 0.5."""
    known = {each for each in values if each is not None}
    return len(known) > _FEW_GRADES and any(each % 1 for each in known) and values.count(None) < len(values) / 2


def lists_findings(labels: Sequence[str]) -> bool:
    """A bar always parts findings. A comma can be part of one name, so its pieces must also stand alone."""
    return any(
        "|" in label
        or _PYTHON_LIST.fullmatch(label)
        or (not _NUMBER.fullmatch(label) and len(pieces := _pieces(label, "[;,+]")) > 1 and set(pieces) <= set(labels))
        for label in labels
    )


def as_findings(data: Dataset) -> Dataset:
    """Each label read as a list of the findings that are present."""
    found = [[each for each in _findings(label, data.classes) if not _NONE.fullmatch(each)] for label in data.classes]
    if not (classes := encode_labels([each for listed in found for each in listed])[1]):
        raise DataError("No image has a finding. Add some that do.")
    table = np.array([[name in listed for name in classes] for listed in found], np.int8)
    note = f"Multi-label: a finding that a label does not list counts as absent, and {quoted(NO_FINDING)} lists none."
    return replace(data, labels=table[data.labels], classes=classes, notes=(*data.notes, note))


def _findings(label: str, labels: Sequence[str]) -> list[str]:
    if _PYTHON_LIST.fullmatch(label):
        return [name.strip() for _, name in re.findall(r"""(['"])(.+?)\1""", label)]
    if any("|" in each for each in labels):
        return _pieces(label, r"\|")
    # A plus can end a name, as in HER2+.
    return _pieces(label, r"[;,]|\+(?=\s*\w)")


def _pieces(label: str, separator: str) -> list[str]:
    return [piece.strip() for piece in re.split(separator, label) if piece.strip()]


def near_twins(classes: Sequence[str]) -> list[str]:
    """A warning for each set of names that differ only in case, spaces and punctuation."""
    alike = defaultdict(list)
    for name in classes:
        if not _NUMBER.fullmatch(name):
            alike[re.sub(r"[^\w+<>]|_", "", unicodedata.normalize("NFKC", name).casefold())].append(quoted(name))
    return [
        f"Warning: {' and '.join(names)} count as different classes. If they are one, spell it one way."
        for names in alike.values()
        if len(names) > 1
    ]
