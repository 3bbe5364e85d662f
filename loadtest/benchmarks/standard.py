"""The default answer over HTTP, against Captum's bare Grad-CAM on the same network."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from captum.attr import LayerGradCam

import whyserve
from loadtest.benchmarks import volumetric
from loadtest.benchmarks.measuring import Row, in_turn, require, require_same, seconds, timed
from loadtest.benchmarks.networks import NETWORKS
from loadtest.benchmarks.setup import Setup
from loadtest.servers import DIRECT, WHYSERVE, serving
from whyserve.core.results import main_map


def rows(setup: Setup) -> Iterator[Row]:
    for title in NETWORKS:
        module, folder = setup.imported(title, with_concepts=True)
        yield _row(setup, title, module, _feature_layer(module), folder, setup.originals[0])
    module, folder, scan = volumetric.densenet(setup, with_concepts=True)
    yield _row(setup, "3-D DenseNet-121", module, module.get_submodule("class_layers.relu"), folder, scan)


def _feature_layer(module: torch.nn.Module) -> torch.nn.Module:
    """A ViT's last block's first normalisation, or a CNN's last ReLU."""
    layers = dict(module.named_modules())
    before_attention = [layer for name, layer in layers.items() if name.endswith("layernorm_before")]
    return (before_attention or [layer for layer in layers.values() if isinstance(layer, torch.nn.ReLU)])[-1]


def _row(setup: Setup, title: str, module: torch.nn.Module, layer: torch.nn.Module, folder: Path, scan: Path) -> Row:
    """The peer starts from the model's input, and neither resizes its map nor sends it anywhere."""
    data = scan.read_bytes()
    predicted = whyserve.load(folder).predict(data, include="input")
    x, target = setup.tensor(predicted.input)[None].requires_grad_(), predicted.prediction.index

    # The peer's runs follow each other, and its best counts, since between the server's they take far longer.
    peer = partial(LayerGradCam(module, layer).attribute, x, target, relu_attributions=True)
    theirs = min(timed(peer)[0] for _ in range(3 * setup.rounds))
    with serving([*WHYSERVE, f"--model={folder}"], setup.out / "whyserve.log") as server:
        ((ours, response),) = in_turn(
            2 * setup.rounds - 1, lambda: DIRECT.post(f"{server.url}/explain", content=data).raise_for_status()
        )
    result = whyserve.ExplainResult.model_validate_json(response.content)
    require_same(result.prediction.logits, module(x)[0].detach().cpu().numpy(), "logits")
    require(bool(result.concepts and main_map(result).weights and main_map(result).scores), "the answer lacks a part")
    stages = ", ".join(f"{name} {seconds(taken)}" for name, taken in result.provenance.timings.items())
    note = f"It takes {ours / theirs:.1f} times as long: {stages}"
    return Row(f"The default answer over HTTP, {title}", seconds(theirs), seconds(ours), theirs / ours, note)
