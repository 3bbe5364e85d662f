"""Whether an imported graph's PyTorch form can be trusted, and for which methods."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
import torch
from onnx import NodeProto, TensorProto, helper
from torch import Tensor

from whyserve.core.errors import ConfigurationError
from whyserve.core.types import Floats
from whyserve.model.bundle.manifest import ENCODER, Lifting
from whyserve.model.nets.lifted import LiftedGraph, LiftError, as_module
from whyserve.model.session import Graph
from whyserve.workflows.importing.adapter import GraphInput
from whyserve.workflows.importing.feature_layer import find_feature_layer
from whyserve.workflows.importing.probes import TOLERANCE, agree
from whyserve.workflows.importing.rewriting import VIEWS, WEIGHTED, inputs_of
from whyserve.workflows.importing.settings import Imported

# A half-precision graph is lifted to single precision, and so differs by its own rounding.
_HALF_TOLERANCE = 1e-2
# Finite differences: the steps per pixel, and the error allowed along the gradient and across it.
_STEPS = (1e-5, 1e-4, 1e-6, 1e-3, 3e-5, 3e-7, 1e-2)
_ALONG, _ACROSS = 0.05, 0.15
_RANDOM_DIRECTIONS = 3

_LINEAR = VIEWS | {
    *("Add", "Sub", "Sum", "Mean", "Neg", "BatchNormalization", "Resize", "Upsample", "Pad", "Expand", "Tile"),
    *("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "Concat", "Split", "Slice", "Gather"),
    *("DepthToSpace", "SpaceToDepth"),
}  # fmt: skip
_BILINEAR = WEIGHTED | {"Mul"}  # linear while one factor is a constant
_STEPWISE = {"Round", "Floor", "Ceil", "Sign", "QuantizeLinear", "DynamicQuantizeLinear"}
_READS_SHAPES = {"Shape", "Size"}


def with_gradients(
    imported: Imported, layout: GraphInput, probes: Floats, scores: Floats, are_logits: bool, layer: str | None
) -> Imported:
    """The import with its lifting and feature layer, or else with a note that says why it is a black box."""
    try:
        lifted, nodes, tensors = checked_lifting(imported.files[ENCODER], probes, scores)
        with torch.enable_grad():
            features, title = find_feature_layer(nodes, tensors, lifted.output, layout.size, layer)
    except LiftError as error:
        if layer:
            raise ConfigurationError(f"--layer is for Grad-CAM, and the graph has no gradients: {error}.") from None
        note = f"Warning: the graph stays a black box, with occlusion and LIME only, because {error}."
        return replace(imported, notes=(*imported.notes, note))
    obstacle = next((f"it has {node.op_type}" for node in nodes if not _has_rule(node, tensors)), None)
    obstacle = obstacle or ("its batch size is fixed" if lifted.fixed_batch else None)
    obstacle = obstacle or (None if are_logits else "it gives probabilities")
    notes = ["The graph runs in PyTorch: its scores match ONNX Runtime's, and its gradients finite differences."]
    if obstacle:
        notes.append(f"DeepLIFT and guided backpropagation are not offered, because {obstacle}.")
    notes.append(title)
    return replace(
        imported,
        lifted=Lifting(relu_only=not obstacle),
        feature_layer=next(iter(features), None),
        earlier_layers=tuple(features[1:]),
        notes=(*imported.notes, *notes),
    )


def checked_lifting(
    encoder: bytes, probes: Floats, scores: Floats
) -> tuple[LiftedGraph, list[NodeProto], dict[str, Tensor]]:
    """The graph in PyTorch, its nodes, and a pass with gradients. `scores` are ONNX Runtime's for the probes."""
    model, images, lifted = onnx.load_from_string(encoder), torch.from_numpy(probes), LiftedGraph(encoder)
    nodes = list(model.graph.node)
    with torch.enable_grad():
        tensors = lifted.trace(images[:2].clone().requires_grad_())
        _check_outputs(lifted, model, images, scores, tensors)
        _check_gradients(lifted, encoder, nodes, images, tensors)
    return lifted, nodes, tensors


