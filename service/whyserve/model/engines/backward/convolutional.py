"""The gradients of a convolutional network's operators.

On a CPU, ONNX Runtime keeps maps in blocks of channels, but only for a few operators. These rules keep to those,
since each other one costs two reorderings of its map.
"""

import math

import numpy as np
from onnx import NodeProto

from whyserve.core.types import Floats
from whyserve.model.engines.backward.writer import NoRuleError, Rule, Writer, attributes

_STEEP = 1e30


def _scaled(writer: Writer, values: str, factors: Floats) -> str:
    """By channel. As a batch norm, it stays in blocks, or is folded into the convolution before it."""
    zeros = np.zeros_like(factors)
    return writer.add("BatchNormalization", values, factors, zeros, zeros, zeros + 1, epsilon=0.0)


def _factors(writer: Writer, norm: NodeProto) -> Floats:
    return writer.weight(norm.input[1]) / np.sqrt(writer.weight(norm.input[4]) + attributes(norm).get("epsilon", 1e-5))


def _batch_norm(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    """A convolution before it takes its factors, or else a ReLU after it."""
    is_taken = writer.only_source(node, "Conv") or writer.only_reader(node, "Relu")
    return [gradient if is_taken else _scaled(writer, gradient, _factors(writer, node))]


def _relu(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    if (norm := writer.only_source(node, "BatchNormalization")) and not writer.only_source(norm, "Conv"):
        gradient = _scaled(writer, gradient, _factors(writer, norm))
    if len(shape := writer.shape(output := node.output[0])) == 4:
        is_open = writer.add("Tanh", _scaled(writer, output, np.full(shape[1], _STEEP)))  # Sign, in blocks
    else:
        is_open = writer.add("Sign", output)
    return [writer.add("Mul", gradient, is_open)]


def _convolution(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    """At a stride s, each pixel of an s x s cell meets its own taps, so the cell's pixels become groups of channels."""
    given, weight = attributes(node, dilations=[1, 1], auto_pad=b"NOTSET"), writer.weight(node.input[1])
    groups, pads = given.get("group", 1), np.array(given.get("pads", [0] * 4))
    step, *others = given.get("strides", [1, 1])
    outputs, inputs, *kernel = weight.shape
    if len(kernel) != 2 or others != [step] or (step > 1 and groups > 1) or (pads >= kernel * 2).any():
        raise NoRuleError("this form of Conv")
    if norm := writer.only_reader(node, "BatchNormalization"):
        weight = weight * _factors(writer, norm)[:, None, None, None]
    taps = -(-np.array(kernel) // step)
    if step == 1 or kernel == [1, 1]:
        flipped = weight[..., ::-1, ::-1].reshape(groups, -1, inputs, *kernel).swapaxes(1, 2)
        transposed = flipped.reshape(groups * inputs, -1, *kernel)
    else:
        filled = np.pad(weight, [(0, 0), (0, 0), *((0, extra) for extra in taps * step - kernel)])
        flipped = filled.reshape(outputs, inputs, taps[0], step, taps[1], step)[:, :, ::-1, :, ::-1]
        transposed = flipped.transpose(3, 5, 1, 0, 2, 4).reshape(-1, outputs, *taps)
    margins = np.tile(taps - 1, 2) - pads * (step == 1)
    found = writer.add("Conv", gradient, transposed, pads=margins.tolist(), group=groups)
    if step == 1:
        return [found]
    # DepthToSpace moves one number at a time. With the channels last, whole rows of a cell move together.
    found, cells = writer.add("Transpose", found, perm=[0, 2, 3, 1]), writer.shape(node.output[0])[2:] + taps - 1
    if kernel == [1, 1]:
        found = writer.add("Pad", found, [0] * 7 + [(step**2 - 1) * inputs])
    found = writer.add("Reshape", found, [-1, cells[1], step, step * inputs])
    found = writer.add("Reshape", writer.add("Transpose", found, perm=[0, 2, 1, 3]), [-1, *cells * step, inputs])
    ends = pads[:2] + writer.shape(node.input[0])[2:]
    if (short := (ends - cells * step).clip(0)).any():  # A stride may never reach the last pixels.
        found = writer.add("Pad", found, [0] * 5 + [*short, 0])
    if pads[:2].any() or (ends < cells * step).any():
        found = writer.add("Slice", found, pads[:2], ends, [1, 2])
    return [writer.add("Transpose", found, perm=[0, 3, 1, 2])]


def _max_pool(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    _, places = writer.add("MaxPool", node.input[0], outputs=2, **attributes(node, storage_order=0))
    zeros = np.zeros(math.prod(shape := writer.shape(node.input[0])))
    flat = (writer.add("Reshape", each, [-1]) for each in (places, gradient))
    return [writer.add("Reshape", writer.add("ScatterElements", zeros, *flat, reduction="add"), shape)]


def _average_pool(writer: Writer, node: NodeProto, gradient: str) -> list[str]:
    """Only where the windows tile the map."""
    (_, channels, *before), after = writer.shape(node.input[0]), writer.shape(node.output[0])[2:]
    steps = [side // count for side, count in zip(before, after, strict=True)]
    given = attributes(node, kernel_shape=steps, pads=[0] * 4, auto_pad=b"NOTSET")
    if np.multiply(steps, after).tolist() != before or (max(after) > 1 and given.get("strides") != steps):
        raise NoRuleError("this form of AveragePool")
    shares, scales = _scaled(writer, gradient, np.full(channels, 1 / math.prod(steps))), [1.0, 1, *steps]
    return [writer.add("Resize", shares, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")]


RULES: dict[str, Rule] = {
    "Conv": _convolution,
    "BatchNormalization": _batch_norm,
    "Relu": _relu,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": _average_pool,
}
