"""An inference request to images and options, and the results to its response. Tensors may be JSON or binary."""

import json
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from whyserve.core.errors import BadOptionError, MalformedInputError, describe, require_memory
from whyserve.core.results import NOTICE, Prediction, PredictResult
from whyserve.model.tasks import Classification, task_of
from whyserve.model.tasks.base import Described
from whyserve.serving.gateway.request import UploadedImage
from whyserve.serving.gateway.rest.parsing import from_base64, json_of

HEADER_LENGTH = "Inference-Header-Content-Length"
INPUT = "image"

# What the standard clients add by themselves.
_CLIENTS_PARAMETERS = {"binary_data_output", "content_type", "headers", "priority", "timeout"}
_ENDS = ("lower", "upper")  # of each value's interval
_LARGEST = float(np.finfo(np.float32).max)
_BYTES_PER_IMAGE = 256  # of the object that holds it


def outputs_of(model: Described) -> list[str]:
    if isinstance(task_of(model), Classification):
        return ["probabilities", "logits", "label"]
    return ["values", *_ENDS * bool(model.calibration)]


class _InputParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class _Input(BaseModel):
    name: Literal["image"]
    datatype: Literal["BYTES", "FP32"]
    shape: Annotated[list[PositiveInt], Field(min_length=1, max_length=5)]
    parameters: _InputParameters | None = None
    data: Any = None


class _Output(BaseModel):
    name: Literal["probabilities", "values", "lower", "upper", "logits", "label"]
    parameters: dict[str, Any] | None = None


class _Request(BaseModel):
    id: Annotated[str, Field(max_length=1024)] | None = None
    parameters: dict[str, Any] | None = None
    inputs: Annotated[list[_Input], Field(min_length=1, max_length=1)]
    outputs: Annotated[list[_Output], Field(max_length=6)] | None = None


class Exchange:
    """One request, and then its response."""

    def __init__(self, model: str, offered: Sequence[str], header_length: str | None) -> None:
        self._model, self._offered, self._header_length = model, offered, header_length
        self._id: str | None = None
        self._outputs: dict[str, bool] = {}  # whether each is wanted as binary data

    def parse(self, body: bytes, memory: int) -> tuple[list[UploadedImage], dict[str, Any]]:
        length = self._header_length or str(len(body))
        if not (length.isdecimal() and len(length) < 20 and int(length) <= len(body)):
            raise MalformedInputError(f"{HEADER_LENGTH} is not the length of a part of the body. Send the whole body.")
        try:
            request = _Request.model_validate(json_of(body[: int(length)], memory, "an inference request"))
        except ValidationError as error:
            raise MalformedInputError(
                f"{describe(error, 'field')} Send one input, {INPUT!r}, of BYTES or FP32."
            ) from None
        parameters = request.parameters or {}
        binary = bool(parameters.get("binary_data_output"))
        asked: dict[str, bool] = {
            each.name: bool((each.parameters or {}).get("binary_data", binary)) for each in request.outputs or ()
        }
        self._id, self._outputs = request.id, asked or dict.fromkeys(self._offered, binary)
        if not asked.keys() <= {*self._offered}:
            raise BadOptionError(f"The model's outputs are {', '.join(self._offered)}. Ask for those.")
        if any("classification" in (each.parameters or {}) for each in request.outputs or ()):
            raise BadOptionError("The classification extension is not offered. Ask for the output 'label'.")
        options = {name: value for name, value in parameters.items() if name not in _CLIENTS_PARAMETERS}
        if options.keys() & {"model", "include"}:
            raise BadOptionError("The parameters are frame, normal, window and preprocess. The path names the model.")
        images = _images(request.inputs[0], memoryview(body)[int(length) :], memory)
        if options.get("preprocess") is None:  # With its channels last, no picture is too narrow to tell them by.
            images = [
                np.moveaxis(each, 0, -1) if isinstance(each, np.ndarray) and each.ndim == 3 else each for each in images
            ]
        return images, {**options, "model": self._model}

    def encode(self, results: list[PredictResult]) -> tuple[bytes, bytes]:
        """The JSON, and the binary tensors that follow it."""
        model, outputs, tensors = results[0].model, [], []
        for name, is_binary in self._outputs.items():
            output, data, raw = _output(name, results)
            outputs.append(output | ({"parameters": {"binary_data_size": len(raw)}} if is_binary else {"data": data}))
            tensors += [raw] * is_binary
        # A parameter may hold no list, so these are texts.
        verdicts = json.dumps([each.verdict.status for each in results])
        warnings = json.dumps([[warning.code for warning in each.warnings] for each in results])
        response = {"model_name": model.name, "model_version": model.version, "id": self._id or "", "outputs": outputs}
        parameters = {"verdicts": verdicts, "warnings": warnings, "notice": NOTICE}
        return json.dumps({**response, "parameters": parameters}).encode(), b"".join(tensors)


