"""The RBM against scikit-learn's, and a whole fused and scored map against Captum, scikit-learn and PyTorch."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from captum import attr
from captum._utils.models.linear_model import SkLearnRidge
from sklearn.neural_network import BernoulliRBM
from torch import Tensor

import whyserve
from loadtest.benchmarks.attribution import CaptumPeer
from loadtest.benchmarks.measuring import Row, fastest, in_turn, rank_correlation, require, require_same, seconds, timed
from loadtest.benchmarks.setup import Setup
from whyserve.core.types import MOST_SCORE_STEPS, Floats
from whyserve.explain import faithfulness
from whyserve.explain.fusion import rbm
from whyserve.explain.fusion.spec import gather
from whyserve.explain.methods import gradient_shap, integrated_gradients, lime, smoothgrad
from whyserve.explain.superpixels import superpixels

_FUSED_ALONE: dict[str, Any] = {"preset": "full", "methods": "none", "paths": "image_to_prediction", "concepts": 0}


def by_sklearn(visible: Floats) -> Floats:
    machine = BernoulliRBM(1, batch_size=rbm.BATCH, learning_rate=rbm.RATE, n_iter=rbm.EPOCHS, random_state=0)
    return _upright(machine.fit_transform(visible)[:, 0], visible)


def _by_flow(visible: Floats) -> Floats:
    return _upright(rbm.fit_flow(visible, 0).hidden(visible), visible)


def _upright(values: Floats, visible: Floats) -> Floats:
    return -values if rbm.is_inverted(values, visible.mean(1)) else values


def rbm_rows(setup: Setup) -> Iterator[Row]:
    """On real source maps, of another scan in each round."""
    for size, source in ((128, "retina"), (256, setup.paper_cnn(256))):
        model, times, agreements = whyserve.load(source), [], []
        for path in setup.originals[::3][: setup.rounds]:
            result = model.explain(path, **_FUSED_ALONE, fusion="mean", include="sources")
            visible = gather({each.method: each.values for each in result.attributions if not each.weights}).visible
            theirs, expected = timed(partial(by_sklearn, visible))
            ((ours, values),) = in_turn(5, partial(_by_flow, visible))
            times.append((theirs, ours))
            agreements.append(rank_correlation(values, expected))
        theirs, ours = map(statistics.median, zip(*times, strict=True))
        require((agreement := statistics.median(agreements)) >= 0.99, f"the RBMs' median Spearman is {agreement:.4f}")
        note = f"Median Spearman {agreement:.4f}"
        yield Row(f"RBM fit, {size} px", seconds(theirs), seconds(ours), theirs / ours, note)


def captum_sources(peer: CaptumPeer, batch: int, gradient_batch: int | None = None) -> dict[str, Floats]:
    """Those of the eight that the model offers."""
    module, x, target, at_once = peer.whole, peer.x, peer.target, gradient_batch or batch
    start = torch.full_like(x, peer.model.description.defaults.baseline)
    segments = peer.setup.tensor(superpixels(x[0].cpu().numpy(), lime.SEGMENTS))[None, None]
    leaf, parts = x.clone().requires_grad_(), max(1, gradient_shap.SAMPLES // at_once)
    makers: dict[str, Callable[[], Any]] = {
        "gradient_shap": lambda: sum(
            attr.GradientShap(module).attribute(x, start, gradient_shap.SAMPLES // parts, gradient_shap.NOISE, target)
            for _ in range(parts)
        ),
        "deeplift": lambda: attr.DeepLift(module).attribute(leaf, start, target),
        "lime": lambda: attr.Lime(module, SkLearnRidge(alpha=1.0)).attribute(
            x, start, target, feature_mask=segments, n_samples=lime.SAMPLES, perturbations_per_eval=batch
        ),
        "saliency": lambda: attr.Saliency(module).attribute(leaf, target),
        "smoothgrad": lambda: attr.NoiseTunnel(attr.Saliency(module)).attribute(
            leaf, "smoothgrad", smoothgrad.SAMPLES, at_once, smoothgrad.NOISE, target=target
        ),
        "integrated_gradients": lambda: attr.IntegratedGradients(module).attribute(
            x, start, target, n_steps=integrated_gradients.STEPS, internal_batch_size=at_once
        ),
        "guided_backprop": lambda: attr.GuidedBackprop(module).attribute(leaf, target),
        "image": lambda: x,
    }
    offered = (*peer.model.description.offers.methods, "image")
    return {name: make()[0].sum(0).detach().cpu().numpy() for name, make in makers.items() if name in offered}


def torch_scores(peer: CaptumPeer, values: Floats, batch: int) -> list[float]:
    x, mean = peer.x, peer.x.mean((2, 3), keepdim=True).expand_as(peer.x)
    temperature = calibration.temperature if (calibration := peer.model.description.calibration) else 1

    def area(start: Tensor, end: Tensor, places: object, counts: object) -> float:
        masks = peer.setup.tensor(places) < peer.setup.tensor(counts)[:, None, None, None]
        logits = (peer.whole(torch.where(part, end, start)) for part in masks.split(batch))
        curve = [(each / temperature).softmax(1)[:, peer.target] for each in logits]
        return float(torch.trapezoid(torch.cat(curve), dx=1 / (len(masks) - 1)))

    places, counts = faithfulness.ranks(values), np.rint(np.linspace(0, values.size, MOST_SCORE_STEPS + 1))
    segments = superpixels(x[0].cpu().numpy(), faithfulness.IROF_SEGMENTS)
    order = faithfulness.ranks(np.bincount(segments.ravel(), values.ravel()) / np.bincount(segments.ravel()))
    irof = 1 - area(x, mean, order[segments], np.arange(len(order) + 1))
    return [area(mean, x, places, counts), area(x, mean, places, counts), irof]


def pipeline_rows(setup: Setup) -> Iterator[Row]:
    model, image = whyserve.load("retina"), setup.originals[0].read_bytes()
    peer = CaptumPeer(model, setup)
    batch = fastest((8, 16, 32, 64), partial(captum_sources, peer))

    def by_peers() -> tuple[dict[str, Floats], Floats]:
        sources = captum_sources(peer, batch)
        fused = by_sklearn(gather(sources).visible).reshape(peer.x.shape[2:])
        for values in (fused, np.random.default_rng(0).random(fused.shape)):  # whyserve scores a random map too.
            torch_scores(peer, values, batch)
        return sources, fused

    detailed = model.explain(image, **_FUSED_ALONE, include="sources")
    (theirs, (sources, fused)), (ours, result) = in_turn(
        setup.rounds, by_peers, lambda: model.explain(image, **_FUSED_ALONE)
    )
    for each in detailed.attributions:
        if each.method in ("deeplift", "saliency", "integrated_gradients", "guided_backprop", "image"):
            require_same(each.values, sources[each.method], f"{each.method} maps")
    (found,) = result.attributions
    require_same([*found.model_dump()["scores"].values()], torch_scores(peer, found.values, batch), "scores")
    # Three of the sources are random, and the two sides draw differently.
    require((agreement := rank_correlation(found.values, fused)) > 0.7, f"the fused maps' Spearman is {agreement:.2f}")
    note = f"Batches of {batch}. Spearman {agreement:.2f}, with different random draws"
    yield Row("Eight sources, RBM and scores, `retina`", seconds(theirs), seconds(ours), theirs / ours, note)
