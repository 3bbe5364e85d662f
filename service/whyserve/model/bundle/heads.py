"""Older bundles' head graphs that pad a network's one score z to the logits [0, z], and their repair."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


def has_constant_first_logit(head: bytes) -> bool:
    model = onnx.load_from_string(head)
    (features,) = model.graph.input
    inputs = np.random.default_rng(0).random((2, features.type.tensor_type.shape.dim[1].dim_value), np.float32)
    (logits,) = ReferenceEvaluator(model).run(None, {features.name: inputs})
    return not np.asarray(logits)[:, 0].any()


def with_opposed_logits(head: bytes) -> bytes:
    """The head that gives [-z, z]."""
    graph = (model := onnx.load_from_string(head)).graph
    graph.initializer.append(numpy_helper.from_array(np.array([[1, -1], [-1, 1]], np.float32), "opposing"))
    graph.node.append(helper.make_node("Gemm", [graph.output[0].name, "opposing"], ["opposed"]))
    graph.output[0].name = "opposed"
    return model.SerializeToString()
