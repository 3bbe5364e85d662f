"""Reading a bundle's graph: the size of one pass, which sizes the default explanation, and the tensors inside it."""

import math

import onnx

_LARGEST_KEPT = 64  # values: a tensor this small may be a shape, which inference needs


def multiply_adds(serialised: bytes) -> int | None:
    """Of the convolutions and matrix products, for one image. None if the graph does not tell all of their shapes."""
    model = onnx.load_from_string(serialised)
    graph = model.graph
    batch = graph.input[0].type.tensor_type.shape.dim[0]
    batch.dim_value = batch.dim_value or 1
    shapes = {each.name: list(each.dims) for each in graph.initializer}
    for weights in graph.initializer:  # Inference copies the model twice, and has no use for the weights' values.
        if math.prod(weights.dims) > _LARGEST_KEPT:
            weights.ClearField("raw_data")
    graph.ClearField("value_info")
    try:
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):  # ONNX Runtime is more lenient.
        return None
    for each in (*inferred.input, *inferred.value_info, *inferred.output):
        shapes.setdefault(each.name, [axis.dim_value for axis in each.type.tensor_type.shape.dim])
    counts = [multiply_adds_of(node, shapes) for node in graph.node]
    known = [count for count in counts if count is not None]
    return sum(known) // batch.dim_value if all(known) else None


def multiply_adds_of(node: onnx.NodeProto, shapes: dict[str, list[int]]) -> int | None:
    """None for an operator that costs next to nothing, and 0 where the cost is unknown."""

    def size(name: str, axes: slice = slice(None)) -> int:
        return math.prod((shapes.get(name) or [0, 0])[axes])

    match node.op_type:
        case "Conv":
            return size(node.output[0]) * size(node.input[1], slice(1, None))
        case "ConvTranspose":
            return size(node.input[0]) * size(node.input[1], slice(1, None))
        case "MatMul":
            return size(node.output[0]) * size(node.input[0], slice(-1, None))
        case "Gemm":
            return size(node.output[0], slice(1)) * size(node.input[1])
    is_opaque = node.domain not in ("", "ai.onnx") or any(each.HasField("g") for each in node.attribute)
    return 0 if is_opaque or any(word in node.op_type for word in ("Conv", "MatMul", "Attention", "Einsum")) else None


def feature_tensor(graph: onnx.GraphProto) -> str:
    """In the graph of a built-in encoder: the last feature map, which is pooled or flattened."""
    return next(node.input[0] for node in graph.node if node.op_type in ("GlobalAveragePool", "Flatten", "Reshape"))


def with_outputs(model: bytes, names: list[str]) -> bytes:
    """The graph with these tensors as further outputs."""
    more = onnx.ModelProto()
    for name in names:
        more.graph.node.append(onnx.helper.make_node("Identity", [name], [f"whyserve/cut/{name}"]))
        more.graph.output.append(onnx.ValueInfoProto(name=f"whyserve/cut/{name}"))
    return model + more.SerializeToString()  # Messages merge, so the weights are not written again.