def _check_outputs(
    lifted: LiftedGraph, model: onnx.ModelProto, images: Tensor, scores: Floats, tensors: dict[str, Tensor]
) -> None:
    casts = (each.i for node in model.graph.node if node.op_type == "Cast" for each in node.attribute)
    is_half = TensorProto.FLOAT16 in (*casts, *(each.data_type for each in model.graph.initializer))
    tolerance = _HALF_TOLERANCE if is_half else TOLERANCE
    with torch.no_grad():
        found = torch.cat([lifted(images[:1]), lifted(images[1:])])
    if agree(found.numpy(), scores, tolerance):
        return
    # Only now is it worth asking ONNX Runtime for every tensor, to name the first that differs.
    made = [(node, name) for node in model.graph.node for name in node.output if name in tensors]
    model.graph.ClearField("output")
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for _, name in made)
    expected = Graph(model.SerializeToString()).run_all(tensors[model.graph.input[0].name].detach().numpy())
    pairs = zip(made, expected, strict=True)
    wrong = next((node for (node, name), values in pairs if _differ(tensors[name], values, tolerance)), made[-1][0])
    raise LiftError(f"the operator {wrong.op_type} gives other values in PyTorch than in ONNX Runtime")


def _differ(found: Tensor, expected: Floats, tolerance: float) -> bool:
    room = tolerance * np.abs(expected.astype(float)).max(initial=1e-3)
    return found.shape != expected.shape or not np.allclose(found.detach().numpy(), expected, 0, room)


def _check_gradients(
    lifted: LiftedGraph, encoder: bytes, nodes: list[NodeProto], images: Tensor, tensors: dict[str, Tensor]
) -> None:
    blocking = [node.op_type for node in nodes if _blocks_gradients(node, tensors)]
    # A staircase's gradient is right between its steps, and still says nothing of what passes through it.
    if not (stepwise := [operator for operator in blocking if operator in _STEPWISE]):
        classes = tensors[lifted.output].shape[1]
        if _matches_differences(lifted, images[0], classes):
            return
        # Single precision cannot resolve a gradient that is tiny beside the scores, or one that bends sharply.
        with suppress(RuntimeError):
            if _matches_differences(LiftedGraph(encoder, double=True), images[1].double(), classes):
                return
    if blocking:
        raise LiftError(f"no gradient passes the operator {(stepwise or blocking)[0]}")
    raise LiftError("its gradients do not match finite differences")


def _matches_differences(lifted: LiftedGraph, image: Tensor, classes: int) -> bool:
    """Central differences of a random mix of the scores, along its gradient and in random directions.

    Too small a step drowns in rounding and too large a one crosses kinks, so any of several may agree.
    """
    generator = torch.Generator().manual_seed(0)
    mix, x = torch.randn(classes, generator=generator), image[None].clone().requires_grad_()
    try:
        (gradient,) = torch.autograd.grad((lifted(x) * mix).sum(), x)
    except RuntimeError:  # No path leads back, or an operator has no derivative.
        gradient = torch.zeros_like(x)
    norm = gradient.norm()

    @torch.no_grad()
    def agrees(direction: Tensor, room: Tensor) -> bool:
        def slope(step: float) -> Tensor:
            ahead, behind = lifted(torch.cat([x + step * direction, x - step * direction])).double() @ mix.double()
            return (ahead - behind) / (2 * step)

        return any((slope(step) - (gradient * direction).sum()).abs() <= room for step in _STEPS)

    signs = (2 * torch.randint(2, x.shape, generator=generator).to(x) - 1 for _ in range(_RANDOM_DIRECTIONS))
    scale = x.numel() ** 0.5
    if not (0 < norm < torch.inf and agrees(gradient / norm * scale, _ALONG * norm * scale)):
        return False
    return all(agrees(direction, _ACROSS * norm) for direction in signs)


def _varying(names: list[str], tensors: dict[str, Tensor]) -> list[bool]:
    return [name in tensors and tensors[name].requires_grad for name in names]


def _blocks_gradients(node: NodeProto, tensors: dict[str, Tensor]) -> bool:
    if node.op_type in _READS_SHAPES or not any(_varying(inputs_of(node), tensors)):
        return False
    return node.op_type in _STEPWISE or not any(_varying(list(node.output), tensors))


def _has_rule(node: NodeProto, tensors: dict[str, Tensor]) -> bool:
    """Captum has rules for ReLU and max pooling, and passes the plain gradient elsewhere: right only if linear."""
    varying = _varying(inputs_of(node), tensors)
    if not any(varying) or node.op_type in _LINEAR | _READS_SHAPES or as_module(node):
        return True
    if node.op_type == "Div":
        return not varying[1]
    return node.op_type in _BILINEAR and not all(varying[:2])
