"""The three paths, and one occlusion map, against Captum."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from captum.attr import GradientShap, Occlusion
from torch import Tensor, nn

import whyserve
from loadtest.benchmarks.measuring import Row, fastest, in_turn, require, require_same, seconds, timed
from loadtest.benchmarks.setup import Setup
from whyserve.core.types import Floats
from whyserve.explain.explicand import random_stream, stratified_draws
from whyserve.explain.methods.expected_gradients import LATENT_STEPS_PER_SAMPLE

SAMPLES, WINDOW, STRIDE = 200, 20, 5
OPTIONS: dict[str, Any] = {"samples": SAMPLES, "occlusion_window": WINDOW, "occlusion_stride": STRIDE}
OPTIONS |= {"preset": "full", "fusion": "none", "include": "none", "concepts": 0}
_BATCH_SIZES = (5, 10, 20, 40, 100, 200)

Key = tuple[str, str, int | None]  # path, method, latent


class CaptumPeer:
    """What a user would write: one call of Captum for each output, on the model's own modules."""

    def __init__(self, model: whyserve.Model, setup: Setup, whole: nn.Module | None = None) -> None:
        """`whole` is the module that an imported model was made from."""
        self.model, self.setup = model, setup
        defaults = model.description.defaults
        self.samples, self.window, self.stride = SAMPLES, WINDOW, STRIDE
        if whole:
            self.samples, self.window, self.stride = (
                defaults.samples,
                defaults.occlusion_window,
                defaults.occlusion_stride,
            )
        self.references = model.references.to(setup.device)
        self.encoder, self.head = model.encoder.to(setup.device), model.head.to(setup.device)
        self.whole = whole or nn.Sequential(self.encoder, self.head)
        predicted = model.predict(setup.originals[0], include="input")
        self.x, self.target = setup.tensor(predicted.input)[None], predicted.prediction.index
        self.reference_latents = self.references[:0] if whole else self.encoder(self.references)

    def expected_gradients(self, module: nn.Module, x: Tensor, references: Tensor, target: int, batch: int) -> Floats:
        """GradientShap has no batch size, so it is called on a part of the samples at a time.

        It draws from NumPy's global generator. It gets whyserve's draws instead, so that the maps can be compared.
        """
        steps = 1 if x.ndim == 4 else LATENT_STEPS_PER_SAMPLE
        picks, alphas = stratified_draws(len(references), self.samples, steps, random_stream(0, "expected_gradients"))
        total = torch.zeros_like(x[0])
        for part in np.array_split(np.arange(len(picks)), max(1, len(picks) // batch)):
            with mock.patch.multiple(
                np.random, choice=lambda *_, part=part: picks[part], uniform=lambda *_, part=part: alphas[part]
            ):
                total += GradientShap(module).attribute(x, references, len(part), target=target)[0].detach() * len(part)
        return ((total.sum(0) if x.ndim == 4 else total) / len(picks)).cpu().numpy()

    def occlusion(self, module: nn.Module, target: int, batch: int) -> Floats:
        window, stride = ((self.x.shape[1], side, side) for side in (self.window, self.stride))
        baseline = self.model.description.defaults.occlusion_baseline
        found = Occlusion(module).attribute(self.x, window, stride, baseline, target, perturbations_per_eval=batch)
        return found[0, 0].cpu().numpy()

    def three_paths(self, gradient_batch: int, occlusion_batch: int) -> dict[Key, Floats]:
        z, maps = self.encoder(self.x), {}
        outputs: list[tuple[str, int | None, nn.Module, int]] = [("image_to_prediction", None, self.whole, self.target)]
        outputs += [("image_to_latent", latent, self.encoder, latent) for latent in range(z.shape[1])]
        for path, latent, module, target in outputs:
            found = self.expected_gradients(module, self.x, self.references, target, gradient_batch)
            maps[path, "expected_gradients", latent] = found
            maps[path, "occlusion", latent] = self.occlusion(module, target, occlusion_batch)
        classes, middle = range(len(self.model.labels)), self.reference_latents.mean(0, keepdim=True)
        maps["latent_to_prediction", "expected_gradients", None] = np.array(
            [self.expected_gradients(self.head, z, self.reference_latents, each, 10**6) for each in classes]
        )
        hidden = [
            Occlusion(self.head).attribute(z, (1,), 1, middle, each, perturbations_per_eval=16) for each in classes
        ]
        maps["latent_to_prediction", "occlusion", None] = torch.cat(hidden).cpu().numpy()
        return maps

    def operations(self) -> float:
        """Multiplications and additions in one forward pass."""
        counts: list[int] = []
        layers = [layer for layer in self.whole.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        hooks = [
            layer.register_forward_hook(lambda each, _, out: counts.append(2 * out.numel() * each.weight[0].numel()))
            for layer in layers
        ]
        self.whole(self.x)
        for hook in hooks:
            hook.remove()
        return sum(counts)


def multiply_rate(setup: Setup) -> float:
    """Operations per second on large float32 matrices."""
    side = 2048 if setup.device == "cpu" else 8192
    matrix = torch.rand(side, side, device=setup.device)
    return 2 * side**3 / min(timed(lambda: matrix @ matrix)[0] for _ in range(8))


def rows(setup: Setup) -> Iterator[Row]:
    for title, source in (("the paper's CNN", setup.paper_cnn()), ("`retina`", "retina")):
        yield from rows_of(setup, title, source)


def rows_of(setup: Setup, title: str, source: str | Path) -> Iterator[Row]:
    model, image = whyserve.load(source), setup.originals[0].read_bytes()
    peer = CaptumPeer(model, setup)
    model.explain(image, **OPTIONS)
    by_gradients = fastest(
        _BATCH_SIZES, lambda batch: peer.expected_gradients(peer.whole, peer.x, peer.references, 0, batch)
    )
    by_occlusion = fastest(_BATCH_SIZES, lambda batch: peer.occlusion(peer.whole, 0, batch))
    (theirs, maps), (ours, result) = in_turn(
        setup.rounds, lambda: peer.three_paths(by_gradients, by_occlusion), lambda: model.explain(image, **OPTIONS)
    )
    found = {(each.path, each.method, each.latent): each for each in result.attributions}
    roundings = [0.0]
    for key in maps.keys() | found.keys():
        if found[key].parameters.get("bfloat16"):
            roundings.append(np.sqrt(np.mean((found[key].values - maps[key]) ** 2)) / (found[key].standard_error or 0))
        else:
            require_same(found[key].values, maps[key], f"maps of {key}", 5e-3 if "gradients" in key[1] else 1e-3)
    require(max(roundings) < 0.1, f"a rounded map is {max(roundings):.2g} of its standard error from Captum's")
    share = SAMPLES * (1 + len(result.prediction.latent)) * peer.operations() / multiply_rate(setup) / ours
    note = f"Batches of {by_gradients} and {by_occlusion}. "
    note += f"{share:.0%} of the float32 matrix-multiply rate. "
    note += f"Rounding is at most {max(roundings):.3f} of the standard error"
    yield Row(f"Three paths, {title}", seconds(theirs), seconds(ours), theirs / ours, note)

    one_map = {**OPTIONS, "methods": "occlusion", "paths": "image_to_prediction"}
    (theirs, expected), (ours, result) = in_turn(
        3 * setup.rounds,
        lambda: peer.occlusion(peer.whole, peer.target, by_occlusion),
        lambda: model.explain(image, **one_map),
    )
    require_same(result.attributions[0].values, expected, "occlusion maps")
    note = f"Batches of {by_occlusion}"
    yield Row(f"One occlusion map, {title}", seconds(theirs), seconds(ours), theirs / ours, note)
