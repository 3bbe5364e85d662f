"""A logit, divided among a bundle's concepts."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from whyserve.core.results import ConceptContribution, Concepts
from whyserve.core.types import Floats, as_floats
from whyserve.model.bundle.manifest import ConceptDictionary
from whyserve.model.concepts import contributions
from whyserve.model.network import Network

_SPREAD = 0.5  # σ, in cells


@torch.no_grad()
def explain_by_concepts(
    network: Network, described: ConceptDictionary, image: Floats, logits: Floats, target: int, count: int
) -> Concepts:
    """`logits` are the prediction's, which the parts add up to."""
    assert network.concepts
    assert network.cut
    dictionary, linear, examples = network.concepts
    features, readout = network.feature_map(image), linear or network.cut.logits
    codes = dictionary.encode(features)
    cells = contributions(dictionary, readout, codes[0], target).double().cpu().numpy()
    totals, whole = cells.reshape(len(cells), -1).sum(1), readout(features)
    order = np.argsort(-np.abs(totals), kind="stable").tolist()
    base_value = float(readout(dictionary.decode(torch.zeros_like(codes)))[0, target])

    def item(at: int) -> ConceptContribution:
        change = (readout(dictionary.without(features, codes, at)) - whole)[0].cpu().numpy()
        return ConceptContribution(
            index=at,
            **described.items[at].model_dump(),
            contribution=totals[at],
            activation=float(codes[0, at].mean()),
            logits_without=(logits + change).tolist(),
            values=spread(cells[at], image.shape[1:]),
            examples=None if examples is None else as_floats(examples[at]),
        )

    return Concepts(
        base_value=base_value,
        others=totals[order[count:]].sum(),
        remainder=logits[target] - base_value - totals.sum(),
        r_squared=described.r_squared,
        items=[item(at) for at in order[:count]],
    )


def spread(cells: Floats, size: Sequence[int]) -> Floats:
    """A feature map's cells, enlarged to the image's size smoothly and with the same sum."""
    for side in size:  # Each product moves its axis to the end.
        cells = np.tensordot(cells, _kernel(len(cells), side), (0, 1))
    return cells.astype(np.float32)


@cache
def _kernel(cells: int, size: int) -> Floats:
    """[size, cells]: each cell's share of each pixel."""
    distances = (np.arange(size)[:, None] + 0.5) * cells / size - (np.arange(cells) + 0.5)
    weights = np.exp(-0.5 * (distances / _SPREAD) ** 2)
    weights /= weights.sum(1, keepdims=True)
    return weights / weights.sum(0)
