"""The mean activations of a few of a graph's layers, from the pass that predicts."""

from typing import Literal

import numpy as np

from whyserve.core.types import Floats
from whyserve.model.session import Graph

Tensors = dict[str, Literal[3, 4]]  # by name, their ranks: [N, tokens, C] or [N, C, h, w]

_LAYERS = 5
_CHANNELS = 96  # of each layer. More would need more images to estimate their covariance.
_ACTIVATIONS = {"BatchNormalization", "Relu", "Clip", "LeakyRelu", "HardSwish"}


def choose_tensors(model: bytes, image: Floats) -> Tensors:
    """Evenly spaced through the graph: early layers know the texture, and late ones the anatomy.

    Empty for a graph with no layer that can be read. `image` is any batch that it takes.
    """
    import onnx

    graph = (parsed := onnx.load_from_string(model)).graph
    names: list[str] = []
    for node in graph.node:
        if node.op_type in _ACTIVATIONS and node.input[0] in names:  # Reading between them would undo their fusion.
            names[names.index(node.input[0])] = node.output[0]
        elif node.op_type in ("Conv", "LayerNormalization"):
            names.append(node.output[0])
    kinds = {node.output[0]: node.op_type for node in graph.node}
    count = len(graph.output)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    probe = Graph(parsed.SerializeToString())
    usable: list[tuple[str, Literal[3, 4]]] = []
    for name, values in zip(names, probe.outputs(image)[count:], strict=True):
        rank: Literal[3, 4] = 3 if kinds[name] == "LayerNormalization" else 4
        if values.ndim == rank and values.dtype.kind == "f" and len(values) == len(image):
            usable.append((name, rank))
    picks = np.unique(np.linspace(0, len(usable) - 1, min(_LAYERS, len(usable))).round().astype(int))
    return dict(usable[at] for at in picks)


def with_mean_outputs(model: bytes, tensors: Tensors) -> bytes:
    """The graph, with each tensor's mean over its positions as a further output."""
    if not tensors:
        return model
    import onnx

    graph = (more := onnx.ModelProto()).graph
    for name, rank in tensors.items():
        source, mean = name if rank == 4 else f"{name}/channels_first", f"{name}/mean"
        if rank == 3:
            graph.node.append(onnx.helper.make_node("Transpose", [name], [source], perm=[0, 2, 1]))
        graph.node.append(onnx.helper.make_node("GlobalAveragePool", [source], [mean]))
        graph.output.append(onnx.ValueInfoProto(name=mean))
    return model + more.SerializeToString()  # Messages merge.


def feature_rows(means: list[Floats]) -> Floats:
    """Those outputs as [N, F]. A root makes the long tail of a ReLU's means more like a Gaussian's."""
    rows = np.concatenate([each.reshape(len(each), -1)[:, :_CHANNELS] for each in means], 1).astype(np.float64)
    return np.sign(rows) * np.sqrt(np.abs(rows))
