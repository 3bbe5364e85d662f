"""Keeping the names of the concepts and latents that a repair has left what they were."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from whyserve.core.types import Floats, Rows, silent
from whyserve.model.bundle.manifest import Concept, Latent
from whyserve.model.bundle.reading import Bundle
from whyserve.model.classifier import in_batches
from whyserve.model.loading import load_modules

_SAME = 0.7  # the correlation at which a feature has survived


def surviving_latents(old: tuple[Latent, ...], new: tuple[Latent, ...], before: Floats, after: Floats) -> list[Latent]:
    """The new latents, with names. `before` and `after` are their values [N, L] for the same scans."""
    is_same = np.diag(_correlations(before, after)) >= _SAME
    return [
        each.model_copy(update={"name": earlier.name if same else None})
        for earlier, each, same in zip(old, new, is_same, strict=True)
    ]


def surviving_concepts(parent: Bundle, child: Bundle, images: Rows) -> list[Concept]:
    """The child's concepts. Each takes the name of a parent's concept that is active in the same places."""
    assert parent.manifest.concepts
    assert child.manifest.concepts
    old, items = parent.manifest.concepts.items, list(child.manifest.concepts.items)
    if any(each.name for each in old):
        likeness = _correlations(_codes(parent, images), _codes(child, images))
        for earlier, later in zip(*linear_sum_assignment(likeness, maximize=True), strict=True):
            items[later] = old[earlier] if likeness[earlier, later] >= _SAME else items[later]
    return items


@torch.no_grad()
def _codes(bundle: Bundle, images: Rows) -> Floats:
    """[images · places, concepts]"""
    network = load_modules(bundle, torch.device("cpu"))
    cut, concepts = network.cut, network.concepts
    assert cut
    assert concepts

    def codes(batch: Floats) -> Floats:
        return concepts.dictionary.encode(cut.features(torch.from_numpy(batch))).movedim(1, -1).flatten(0, -2).numpy()

    return in_batches(codes, images, silent)


def _correlations(first: Floats, second: Floats) -> Floats:
    """[A, B], between the columns of [N, A] and [N, B]. A constant column correlates with nothing."""
    a, b = ((each - each.mean(0)) / each.std(0).clip(1e-12) for each in (first, second))
    return a.T @ b / len(a)
