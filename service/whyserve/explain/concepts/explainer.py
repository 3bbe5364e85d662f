"""A logit, divided among a bundle's concepts."""

import numpy as np
import torch

from whyserve.core.results import ConceptContribution, Concepts
from whyserve.core.types import Floats, as_floats
from whyserve.explain.concepts.dictionary import contributions
from whyserve.explain.concepts.maps import spread
from whyserve.explain.concepts.storing import load_concepts
from whyserve.model.bundle.reading import Bundle
from whyserve.model.nets.features import Halves


class ConceptExplainer:
    def __init__(self, bundle: Bundle, halves: Halves, device: torch.device) -> None:
        if bundle.manifest.concepts is None:
            raise TypeError("This bundle has no concepts.")
        self._described, self._device = bundle.manifest.concepts, device
        self._dictionary, linear, self._examples = load_concepts(bundle, device)
        self._features, self._readout = halves.features, linear or halves.logits

    @torch.no_grad()
    def explain(
        self, image: Floats, logits: Floats, target: int, count: int, features: torch.Tensor | None
    ) -> Concepts:
        """`logits` are the prediction's, which the parts add up to. `features` are the image's, if they are known."""
        dictionary, readout = self._dictionary, self._readout
        if features is None:
            features = self._features(torch.as_tensor(image[None], device=self._device))
        codes = dictionary.encode(features)
        cells = contributions(dictionary, readout, codes[0], target).double().cpu().numpy()
        totals, whole = cells.sum((1, 2)), readout(features)
        order = np.argsort(-np.abs(totals), kind="stable").tolist()
        base_value = float(readout(dictionary.decode(torch.zeros_like(codes)))[0, target])

        def item(at: int) -> ConceptContribution:
            change = (readout(dictionary.without(features, codes, at)) - whole)[0].cpu().numpy()
            return ConceptContribution(
                index=at,
                **self._described.items[at].model_dump(),
                contribution=totals[at],
                activation=float(codes[0, at].mean()),
                logits_without=(logits + change).tolist(),
                values=spread(cells[at], image.shape[-1]),
                examples=None if self._examples is None else as_floats(self._examples[at]),
            )

        return Concepts(
            base_value=base_value,
            others=totals[order[count:]].sum(),
            remainder=logits[target] - base_value - totals.sum(),
            r_squared=self._described.r_squared,
            items=[item(at) for at in order[:count]],
        )
