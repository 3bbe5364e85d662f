"""Any ONNX model of images or volumes to a bundle's two graphs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import torch
from scipy.special import expit, softmax

from whyserve.core.errors import ConfigurationError
from whyserve.core.types import Floats
from whyserve.images.preprocessing import spelt
from whyserve.model.bundle.manifest import ENCODER, HEAD
from whyserve.model.session import Graph
from whyserve.workflows.importing.adapter import GraphInput, adapt
from whyserve.workflows.importing.lifting import with_gradients
from whyserve.workflows.importing.metadata import published_settings, scaling_inside
from whyserve.workflows.importing.probes import agree, probe_images
from whyserve.workflows.importing.rewriting import behind_views, training_operators, with_free_reshapes
from whyserve.workflows.importing.scaling import EIGHT_BIT, UNIT, Scaling
from whyserve.workflows.importing.scores import Logits, meaning_of
from whyserve.workflows.importing.settings import Imported, ImportSettings
from whyserve.workflows.importing.signature import bag_of_tiles, check_scores, image_input, scores_output
from whyserve.workflows.training.export import to_onnx

_STD_OF_SMALL_VALUES = 0.05  # With a larger one, the values that a network gets span less than 20.
_ACTIVATIONS = {"Sigmoid": expit, "Softmax": lambda logits: softmax(logits, 1)}


def read_graph(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path)
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # protobuf's errors, and those of external weight files
        raise ConfigurationError(f"{path} cannot be read as ONNX: {error}") from None


def import_graph(model: onnx.ModelProto, settings: ImportSettings) -> Imported:
    settings = settings.with_published(**published_settings(model))
    layout, output = image_input(model, settings), scores_output(model, settings.output_name)
    if operator := next(training_operators(model.graph, output), None):
        raise ConfigurationError(
            f"The graph was exported in training mode: its {operator} makes an answer depend on chance, or on the "
            "other images of a batch. Call eval() on the network, and export it again."
        )
    known = _known_scaling(model, layout, settings)
    scaling = (known or UNIT)._replace(bgr=settings.bgr).per_channel(layout.channels)
    probes = probe_images(preprocessing := settings.preprocessing(layout.size, layout.channels))
    fixed = replace(layout, batch=layout.batch or 1)
    if _pools_its_batch(adapt(model, layout, output, scaling, flatten=False), probes, layout.batch):
        raise bag_of_tiles()
    scores = _scores(adapt(model, fixed, output, scaling, flatten=False), probes, fixed.batch or 1)
    meaning = meaning_of(scores, model.graph, output, settings)
    details: dict[str, object] = {**scaling._asdict(), "output": output}
    if meaning.task != "regression":
        details["output_kind"] = "probabilities" if meaning.probabilities else "logits"
    # The logarithm of a probability is a poor logit: it rounds to 0 where the model is sure, and so do its gradients.
    if meaning.probabilities and (last := behind_views(model.graph, output)) and last.op_type in _ACTIVATIONS:
        logits = Graph(adapt(model, fixed, last.input[0], scaling))(probes)
        if agree(_ACTIVATIONS[last.op_type](logits), scores):
            output, scores, meaning = last.input[0], logits, meaning._replace(probabilities=False)
    batched = (each for each in _with_free_batch(model, layout, output, scaling) if _computes(each, probes, scores))
    encoder = next(batched, None) or adapt(model, fixed, output, scaling)
    head = Logits(meaning, scores.shape[1])
    files = {ENCODER: encoder, HEAD: to_onnx(head, torch.from_numpy(scores), "scores", "logits")}
    classes = scores.shape[1] + head.is_binary
    imported = Imported(
        preprocessing, meaning.task, classes, files, details, settings.labels, scaling, bool(known), head.is_binary
    )
    return with_gradients(imported, layout, probes, scores, not meaning.probabilities, settings.layer)


def _known_scaling(model: onnx.ModelProto, layout: GraphInput, settings: ImportSettings) -> Scaling | None:
    stated, inside = (
        settings.scaling(layout.channels),
        scaling_inside(model, layout) if settings.preprocess is None else None,
    )
    if stated and inside == EIGHT_BIT and min(stated.std) > _STD_OF_SMALL_VALUES and not settings.unchecked:
        raise ConfigurationError(
            f"The graph takes pixels of 0 to 255, and {stated.flags} gives it far less. Leave out --mean and --std."
        )
    return stated or inside


def _pools_its_batch(encoder: bytes, probes: Floats, batch: int | None) -> bool:
    """Whether several images get one answer between them."""
    if batch == 1:
        return False
    try:
        graph = Graph(encoder)
        shapes = {
            graph.run(np.resize(probes, (size, *probes.shape[1:]))).shape for size in ([batch] if batch else (2, 3))
        }
    except Exception:  # Its batch size is free in name only, or `_scores` will say what is wrong.
        return False
    return len(shapes) == 1 and shapes.pop()[:1] != (batch,)


def _scores(encoder: bytes, probes: Floats, batch: int) -> Floats:
    """[N, K], from a graph of this fixed batch size whose output has its own shape."""
    try:
        graph = Graph(encoder)
        outputs = [graph.run(np.stack([probe] * batch)) for probe in probes]
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ConfigurationError(
            f"ONNX Runtime cannot run the graph on an image of {spelt(probes.shape[2:])}: {error}"
        ) from None
    check_scores(outputs[0].shape[outputs[0].shape[:1] == (batch,) :])
    if not np.isfinite(outputs).all():
        raise ConfigurationError("The graph gives scores that are not finite. Check --mean and --std.")
    return np.stack([output.reshape(batch, -1)[0] for output in outputs])


def _with_free_batch(model: onnx.ModelProto, layout: GraphInput, output: str, scaling: Scaling) -> Iterator[bytes]:
    """What a graph declares is no guide: some that fix their batch size take any, and some the other way round."""
    free = replace(layout, batch=None)
    yield adapt(model, free, output, scaling)
    yield adapt(with_free_reshapes(model, layout.batch or 1), free, output, scaling)


def _computes(encoder: bytes, probes: Floats, scores: Floats) -> bool:
    try:
        graph = Graph(encoder)
        return agree(graph(probes), scores) and agree(graph(probes[:1]), scores[:1])
    except Exception:
        return False
