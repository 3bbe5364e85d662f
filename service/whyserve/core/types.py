"""The array types, names and callbacks that options and results are written in."""

import base64
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator

Floats = NDArray[np.floating[Any]]
Pixels = NDArray[np.uint8]
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Values = NDArray[Any]  # of any real type


class Rows(Protocol):
    """An array that is read a few rows at a time, and so may lie on disk. `numpy.asarray` gives the whole."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Values: ...
    def __iter__(self) -> Iterator[Values]: ...
    def __array__(self) -> Values: ...


class EncodedArray(BaseModel):
    """An array as JSON."""

    shape: list[int]
    dtype: Literal["float32"]
    data: str = Field(description="Base64 of the values: little-endian, C order.")


def _encode(array: Floats) -> EncodedArray:
    data = base64.b64encode(np.ascontiguousarray(array, dtype="<f4").data).decode()
    return EncodedArray(shape=list(array.shape), dtype="float32", data=data)


def _decode(value: object) -> Floats:
    if isinstance(value, np.ndarray):
        return value.astype(np.float32, copy=False)
    encoded = EncodedArray.model_validate(value)
    return np.frombuffer(base64.b64decode(encoded.data), "<f4").reshape(encoded.shape).astype(np.float32)


Array = Annotated[
    Floats,
    PlainValidator(_decode, json_schema_input_type=EncodedArray),
    PlainSerializer(_encode, return_type=EncodedArray, when_used="json"),
]


def as_floats(stored: Values) -> Floats:
    """A model's input, from the form in which `compact` stores it."""
    return stored / np.float32(255) if stored.dtype == np.uint8 else np.asarray(stored, np.float32)


def compact(values: Floats) -> Values:
    """For storing or sending a model's input: as bytes, if those give exactly the same floats again."""
    levels = np.rint(values * np.float32(255)).clip(0, 255).astype(np.uint8)
    return levels if np.array_equal(as_floats(levels), values) else values


PathName = Literal["image_to_prediction", "latent_to_prediction", "image_to_latent"]
PixelPath = Literal["image_to_prediction", "image_to_latent"]
Extra = Literal["input", "scores", "sources", "traversals"]
Solver = Literal["flow", "sklearn"]
TaskName = Literal["single_label", "multi_label", "regression"]

PATHS: tuple[PathName, ...] = get_args(PathName)

# What an image with none of a multi-label model's findings is called, as in the public chest X-ray sets.
NO_FINDING = "No Finding"

MOST_SCORE_STEPS = 32  # of a faithfulness curve

# The grey image is a source for fusion, though it explains nothing by itself.
IMAGE = "image"


def split_setting(name: str) -> tuple[str, int | None]:
    """`lime:10` is LIME with 10 superpixels."""
    method, _, setting = name.partition(":")
    return method, int(setting) if setting else None


def printable(text: str) -> str:
    """File names and labels may hold control characters, which a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


# Called with (stage, done, total). It may raise to stop the work.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """Report to nobody."""


ReportProgress = Callable[[int, int], None]  # the same for one stage: (done, total)


def slices(total: int, size: int, report: ReportProgress = lambda done, total: None) -> Iterator[slice]:
    """Cut work into pieces of bounded memory, and report before each and at the end."""
    for start in range(0, total, size):
        report(start, total)
        yield slice(start, min(start + size, total))
    report(total, total)
