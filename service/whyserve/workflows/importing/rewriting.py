"""Questions about an ONNX graph's structure, and changes to it that keep its answers."""

from collections.abc import Collection, Iterator
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, numpy_helper

from whyserve.model.nets.lifted import graphs_within

# Operators that move values about, and change none.
VIEWS = frozenset({"Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Dropout"})
WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}


def inputs_of(node: NodeProto) -> list[str]:
    """A node's inputs, with the tensors that its branches read from outside."""
    bodies = (body for each in node.attribute if each.HasField("g") for body in graphs_within(each.g))
    return [*node.input, *(name for body in bodies for inner in body.node for name in inner.input)]


def upstream(graph: GraphProto, name: str, stops: Collection[str] = ()) -> list[NodeProto]:
    """The nodes that a tensor is computed by, each after its inputs', back to operators of the `stops`."""
    makers = {output: at for at, node in enumerate(graph.node) for output in node.output if output}
    before: dict[int, list[int]] = {}
    waiting = [makers[name]] if name in makers else []
    while waiting:
        if (at := waiting.pop()) not in before:
            node = graph.node[at]
            before[at] = [makers[each] for each in inputs_of(node) if each in makers and node.op_type not in stops]
            waiting += before[at]
    return [graph.node[at] for at in TopologicalSorter(before).static_order()]


def behind_views(graph: GraphProto, name: str) -> NodeProto | None:
    """The node that computes a tensor's values."""
    makers = {output: node for node in graph.node for output in node.output}
    while name in makers and makers[name].op_type in VIEWS:
        name = makers[name].input[0]
    return makers.get(name)


def _constants(graph: GraphProto) -> dict[str, onnx.TensorProto]:
    nodes = (node for node in graph.node if node.op_type == "Constant" and node.attribute[0].name == "value")
    return {each.name: each for each in graph.initializer} | {node.output[0]: node.attribute[0].t for node in nodes}


def training_operators(graph: GraphProto, output: str) -> Iterator[str]:
    """The graph's operators that draw random numbers, or normalise by the batch's own statistics."""
    constants = _constants(graph)
    for node in upstream(graph, output):
        if node.op_type == "BatchNormalization":
            is_training = len(node.output) > 1 or any(a.name == "training_mode" and a.i for a in node.attribute)
        elif node.op_type == "Dropout" and len(node.input) == 3:
            is_training = all(name in constants and numpy_helper.to_array(constants[name]) for name in node.input[1:])
        else:
            is_training = node.op_type in _RANDOM
        if is_training:
            yield node.op_type


def with_free_reshapes(model: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """An export of one batch size writes that size into its reshapes. This copies it from their inputs instead."""
    freed = onnx.ModelProto()
    freed.CopyFrom(model)
    constants = _constants(model.graph)
    for number, node in enumerate(freed.graph.node):
        if node.op_type == "Reshape" and node.input[-1] in constants:
            shape = numpy_helper.to_array(constants[node.input[-1]])
            if len(shape) > 1 and shape[0] == batch:
                node.input[-1] = f"whyserve/shape/{number}"
                node.ClearField("attribute")  # allowzero
                freed.graph.initializer.append(numpy_helper.from_array(np.r_[0, shape[1:]], node.input[-1]))
    return freed