def _output(name: str, results: list[PredictResult]) -> tuple[dict[str, Any], list[Any], bytes]:
    """An output tensor's description, its values, and those as binary data."""
    predictions = [each.prediction for each in results]
    if name == "label":
        labels = [each.label for each in predictions]
        raw = b"".join(len(each.encode()).to_bytes(4, "little") + each.encode() for each in labels)
        return {"name": name, "datatype": "BYTES", "shape": [len(labels)]}, labels, raw
    values = np.array([_numbers(name, each) for each in predictions], "<f4")
    return {"name": name, "datatype": "FP32", "shape": values.shape}, values.ravel().tolist(), values.tobytes()


def _numbers(name: str, prediction: Prediction) -> list[float]:
    if name in _ENDS:  # A volume's median has no interval.
        ends = prediction.intervals or dict.fromkeys(prediction.scores, (-_LARGEST, _LARGEST))
        return [each[_ENDS.index(name)] for each in ends.values()]
    return prediction.logits if name == "logits" else [*prediction.scores.values()]


def _images(given: _Input, binary: memoryview, memory: int) -> list[UploadedImage]:
    size, count = given.parameters.binary_data_size if given.parameters else None, given.shape[0]
    if (size or 0) != len(binary) or (size is None) == (given.data is None):
        raise MalformedInputError(
            "The input needs either 'data', or a 'binary_data_size' that is the rest of the body."
        )
    require_memory(2 * len(binary) + min(count, len(binary)) * _BYTES_PER_IMAGE, memory)
    if given.datatype == "FP32":
        return list(_pixels(given, binary))
    files = _texts(given.data) if size is None else _split(binary, count)
    if len(files) != count or math.prod(given.shape) != count:
        raise MalformedInputError("A BYTES input has the shape [N], and holds N whole files.")
    return list(files)


def _pixels(given: _Input, binary: memoryview) -> Any:
    if len(given.shape) < 4:
        raise MalformedInputError("An FP32 input has the shape [N, C, H, W], or [N, C, D, H, W] for a 3-D model.")
    try:
        values = np.frombuffer(binary, "<f4") if given.data is None else np.array(given.data, np.float32)
        values = values.reshape(given.shape)
    except (ValueError, TypeError, OverflowError):
        raise MalformedInputError("The input does not hold as many numbers as its shape says.") from None
    return values


def _texts(data: Any) -> list[bytes]:
    texts = (
        [each[0] if isinstance(each, list) and len(each) == 1 else each for each in data]
        if isinstance(data, list)
        else [None]
    )
    if not all(isinstance(each, str) for each in texts):
        raise MalformedInputError("In JSON, a BYTES input's 'data' is a list of files in base64.")
    return [from_base64(str(each)) for each in texts]


def _split(binary: memoryview, most: int) -> list[bytes]:
    """The files in a binary BYTES tensor, where each follows its length in four bytes."""
    files: list[bytes] = []
    at = 0
    while at < len(binary) and len(files) < most:
        start, at = at + 4, at + 4 + int.from_bytes(binary[at : at + 4], "little")
        files.append(bytes(binary[start:at]))
    return files if at == len(binary) else []
