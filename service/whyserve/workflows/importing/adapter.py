"""ONNX nodes that turn a bundle's input, [N, C, *space], into what a foreign graph takes.

They use only operators whose form has not changed since opset 7, so they fit any graph's opset.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from whyserve.workflows.importing.rewriting import upstream
from whyserve.workflows.importing.scaling import Scaling

PREFIX = "whyserve/"


@dataclass(frozen=True)
class GraphInput:
    """A foreign graph's image input."""

    name: str
    element: int  # a TensorProto data type
    batch: int | None  # None: any
    channels: int
    size: tuple[int, ...]
    channels_last: bool


def adapt(model: onnx.ModelProto, layout: GraphInput, output: str, scaling: Scaling, flatten: bool = True) -> bytes:
    """The model with one float input in the bundle's form, and one output: [N, scores], or else as it was."""
    mean, std, bgr = scaling
    nodes: list[onnx.NodeProto] = []
    prefix = PREFIX + layout.name * layout.name.startswith(PREFIX)  # The graph may itself be a bundle's.

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{prefix}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(values: NDArray[Any]) -> str:
        return add("Constant", value=numpy_helper.from_array(values.astype(np.float32)))

    x = f"{prefix}image"
    by_channel = (-1, *[1] * len(layout.size))
    x = add("Div", add("Sub", x, constant(np.reshape(mean, by_channel))), constant(np.reshape(std, by_channel)))
    if bgr:
        x = add("Gather", x, add("Cast", constant(np.arange(layout.channels)[::-1]), to=TensorProto.INT64), axis=1)
    if layout.channels_last:
        x = add("Transpose", x, perm=[0, *range(2, 2 + len(layout.size)), 1])
    if layout.element == TensorProto.UINT8:  # A cast truncates, and wraps around what is out of range.
        top, half = constant(np.array(255)), constant(np.array(0.5))
        x = add("Sub", top, add("Relu", add("Sub", top, add("Relu", add("Add", x, half)))))
    nodes.append(helper.make_node("Cast", [x], [layout.name], to=layout.element))
    nodes += upstream(model.graph, output)
    scores = add("Cast", output, to=TensorProto.FLOAT)
    scores = add("Flatten", scores, axis=1 if layout.batch != 1 else 0) if flatten else scores

    adapted = onnx.ModelProto()
    adapted.CopyFrom(model)
    graph, batch = adapted.graph, layout.batch or "batch"
    weights = [each for each in model.graph.input if each.name != layout.name]  # Old graphs list theirs as inputs.
    for field in ("node", "input", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    shape = [batch, layout.channels, *layout.size]
    graph.input.extend([helper.make_tensor_value_info(f"{prefix}image", TensorProto.FLOAT, shape), *weights])
    graph.output.append(
        helper.make_tensor_value_info(scores, TensorProto.FLOAT, [batch, "scores"] if flatten else None)
    )
    return adapted.SerializeToString()
