"""`preset=full` on networks that users bring, against the same work by Captum and scikit-learn."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from captum.attr import Saliency

import whyserve
from loadtest.benchmarks.attribution import CaptumPeer
from loadtest.benchmarks.fusion import by_sklearn, captum_sources, torch_scores
from loadtest.benchmarks.measuring import Row, rank_correlation, require, require_same, seconds, timed
from loadtest.benchmarks.networks import NETWORKS
from loadtest.benchmarks.setup import Setup
from whyserve.explain.fusion.spec import gather

_BATCH_SIZES = (1, 2, 4, 8, 16)
_EXACT_SOURCES = ("saliency", "deeplift", "guided_backprop", "integrated_gradients")
_GRADIENT_TOLERANCE = 0.02  # Rounding tips ReLUs: Captum's own maps differ as much between float32 and float64.


def rows(setup: Setup) -> Iterator[Row]:
    for title in NETWORKS:
        yield from _rows(setup, title)


def _best_batch(peer: CaptumPeer, work: Callable[[torch.Tensor], Any]) -> int:
    """Sizes that take over 3 s are timed once, and the others twice."""

    def per_image(size: int) -> float:
        batch = peer.x.repeat(size, 1, 1, 1)
        first = timed(lambda: work(batch))[0]
        return (first if first > 3 else min(first, timed(lambda: work(batch))[0])) / size

    return min(_BATCH_SIZES, key=per_image)


def _rows(setup: Setup, title: str) -> Iterator[Row]:
    """Each side runs once, for that takes minutes. Both have been warmed up."""
    module, folder = setup.imported(title)
    model, image = whyserve.load(folder), setup.originals[0].read_bytes()
    peer = CaptumPeer(model, setup, module)
    batch = _best_batch(peer, module)
    gradient_batch = _best_batch(peer, lambda images: Saliency(module).attribute(images.requires_grad_(), peer.target))
    exact = [name for name in _EXACT_SOURCES if name in model.description.offers.methods]
    checked = model.explain(image, preset="full", methods="none", fuse=exact, fusion="mean", include="sources")
    ours, result = timed(lambda: model.explain(image, preset="full"))
    found = {each.method: each for each in (*checked.attributions, *result.attributions)}
    scored = [each.values for each in result.attributions] + [np.random.default_rng(0).random(peer.x.shape[2:])]

    def all_but_the_rbm() -> tuple[dict[str, Any], dict[str, Any], list[list[float]]]:
        maps = {
            "expected_gradients": peer.expected_gradients(module, peer.x, peer.references, peer.target, gradient_batch),
            "occlusion": peer.occlusion(module, peer.target, batch),
        }
        return maps, captum_sources(peer, batch, gradient_batch), [torch_scores(peer, each, batch) for each in scored]

    theirs, (maps, sources, scores) = timed(all_but_the_rbm)
    their_rbm, fused = timed(lambda: by_sklearn(gather(sources).visible))
    if "deeplift" in exact:  # Captum's map loses contributions in overlapping max pools, so ours is held to the total.
        exact.remove("deeplift")
        logits = module(torch.cat([peer.x, torch.full_like(peer.x, model.description.defaults.baseline)])).detach()
        require_same(found["deeplift"].values.sum(), float(torch.sub(*logits[:, peer.target])), "DeepLIFT totals")
    for name, values in (maps | {name: sources[name] for name in exact}).items():
        require_same(found[name].values, values, f"{name} maps", 1e-3 if name == "occlusion" else _GRADIENT_TOLERANCE)
    require_same([[*each.model_dump()["scores"].values()] for each in result.attributions], scores[:-1], "scores")
    # Three of the sources are random, and the two sides draw differently.
    agreement = rank_correlation(found["rbm"].values, fused)
    require(agreement > 0.5, f"the fused maps' Spearman is {agreement:.2f}")
    note = f"Batches of {batch} and {gradient_batch}. Spearman {agreement:.2f}"
    yield Row(f"`preset=full`, {title}", seconds(theirs + their_rbm), seconds(ours), (theirs + their_rbm) / ours, note)
    rest = ours - result.provenance.timings["rbm"]
    yield Row("The same without the RBM", seconds(theirs), seconds(rest), theirs / rest)
