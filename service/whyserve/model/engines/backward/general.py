"""The gradients of arithmetic, of moving values about, and of a transformer's operators."""

import math

import numpy as np
from onnx import NodeProto, TensorProto

from whyserve.model.engines.backward.writer import NoRuleError, Rule, Writer, attributes


def _summed_to(writer: Writer, gradient: str, node: NodeProto, name: str) -> str | None:
    """Over the axes along which this input was broadcast."""
    if not writer.varies(name):
        return None
    if (own := writer.shape(name)) == (whole := writer.shape(node.output[0])):
        return gradient
    axes = [at for at, side in enumerate([1] * (len(whole) - len(own)) + own) if side != whole[at]]
    return writer.add("Reshape", writer.add("ReduceSum", gradient, axes) if axes else gradient, own)


def _arithmetic(writer: Writer, node: NodeProto, gradient: str) -> list[str | None]:
    first, second = node.input
    if node.op_type in ("Sub", "Div") and writer.varies(second):
        raise NoRuleError(f"this form of {node.op_type}")

    def towards(name: str, other: str) -> str | None:
        is_plain = node.op_type in ("Add", "Sub") or not writer.varies(name)
        return _summed_to(writer, gradient if is_plain else writer.add(node.op_type, gradient, other), node, name)

    return [towards(first, second), towards(second, first)]


def _gemm(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    given = attributes(node, transA=0)
    if any(map(writer.varies, node.input[1:])):
        raise NoRuleError("this form of Gemm")
    return [
        writer.add("Gemm", gradient, node.input[1], alpha=given.get("alpha", 1.0), transB=1 - given.get("transB", 0))
    ]


def _matrix_product(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    """Of a tensor and a matrix of weights, or of two tensors with the same leading axes."""
    left, right = node.input
    if not writer.varies(right):
        return [writer.add("MatMul", gradient, writer.add("Transpose", right, perm=[1, 0]))]
    if not writer.varies(left) or writer.shape(left)[:-2] != writer.shape(right)[:-2]:
        raise NoRuleError("this form of MatMul")
    *leading, rows, columns = range(len(writer.shape(left)))
    first, second = (writer.add("Transpose", each, perm=[*leading, columns, rows]) for each in node.input)
    return [writer.add("MatMul", gradient, second), writer.add("MatMul", first, gradient)]


def _softmax(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    weighted = writer.add("Mul", gradient, output := node.output[0])
    total = writer.add("ReduceSum", weighted, [attributes(node).get("axis", -1)])
    return [writer.add("Sub", weighted, writer.add("Mul", output, total))]


def _layer_norm(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    """(g - mean(g) - x̂ · mean(g · x̂)) / σ, where g includes the scale."""
    if any(map(writer.varies, node.input[1:])):
        raise NoRuleError("this form of LayerNormalization")
    width, given = writer.shape(node.input[0])[-1], attributes(node, axis=-1)
    normal, _, inverse = writer.add("LayerNormalization", node.input[0], np.ones(width), outputs=3, **given)

    def mean(values: str) -> str:
        return writer.add("Div", writer.add("ReduceSum", values, [-1]), float(width))

    scaled = writer.add("Mul", gradient, node.input[1])
    along = writer.add("Mul", normal, mean(writer.add("Mul", scaled, normal)))
    return [writer.add("Mul", writer.add("Sub", writer.add("Sub", scaled, mean(scaled)), along), inverse)]


def _erf(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    square = writer.add("Mul", node.input[0], node.input[0])
    slope = writer.add("Exp", writer.add("Sub", math.log(2 / math.sqrt(math.pi)), square))
    return [writer.add("Mul", gradient, slope)]


def _sigmoid(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    return [writer.add("Mul", writer.add("Mul", gradient, node.output[0]), writer.add("Sub", 1.0, node.output[0]))]


def _view(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    return [writer.add("Reshape", gradient, writer.shape(node.input[0]))]


def _unchanged(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    attributes(node, to=TensorProto.FLOAT)
    return [gradient]


def _transpose(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    order = attributes(node).get("perm") or range(len(writer.shape(node.input[0])))[::-1]
    return [writer.add("Transpose", gradient, perm=np.argsort(order).tolist())]


def _concat(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    axis = attributes(node)["axis"]
    widths = [writer.shape(each)[axis] for each in node.input]
    return writer.add("Split", gradient, widths, outputs=len(widths), axis=axis) if widths[1:] else [gradient]


def _gather(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    """Of one index, such as the class token's."""
    shape, index = writer.shape(node.input[0]), writer.weight(node.input[1])
    if index.ndim:
        raise NoRuleError("this form of Gather")
    axis, pads = attributes(node).get("axis", 0) % len(shape), np.zeros((2, len(shape)), int)
    pads[:, axis] = (before := int(index) % shape[axis]), shape[axis] - 1 - before
    return [writer.add("Pad", writer.add("Unsqueeze", gradient, [axis]), pads.ravel())]


RULES: dict[str, Rule] = {
    "Gemm": _gemm,
    "MatMul": _matrix_product,
    "Softmax": _softmax,
    "LayerNormalization": _layer_norm,
    "Erf": _erf,
    "Sigmoid": _sigmoid,
    "Transpose": _transpose,
    "Concat": _concat,
    "Gather": _gather,
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _view),
    **dict.fromkeys(("Cast", "Identity"), _unchanged),
}
