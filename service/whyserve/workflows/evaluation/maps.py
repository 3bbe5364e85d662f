"""Every map of one image, and how each does against the model and against the mask."""

from typing import Any

import numpy as np

from whyserve.api.model import Model
from whyserve.core.plan import Plan
from whyserve.core.results import main_map
from whyserve.core.storage.jobs import Arrays
from whyserve.core.types import Floats, Values, as_floats
from whyserve.explain.faithfulness import Scorer, blurred
from whyserve.explain.fusion import FUSIONS
from whyserve.explain.fusion.spec import FusionContext, gather
from whyserve.explain.presets import FUSION
from whyserve.model.classifier import Classifier, batch_size
from whyserve.workflows.evaluation import overlap
from whyserve.workflows.evaluation.table import NOISY

RANDOM, CENTRE, MAIN, TOP_CONCEPT = "random", "centre", "main", "top concept"


class ImageMaps:
    """The plan's sources and fusions, and the default answer's main map, for the predicted class."""

    def __init__(
        self, model: Model, classifier: Classifier, stored: Values, plan: Plan, noise: int, rng: np.random.Generator
    ) -> None:
        seed = int(rng.integers(2**32))
        self._image = as_floats(stored)
        asked: dict[str, Any] = {"preprocess": "none", "paths": "image_to_prediction", "seed": seed}
        result = model.explain(
            self._image, **asked, methods="none", fuse=plan.sources, fusion="mean", include="sources"
        )
        self._classifier, self._target, self._concepts = classifier, result.prediction.index, result.concepts
        self._is_quantity = bool(result.prediction.values)
        self._scorer = self._scorer_from(None)
        singles = {found.method: found.values for found in result.attributions if found.weights is None}
        self._maps = {RANDOM: rng.random(stored.shape[1:]), **singles}
        noisy = {f"noise {at}": values for at, values in enumerate(rng.standard_normal((noise, *stored.shape[1:])))}
        context = FusionContext(self._scorer.merit, seed=seed)
        for suffix, added in {"": {}, **({NOISY: noisy} if noise else {})}.items():
            for name in plan.fusion:
                sources = gather({source: singles[source] for source in plan.sources_of(name)} | added)
                # In float32, as /explain returns and scores them.
                self._maps[name + suffix] = FUSIONS[name].fuse(sources, context).values.astype(np.float32)
        # Of the default answer's methods, only the first source can be its main map.
        standard = model.description.standard.fuse[:1]
        self._maps[MAIN] = main_map(
            model.explain(self._image, **asked, methods=standard, fusion=FUSION, include="none", concepts=0)
        ).values

    def faithfulness(self, blur: bool) -> Arrays:
        on_blur = self._scorer_from(blurred(self._image))
        return {
            name: np.array(
                [
                    *self._scorer.scores(values).model_dump().values(),
                    *(on_blur.insertion_and_deletion(values) if blur else ()),
                ]
            )
            for name, values in self._maps.items()
        }

    def localisation(self, mask: np.ndarray) -> Arrays:
        """For each map, whether its peak hits the mask, and its share inside the mask."""
        maps = {CENTRE: overlap.centre_map(mask.shape), **self._maps}
        if self._concepts:  # The one that speaks most for the class.
            maps[TOP_CONCEPT] = max(self._concepts.items, key=lambda each: each.contribution).values
        return {
            name: np.array([overlap.hits(values, mask), overlap.share_inside(values, mask)])
            for name, values in maps.items()
        }

    def _scorer_from(self, baseline: Floats | None) -> Scorer:
        chunk = batch_size(self._image.shape)
        return Scorer(self._score, self._image, chunk, baseline, is_quantity=self._is_quantity)

    def _score(self, images: Floats) -> Floats:
        return self._classifier.task.scores(self._classifier.logits(images))[:, self._target]
