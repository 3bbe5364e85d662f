"""Data sets in NumPy's .npz format."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyserve.core.errors import DataError, MalformedInputError, UnsuitableImageError
from whyserve.core.types import Floats, Indices, Mask, Progress, TaskName, Values
from whyserve.datasets.dataset import PART_NAMES, Dataset, Texts, encode_labels
from whyserve.datasets.labels import are_measured, value_names
from whyserve.datasets.stack import ImageStack
from whyserve.images.readers.arrays import ArrayReader, npy_header
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Frame
from whyserve.model.metrics.findings import UNKNOWN

Arrays = dict[str, NDArray[Any]]
_AXES = {2: "H, W", 3: "D, H, W"}
_NOT_METADATA = {"labels", "classes", "names", "groups"}
_IMAGE_KEYS = {prefix + key for prefix in ("", *(f"{name}_" for name in PART_NAMES)) for key in ("images", "masks")}


def read_npz(path: Path, task: TaskName | None, stack: ImageStack, progress: Progress) -> Dataset:
    """Read `images` and `labels`, or `train_images`, `train_labels` and their like for other parts."""
    arrays, stacks = _open(path)
    parts = {f"{name}_": part for name, part in PART_NAMES.items() if f"{name}_images" in stacks}
    if "images" in stacks:
        parts = {"": "train"}
    if not parts:
        raise DataError(
            f"{path} has the keys {', '.join([*stacks, *arrays]) or '(none)'}. It needs images and labels, "
            "or train_images and train_labels."
        )
    for prefix in parts:
        if len(stacks[prefix + "images"]) - (axes := stack.read_options.dimensions) not in (1, 2):
            raise DataError(f"{prefix}images in {path} must be [N, {_AXES[axes]}] or [N, {_AXES[axes]}, C].")
    sizes = {prefix: stacks[prefix + "images"][0] for prefix in parts}

    def column(key: str) -> NDArray[Any] | None:
        if key != "labels" and not any(prefix + key in arrays for prefix in parts):
            return None
        first = arrays.get(next(iter(parts)) + key, np.empty(0))
        row = first.shape[1:] if key == "labels" and first.ndim == 2 and first.shape[1] > 1 else ()
        for prefix, size in sizes.items():
            if prefix + key not in arrays or arrays[prefix + key].shape not in ((size, *row), (size, *(row or [1]))):
                each = f"{row[0]} entries" if row else "one entry"
                raise DataError(f"{path} needs {prefix}{key} with {each} for each of its {size} images.")
        return np.concatenate([arrays[prefix + key].reshape(-1, *row) for prefix in parts])

    raw_labels, names, groups = column("labels"), column("names"), column("groups")
    if raw_labels is None or not len(raw_labels):
        raise DataError(f"{path} holds no images.")
    labels: Values
    if task == "regression" or (
        not task and raw_labels.dtype.kind == "f" and are_measured(raw_labels.ravel().tolist())
    ):
        (labels, classes), note = (
            _values(raw_labels, arrays.get("classes"), path),
            "Regression: the labels are a quantity.",
        )
    elif raw_labels.ndim == 2:
        labels, classes, note = _label_table(raw_labels, arrays.get("classes"), task, path)
    else:
        (labels, classes), note = _labels(raw_labels, arrays.get("classes"), path), None
    places = [f"{prefix}images[{row}]" for prefix, size in sizes.items() for row in range(size)]
    for row, (image, masks) in enumerate(
        pair for prefix in parts for pair in _with_masks(path, prefix, stacks, stack.read_options)
    ):
        try:
            stack.add(Frame(list(ArrayReader(image, stack.read_options).images([0]))), masks)
        except (MalformedInputError, UnsuitableImageError) as error:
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
        notes=(note,) if note else (),
    )


def image_shape(path: Path) -> tuple[int, ...]:
    """That of one image. Empty if there are none."""
    return next((shape[1:] for key, shape in _open(path)[1].items() if key.endswith("images")), ())


def _open(path: Path) -> tuple[Arrays, dict[str, tuple[int, ...]]]:
    """The small arrays, and the shapes of those that hold images or masks."""
    with _reading(path), np.load(path, allow_pickle=False) as archive, zipfile.ZipFile(path) as members:
        shapes = {}
        for key in _IMAGE_KEYS.intersection(archive.files):
            with members.open(f"{key}.npy") as stream:
                shape = npy_header(stream)[0]
            if key.endswith("images") or len(shape) > 1:  # One value for each image is metadata, whatever its name.
                shapes[key] = shape
        return {key: archive[key] for key in archive.files if key not in shapes}, shapes


def _with_masks(
    path: Path, prefix: str, stacks: dict[str, tuple[int, ...]], options: ReadOptions
) -> Iterator[tuple[Any, list[Mask]]]:
    images, shape = _rows(path, prefix + "images"), stacks.get(prefix + "masks")
    if shape is None:
        return ((image, []) for image in images)
    sides = [side for side in shape[1:] if side != 1]
    if shape[0] != stacks[prefix + "images"][0] or len(sides) != options.dimensions:
        raise DataError(
            f"{prefix}masks in {path} must be [N, {_AXES[options.dimensions]}], with one mask for each image."
        )
    masks = (mask.reshape(sides) > 0.5 for mask in _rows(path, prefix + "masks"))
    return zip(images, ([mask.T if mask.ndim == 3 and options.is_x_first else mask] for mask in masks), strict=True)


def _rows(path: Path, key: str) -> Iterator[NDArray[Any]]:
    """One image at a time, so that the file's own size does not decide how much memory is needed."""
    with _reading(path), zipfile.ZipFile(path) as members, members.open(f"{key}.npy") as stream:
        (count, *shape), is_by_columns, dtype = npy_header(stream)
        if is_by_columns or dtype.hasobject:
            stream.seek(0)
            yield from np.lib.format.read_array(stream, allow_pickle=False)
            return
        for _ in range(count):
            yield np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib, lzma and NumPy each raise their own.
        if "Object arrays" in str(error):
            raise DataError(f"{path} holds pickled objects. Save text with .astype(str) instead.") from None
        raise DataError(f"{path} is not a readable .npz file. Save it with numpy.savez.") from None


