"""What an ONNX graph itself says of its input and its classes: in its metadata, and by its first operators."""

import ast
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from whyserve.images.preprocessing.pictures import Crop
from whyserve.model.session import Graph
from whyserve.workflows.importing.adapter import GraphInput, adapt
from whyserve.workflows.importing.rewriting import VIEWS, inputs_of, upstream
from whyserve.workflows.importing.scaling import EIGHT_BIT, SIGNED_UNIT, UNIT, Scaling

# The values of Image.NominalPixelRange in ONNX's own metadata, in lower case.
_PIXEL_RANGES = {"nominalrange_0_255": EIGHT_BIT, "normalized_0_1": UNIT, "normalized_1_1": SIGNED_UNIT}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}


def published_settings(model: onnx.ModelProto) -> dict[str, Any]:
    """The import settings that the metadata gives, by ONNX's own keys or by Ultralytics'."""
    metadata, found = {each.key.lower(): each.value for each in model.metadata_props}, dict[str, Any]()
    if scaling := _PIXEL_RANGES.get(metadata.get("image.nominalpixelrange", "").lower()):
        found |= {"mean": scaling.mean, "std": scaling.std}
    if metadata.get("image.bitmappixelformat", "").lower() == "bgr8":
        found["bgr"] = True
    if metadata.get("author", "").lower() == "ultralytics":
        found |= {"mean": UNIT.mean, "std": UNIT.std, "crop": Crop(fraction=1), "resize": "bilinear"}
        with suppress(KeyError, ValueError, TypeError):
            found["size"] = json.loads(metadata["imgsz"])
    with suppress(KeyError, ValueError, SyntaxError, TypeError, RecursionError):
        names = ast.literal_eval(metadata["names"])  # It reads literals, and runs nothing.
        found["labels"] = [str(names[at]) for at in range(len(names))] if isinstance(names, dict | list) else None
    return found


def scaling_inside(model: onnx.ModelProto, layout: GraphInput) -> Scaling | None:
    """What a graph takes if it starts with one of the usual normalisations: pixels of 0 to 255, or of 0 to 1."""
    if layout.element == onnx.TensorProto.UINT8:
        return EIGHT_BIT
    if not (normalised := _after_arithmetic(model.graph, layout.name)):
        return None
    try:
        graph = Graph(adapt(model, replace(layout, batch=layout.batch or 1), normalised, UNIT, flatten=False))
        shape = (layout.batch or 1, layout.channels, *layout.size)
        black, white = (graph.run(np.full(shape, level)).astype(float) for level in (0, 1))
    except Exception:  # The run of the whole graph will say what is wrong.
        return None
    if not (white > black).all():
        return None
    # The graph computes (input - mean) / std.
    mean, std = float(np.mean(-black / (white - black))), float(np.mean(1 / (white - black)))
    spans_eight_bits = any(np.isclose(std, usual, rtol=0.01) for usual in (255, 127.5))
    if spans_eight_bits or (90 < mean < 140 and (np.isclose(std, 1, rtol=0.01) or 45 < std < 80)):
        return EIGHT_BIT
    return UNIT if 0.05 < mean < 0.95 and 0.05 < std < 0.6 else None


def _after_arithmetic(graph: onnx.GraphProto, image: str) -> str | None:
    """The image's last tensor before it meets anything but constants, if it has been through some arithmetic."""
    at, last = image, None
    while len(readers := [node for node in graph.node if at in inputs_of(node) and node.op_type != "Shape"]) == 1:
        (node,) = readers
        others = [name for name in node.input if name != at]
        is_constant = not any(
            image in each.input
            for name in others
            for each in upstream(graph, name, {"Shape"})
            if each.op_type != "Shape"
        )
        if node.op_type not in VIEWS | _ARITHMETIC or not is_constant:
            break
        at = node.output[0]
        last = at if node.op_type in _ARITHMETIC else last
    return last
