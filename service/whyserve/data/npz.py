"""Data sets in NumPy's .npz format."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyserve.data.dataset import PART_NAMES, Dataset, Texts, encode_labels
from whyserve.data.stack import ImageStack
from whyserve.errors import DataError, MalformedInputError
from whyserve.imaging.decode import decode
from whyserve.schema.arrays import Indices
from whyserve.schema.progress import Progress

Arrays = dict[str, NDArray[Any]]
_NOT_METADATA = {"images", "labels", "classes", "names", "groups"}


def read_npz(path: Path, stack: ImageStack, progress: Progress) -> Dataset:
    """Read `images` and `labels`, or `train_images`, `train_labels` and their like for other parts."""
    arrays = _open(path)
    parts = {f"{name}_": part for name, part in PART_NAMES.items() if f"{name}_images" in arrays}
    if "images" in arrays:
        parts = {"": "train"}
    if not parts:
        raise DataError(
            f"{path} has the keys {', '.join(arrays) or '(none)'}. It needs images and labels, "
            "or train_images and train_labels."
        )
    for prefix in parts:
        if arrays[prefix + "images"].ndim not in (3, 4):
            raise DataError(f"{prefix}images in {path} must be [N, H, W] or [N, H, W, C].")
    sizes = {prefix: len(arrays[prefix + "images"]) for prefix in parts}

    def column(key: str) -> NDArray[Any] | None:
        if key != "labels" and not any(prefix + key in arrays for prefix in parts):
            return None
        for prefix, size in sizes.items():
            if prefix + key not in arrays or arrays[prefix + key].shape not in ((size,), (size, 1)):
                raise DataError(f"{path} needs {prefix}{key} with one entry for each of its {size} images.")
        return np.concatenate([arrays[prefix + key].reshape(-1) for prefix in parts])

    raw_labels, names, groups = column("labels"), column("names"), column("groups")
    if raw_labels is None or not len(raw_labels):
        raise DataError(f"{path} holds no images.")
    labels, classes = _labels(raw_labels, arrays.get("classes"), path)
    places = [f"{prefix}images[{row}]" for prefix, size in sizes.items() for row in range(size)]
    for row, image in enumerate(image for prefix in parts for image in arrays[prefix + "images"]):
        try:
            stack.add(decode(image))
        except MalformedInputError as error:
            raise DataError(f"{places[row]} in {path}: {error}") from None
        progress("Reading images", row + 1, len(places))
    first = next(iter(parts))
    keys = [key.removeprefix(first) for key in arrays if key.startswith(first)]
    metadata = {
        key: _texts(np.concatenate([arrays[prefix + key] for prefix in parts]))
        for key in keys
        if key not in _NOT_METADATA
        and all(prefix + key in arrays and arrays[prefix + key].shape == (n,) for prefix, n in sizes.items())
    }
    return Dataset(
        images=stack.finish(),
        labels=labels,
        classes=classes,
        names=np.array(places) if names is None else _texts(names),
        groups=None if groups is None else _texts(groups),
        parts=np.repeat(list(parts.values()), list(sizes.values())) if first else None,
        metadata=metadata,
    )


def _open(path: Path) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return {key: archive[key] for key in archive.files}
    except Exception as error:  # zipfile, zlib, lzma and NumPy each raise their own.
        if "Object arrays" in str(error):
            raise DataError(f"{path} holds pickled objects. Save text with .astype(str) instead.") from None
        raise DataError(f"{path} is not a readable .npz file. Save it with numpy.savez.") from None


def _texts(values: NDArray[Any]) -> Texts:
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)


def _labels(labels: NDArray[Any], classes: NDArray[Any] | None, path: Path) -> tuple[Indices, tuple[str, ...]]:
    if labels.dtype.kind in "fb":
        if not np.all(np.isfinite(labels) & (labels == np.round(labels))):
            raise DataError(f"The labels in {path} must be whole numbers or class names.")
        labels = labels.astype(int)
    if classes is None:
        return encode_labels(_texts(labels).tolist())
    names = tuple(_texts(classes).reshape(-1).tolist())
    if len(set(names)) != len(names):
        raise DataError(f"classes in {path} names a class twice.")
    if labels.dtype.kind in "SU":
        labels = np.array([names.index(label) if label in names else -1 for label in _texts(labels).tolist()])
    if (wrong := np.flatnonzero((labels < 0) | (labels >= len(names)))).size:
        raise DataError(f"The label of image {wrong[0]} in {path} is none of its {len(names)} classes.")
    return labels.astype(np.int64), names