def _texts(values: NDArray[Any]) -> Texts:
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)


def _class_names(classes: NDArray[Any], path: Path) -> tuple[str, ...]:
    names = tuple(_texts(classes).reshape(-1).tolist())
    if len(set(names)) != len(names):
        raise DataError(f"classes in {path} names a class twice.")
    return names


def _values(labels: NDArray[Any], classes: NDArray[Any] | None, path: Path) -> tuple[Floats, tuple[str, ...]]:
    if labels.dtype.kind not in "uif" or not np.isfinite(labels).all():
        raise DataError(f"The labels in {path} are for a regression, so each must be a finite number.")
    values = labels.reshape(len(labels), -1).astype(np.float64)
    usual = value_names(values.shape[1])
    if len(names := _class_names(np.array(usual) if classes is None else classes, path)) != len(usual):
        raise DataError(
            f"classes in {path} names {len(names)} values, and its labels have {len(usual)} for each image."
        )
    return values, names


def _label_table(
    table: NDArray[Any], classes: NDArray[Any] | None, task: TaskName | None, path: Path
) -> tuple[Indices, tuple[str, ...], str]:
    """[N, K] labels as classes if they are one-hot, else as findings; and a note that says which."""
    if table.dtype.kind not in "buif" or not (np.isin(table, (1, 0, UNKNOWN)) | np.isnan(table)).all():
        raise DataError(f"The labels in {path} have a column for each finding, so each must be 1, 0, -1 or NaN.")
    names = _class_names(np.arange(table.shape[1]) if classes is None else classes, path)
    if len(names) != table.shape[1]:
        raise DataError(f"{path} has {len(names)} classes, and its labels have {table.shape[1]} columns.")
    findings = np.where(np.isnan(table), np.int8(UNKNOWN), table).astype(np.int8)
    is_one_hot = findings.min() == 0 and (findings.sum(1) == 1).all()
    if is_one_hot and task != "multi_label":
        return findings.argmax(1), names, "The labels are one-hot, so each image has one class."
    if task == "single_label":
        raise DataError(f"The labels in {path} do not give each image exactly one class, as a single-label task needs.")
    return findings, names, "Multi-label: 1 is present and 0 is absent. -1 and NaN are unknown, and are left out."


def _labels(labels: NDArray[Any], classes: NDArray[Any] | None, path: Path) -> tuple[Indices, tuple[str, ...]]:
    if labels.dtype.kind in "fb":
        if not np.all(np.isfinite(labels) & (labels == np.round(labels))):
            raise DataError(
                f"The labels in {path} must be whole numbers or class names, or else need --task regression."
            )
        labels = labels.astype(int)
    if classes is None:
        return encode_labels(_texts(labels).tolist())
    names = _class_names(classes, path)
    if labels.dtype.kind in "SU":
        labels = np.array([names.index(label) if label in names else -1 for label in _texts(labels).tolist()])
    if (wrong := np.flatnonzero((labels < 0) | (labels >= len(names)))).size:
        raise DataError(f"The label of image {wrong[0]} in {path} is none of its {len(names)} classes.")
    return labels.astype(np.int64), names
