"""A logit, divided among a bundle's concepts."""

import numpy as np
import scipy
import torch

from whyserve.core.plan import Plan
from whyserve.core.results import ConceptContribution, Concepts
from whyserve.core.types import Floats, ReportProgress, as_floats, slices
from whyserve.explain.spreading import spread
from whyserve.model.bundle.manifest import ConceptDictionary
from whyserve.model.concepts import contributions
from whyserve.model.nets.cut import as_grid
from whyserve.model.network import Network

_TRACED_SHARE = 0.4  # of a concept's contribution, which goes back to the pixels
# σ, as a share of the image's side. With less, an outline holds so little of a lesion that hiding it changes nothing.
_SMOOTHING = 1 / 16


@torch.no_grad()
def explain_by_concepts(
    network: Network,
    described: ConceptDictionary,
    image: Floats,
    logits: Floats,
    target: int,
    plan: Plan,
    report: ReportProgress,
) -> Concepts:
    """`logits` are the prediction's, which the parts add up to."""
    assert network.concepts
    assert network.cut
    (dictionary, linear, examples), count = network.concepts, plan.concepts
    place = PixelPlaces(network, image).of if plan.concepts_on_pixels else lambda _, own: spread(own, image.shape[1:])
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
            values=place(at, cells[at]),
            examples=None if examples is None else as_floats(examples[at]),
        )

    return Concepts(
        base_value=base_value,
        others=totals[order[count:]].sum(),
        remainder=logits[target] - base_value - totals.sum(),
        r_squared=described.r_squared,
        items=[item(order[part.start]) for part in slices(count, 1, report)],
    )


class PixelPlaces:
    """Takes concepts back to the pixels, in one backward pass each, after Achtibat et al. (2023).

    A cell of the feature map sees far beyond its own square, so it can lie well beside a small cause. But a gradient
    finds only a large lesion's edges, which the cells find whole. So a share of the contribution is traced back, and
    the rest stays on the cells. The traced part makes the peak where it gathers in one spot, and the cells elsewhere.
    """

    def __init__(self, network: Network, image: Floats) -> None:
        assert network.cut
        assert network.concepts
        self._network, self._size, self._pass = network, image.shape[1:], network.image_pass(image)
        with torch.enable_grad():
            self._codes = network.concepts.dictionary.encode(as_grid(self._pass.layers[0], network.cut.layer))[0]
        self._contrast = image - np.stack([self._blurred(channel) for channel in image])

    def of(self, concept: int, cells: Floats) -> Floats:
        """A map with the same sum as `cells`, the concept's contribution at each position of the feature map."""
        total, coarse = cells.sum(), spread(cells, self._size)
        shares = self._network.tensor((cells / (total or 1)).clip(0))
        with torch.enable_grad():
            # Each cell's code counts by the square of its share, so that the strongest cells lead the way back.
            own = self._codes[concept]
            value = (own * torch.where(own > 0, shares.square() / own.detach(), 0)).sum()
        gradient = self._pass.guided_gradient(value).cpu().numpy()
        traced = self._blurred((gradient * self._contrast).sum(0)).clip(0)
        if not 0 < (mass := traced.sum(dtype=np.float64)) < np.inf:
            return coarse
        return ((1 - _TRACED_SHARE) * coarse + _TRACED_SHARE * total * traced / mass).astype(np.float32)

    def _blurred(self, values: Floats) -> Floats:
        return scipy.ndimage.gaussian_filter(values, [_SMOOTHING * side for side in self._size])
