"""An ONNX graph's gradient, written out as more of the graph, so that ONNX Runtime's fused kernels compute it."""

from collections import defaultdict

import onnx
from onnx import TensorProto, helper

from whyserve.model.engines.backward import convolutional, general
from whyserve.model.engines.backward.writer import NoRuleError, Writer

__all__ = ["NoRuleError", "with_gradient"]

_RULES = convolutional.RULES | general.RULES
_OLDEST_OPSET = 17


def with_gradient(serialised: bytes, shape: tuple[int, ...]) -> bytes:
    """A graph of one image of this shape and of a seed, which gives the gradient of seed · output by the image."""
    model = onnx.load_from_string(serialised)
    if max((each.version for each in model.opset_import if not each.domain), default=0) < _OLDEST_OPSET:
        raise NoRuleError("an old operator set")
    graph, writer = model.graph, Writer(model, shape, _RULES.keys())
    image, output, seed = graph.input[0].name, graph.output[0].name, "whyserve/seed"
    parts: dict[str, list[str]] = defaultdict(list, {output: [seed]})
    for node in reversed(writer.forward):
        if node.output[0] in parts:
            found = _RULES[node.op_type](writer, node, writer.total(parts.pop(node.output[0])))
            for name, gradient in zip(node.input, found, strict=False):
                if gradient and writer.varies(name):
                    parts[name].append(gradient)
    if image not in parts:
        raise NoRuleError("no way back to the image")
    graph.input.insert(1, helper.make_tensor_value_info(seed, TensorProto.FLOAT, writer.shape(output)))
    graph.ClearField("output")
    graph.output.append(helper.make_tensor_value_info(writer.total(parts[image]), TensorProto.FLOAT, None))
    return model.SerializeToString()
