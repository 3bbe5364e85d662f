"""What the rules know of the forward graph, and how they add to it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from whyserve.core.types import Floats
from whyserve.model.session import Graph


class NoRuleError(Exception):
    """The graph has an operator, or a form of one, whose gradient is not written out."""


class Writer:
    def __init__(self, model: onnx.ModelProto, shape: tuple[int, ...], operators: Collection[str]) -> None:
        self._graph = graph = model.graph
        self.forward = list(graph.node)
        self._weights = {each.name: each for each in graph.initializer}
        self._varying = {graph.input[0].name}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.forward:
            for name in node.input:
                self._readers[name].append(node)
            if any(each.HasField("g") for each in node.attribute):
                raise NoRuleError(node.op_type)
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._weights[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self._weights:
                self._weights[node.output[0]] = self._weights[node.input[0]]
            elif node.op_type != "Shape" and self._varying.intersection(node.input):
                if node.op_type not in operators or node.domain or len(node.output) > 1:
                    raise NoRuleError(node.op_type)
                self._varying.update(node.output)
        self._makers = {node.output[0]: node for node in self.forward}
        joined = (name for node in self.forward if node.op_type == "Concat" for name in node.input)
        self._shapes = _shapes(model, shape, list({*self._varying, *joined}))

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """An input is a tensor's name, or a constant. Returns the output's name, or a list of several."""
        names = [f"whyserve/backward/{len(self._graph.node)}/{at}" for at in range(outputs)]
        given = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._graph.node.append(helper.make_node(operator, given, names, **attributes))
        return names[0] if outputs == 1 else names

    def total(self, parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else self.add("Add", self.total(parts[:-1]), parts[-1])

    def varies(self, name: str) -> bool:
        return name in self._varying

    def weight(self, name: str) -> Floats:
        if name not in self._weights:
            raise NoRuleError("a weight that is computed")
        return numpy_helper.to_array(self._weights[name])

    def shape(self, name: str) -> list[int]:
        return self._shapes[name]

    def only_source(self, node: NodeProto, operator: str) -> NodeProto | None:
        """The node before this one, if it is of that kind and feeds no other."""
        maker = self._makers.get(node.input[0])
        return maker if maker and maker.op_type == operator and len(self._readers[node.input[0]]) == 1 else None

    def only_reader(self, node: NodeProto, operator: str) -> NodeProto | None:
        readers = self._readers[node.output[0]]
        return readers[0] if [each.op_type for each in readers] == [operator] else None

    def _constant(self, values: Any) -> str:
        values, name = np.asarray(values), f"whyserve/backward/constant/{len(self._graph.initializer)}"
        typed = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        self._graph.initializer.append(numpy_helper.from_array(typed, name))
        return name


# From the gradient at a node's output, to those at its inputs.
Rule = Callable[[Writer, NodeProto, str], Sequence[str | None]]


def attributes(node: NodeProto, **required: Any) -> dict[str, Any]:
    """`required` are values that it must have, if it states them."""
    found = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if any(found.get(name, value) != value for name, value in required.items()):
        raise NoRuleError(f"this form of {node.op_type}")
    return found


def _shapes(model: onnx.ModelProto, shape: tuple[int, ...], names: list[str]) -> dict[str, list[int]]:
    """From a run, since inference loses track at a reshape that is computed."""
    probe = onnx.ModelProto()
    for name in names:
        probe.graph.node.append(helper.make_node("Shape", [name], [f"whyserve/shape of/{name}"]))
        probe.graph.output.append(helper.make_tensor_value_info(f"whyserve/shape of/{name}", TensorProto.INT64, None))
    graph = Graph(model.SerializeToString() + probe.SerializeToString(), optimised=False)  # Messages merge.
    found = graph.run_all(np.zeros((1, *shape), np.float32))[-len(names) :]
    return {name: each.tolist() for name, each in zip(names, found, strict=True)}
