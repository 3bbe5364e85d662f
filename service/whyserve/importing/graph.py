"""Any ONNX image classifier to a bundle's two graphs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto
from torch import Tensor, nn

from whyserve.bundle.manifest import ENCODER, HEAD
from whyserve.errors import ConfigurationError
from whyserve.imaging.prepare import InputSpec
from whyserve.importing.adapter import Layout, adapt
from whyserve.importing.settings import Imported, ImportSettings, per_channel
from whyserve.inference.session import Graph
from whyserve.schema.arrays import Floats
from whyserve.training.export import to_onnx

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_PROBES = 5


class Logits(nn.Module):
    """A graph's scores as logits, whose softmax gives the graph's own probabilities."""

    def __init__(self, probabilities: bool, single: bool) -> None:
        super().__init__()
        self.probabilities = probabilities
        self.single = single  # one score, for the second of two classes

    def forward(self, scores: Tensor) -> Tensor:
        if self.single:
            scores = torch.cat([1 - scores if self.probabilities else 0 * scores, scores], 1)
        return scores.clamp(min=1e-30).log() if self.probabilities else scores


def import_graph(path: Path, settings: ImportSettings) -> Imported:
    try:
        model = onnx.load(path)
    except Exception as error:  # protobuf's errors, and those of external weight files
        raise ConfigurationError(f"{path} cannot be read as ONNX: {error}") from None
    layout, output = _layout(model, settings), _output(model, settings.output_name)
    mean = per_channel(settings.mean or (0.0,), layout.channels, "--mean")
    std = per_channel(
        settings.std or (1 / 255 if layout.element == TensorProto.UINT8 else 1.0,), layout.channels, "--std"
    )
    spec = InputSpec(size=layout.size, channels=layout.channels)
    rng = np.random.default_rng(0)
    probes = (rng.random((_PROBES, *spec.shape)) * rng.random((_PROBES, layout.channels, 1, 1))).astype(np.float32)
    encoder = adapt(model, replace(layout, batch=layout.batch or 1), output, mean, std, settings.bgr)
    try:
        scores = Graph(encoder)(probes)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ConfigurationError(f"ONNX Runtime cannot run {path} on a {spec.size} px image: {error}") from None
    if not np.isfinite(scores).all():
        raise ConfigurationError(f"{path} gives scores that are not finite. Check --mean and --std.")
    if layout.batch is None and _agrees(
        batched := adapt(model, layout, output, mean, std, settings.bgr), probes, scores
    ):
        encoder = batched
    kind = settings.output_kind or _kind(scores, model, output)
    head = Logits(kind == "probabilities", scores.shape[1] == 1)
    files = {ENCODER: encoder, HEAD: to_onnx(head, torch.from_numpy(scores), "scores", "logits")}
    details: dict[str, object] = {"mean": mean, "std": std, "bgr": settings.bgr, "output": output, "output_kind": kind}
    return Imported(spec, None, max(2, scores.shape[1]), files, details)


def _layout(model: onnx.ModelProto, settings: ImportSettings) -> Layout:
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    if len(inputs) != 1:
        raise ConfigurationError(f"The graph has {len(inputs)} inputs. An image classifier has one, the image.")
    tensor = inputs[0].type.tensor_type
    sizes = [dimension.dim_value if dimension.dim_value > 0 else None for dimension in tensor.shape.dim]
    if len(sizes) != 4 or tensor.elem_type not in (*_FLOATS, TensorProto.UINT8):
        raise ConfigurationError("The graph's input is not an image: [N, C, H, W] or [N, H, W, C], float or uint8.")
    channels_last = sizes[3] in (1, 3) and sizes[1] not in (1, 3)
    channels, height, width = (sizes[3], sizes[1], sizes[2]) if channels_last else sizes[1:]
    for flag, given, own in (
        ("--channels", settings.channels, channels),
        ("--size", settings.size, max(height or 0, width or 0)),
    ):
        if given and own and given != own:
            raise ConfigurationError(f"{flag} is {given}, but the graph fixes it at {own}. Leave it out.")
    channels, height, width = channels or settings.channels, height or settings.size, width or settings.size
    if not height or not width or not channels:
        raise ConfigurationError(
            f"The graph does not fix its input's shape. Pass {'--size' if channels else '--channels'}."
        )
    if channels not in (1, 3):
        raise ConfigurationError(f"The graph takes {channels} channels. Only grey and RGB images are served.")
    return Layout(inputs[0].name, tensor.elem_type, sizes[0], channels, height, width, channels_last)


def _output(model: onnx.ModelProto, wanted: str | None) -> str:
    floats = {
        each.name: each.type.tensor_type for each in model.graph.output if each.type.tensor_type.elem_type in _FLOATS
    }
    names = [name for name in floats if wanted in (None, name)]
    if len(names) != 1:
        raise ConfigurationError(
            f"Choose the class scores with --output-name. The graph's float outputs are: {', '.join(floats) or 'none'}."
        )
    if sum(dimension.dim_value != 1 for dimension in floats[names[0]].shape.dim[1:]) > 1:
        raise ConfigurationError(f"The output {names[0]} is not one score per class, so this is not a classifier.")
    return names[0]


def _agrees(batched: bytes, probes: Floats, one_by_one: Floats) -> bool:
    """Many graphs declare a free batch axis, and yet reshape to a batch of one inside."""
    try:
        scores = Graph(batched)(probes)
    except Exception:
        return False
    return scores.shape == one_by_one.shape and np.allclose(scores, one_by_one, atol=1e-3 * np.abs(one_by_one).max())


def _kind(scores: Floats, model: onnx.ModelProto, output: str) -> str:
    if scores.min() < 0 or scores.max() > 1:
        return "logits"
    if scores.shape[1] > 1:
        if np.allclose(scores.sum(1), 1, atol=1e-2):
            return "probabilities"
    elif any(node.op_type == "Sigmoid" and output in node.output for node in model.graph.node):
        return "probabilities"
    raise ConfigurationError(
        "The graph's scores lie in [0, 1], but do not come from a softmax. Say what they are with --output-kind."
    )
