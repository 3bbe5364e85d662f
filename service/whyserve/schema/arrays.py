"""NumPy arrays in Python that travel as base64 in JSON."""

import base64
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator

Floats = NDArray[np.floating[Any]]
Pixels = NDArray[np.uint8]
Indices = NDArray[np.integer[Any]]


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


def unit_range(pixels: Pixels) -> Floats:
    """8-bit pixels as the float32 values in [0, 1] that every model takes."""
    return pixels.astype(np.float32) / np.float32(255)
