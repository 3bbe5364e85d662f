"""The tensors from which the rest of a network can be run: its feature map, and whatever bypasses that."""

from whyserve.model.bundle.manifest import Manifest


def with_crossing_outputs(model: bytes, manifest: Manifest) -> tuple[bytes, list[str]]:
    """The graph with those tensors as further outputs, and their names, the feature map's first, if it has one."""
    import onnx

    if not manifest.has_feature_map:
        return model, []
    graph = onnx.load_from_string(model).graph
    if graph.input[0].type.tensor_type.shape.dim[0].dim_value > 1:
        return model, []
    if manifest.lifted and manifest.feature_layer:
        layer = manifest.feature_layer.name
    else:  # `Network` checks that this is the layer that it cuts at.
        layer = next(
            node.input[0] for node in graph.node if node.op_type in ("GlobalAveragePool", "Flatten", "Reshape")
        )
    computed, later, names = {graph.input[0].name}, {layer}, [layer]
    for node in graph.node:
        if later.intersection(node.input):
            later.update(node.output)
            names += [each for each in node.input if each in computed and each not in later and each not in names]
        elif computed.intersection(node.input):
            computed.update(node.output)
    more = onnx.ModelProto()
    for name in names:
        more.graph.node.append(onnx.helper.make_node("Identity", [name], [f"whyserve/cut/{name}"]))
        more.graph.output.append(onnx.ValueInfoProto(name=f"whyserve/cut/{name}"))
    return model + more.SerializeToString(), names  # Messages merge, so the weights are not written again.
