"""The atlas: a page of each concept's patches, to name it from."""

from typing import NamedTuple

import numpy as np

from whyserve.core.results import NOTICE
from whyserve.core.types import Floats, Values, as_floats
from whyserve.model.bundle.reading import Bundle
from whyserve.render.figures.outlines import outlined
from whyserve.render.figures.pages import address, page
from whyserve.render.figures.patches import patch_at, peak_of
from whyserve.render.figures.pictures import concept_title, fitted, picture

_CLASSES_SHOWN = 4
_SMALLEST_SIDE = 128


class ConceptExample(NamedTuple):
    """An image that shows a concept."""

    image: Values  # [C, H, W]: levels, or floats in [0, 1]
    values: Floats  # [H, W]: where
    label: str
    effect: Floats  # [classes]: the logits, less those without the concept

    def pictures(self) -> tuple[str, str]:
        """The addresses of its patch, and of the whole image with the outline."""
        patch, whole = (picture(as_floats(each)) for each in (patch_at(self.image, peak_of(self.values)), self.image))
        whole = whole.resize(fitted(whole.size, *[max(*whole.size, _SMALLEST_SIDE)] * 2))
        return address(patch), address(outlined(whole, [self.values], numbered=False))


def render(bundle: Bundle, examples: list[list[ConceptExample]]) -> str:
    def effects(some: list[ConceptExample]) -> list[tuple[str, float]]:
        means = np.mean([each.effect for each in some], 0)
        strongest = np.argsort(-np.abs(means))[:_CLASSES_SHOWN]
        return sorted(((bundle.manifest.labels[at], float(means[at])) for at in strongest), key=lambda pair: -pair[1])

    values = {"model": bundle.id, "dictionary": bundle.manifest.concepts, "examples": examples, "notice": NOTICE}
    return page("whyserve.render.figures", "atlas.html", **values, title=concept_title, effects=effects)
