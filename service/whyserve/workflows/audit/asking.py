"""Putting a question to the audited model. Every one goes through `explain`, so a server can answer it."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from whyserve.core.errors import ConfigurationError
from whyserve.core.results import ExplainResult, pixel_maps
from whyserve.core.storage.jobs import Arrays
from whyserve.core.types import Floats, Values, as_floats
from whyserve.explain.description import ModelDescription
from whyserve.images.display import eight_bit
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers.arrays import as_npy


class Explains(Protocol):
    def explain(self, image: bytes, **options: Any) -> ExplainResult: ...


class Audited(NamedTuple):
    model: Explains
    description: ModelDescription
    preprocessing: Preprocessing

    def as_pictures(self, inputs: Values) -> Values:
        """The audit works on pictures: rows before columns, and on the scale on which the model's range is [0, 1]."""
        return self.preprocessing.by_rows(self.preprocessing.to_unit(inputs))

    def ask(self, image: Floats, **options: Any) -> ExplainResult:
        """The image is such a picture, and so are the result's maps. Its traversals are ready to draw."""
        described, steps = self.description, self.preprocessing
        values = as_floats(eight_bit(image.clip(0, 1))) if steps.gives_levels else steps.by_rows(steps.from_unit(image))
        nothing = {"fusion": "none", "include": "none", "concepts": 0, "preprocess": "none"}
        result = self.model.explain(as_npy(as_floats(values)), **{**nothing, **options})
        if result.model.version != described.version:
            raise ConfigurationError(
                f"A replica answered with version {result.model.version} of the model, not "
                f"{described.version}. Run the audit again once they all hold the same one."
            )
        for found in pixel_maps(result):
            found.values = steps.by_rows(found.values)
        for item in result.concepts.items if result.concepts else ():
            item.values = steps.by_rows(item.values)
        for traversal in result.traversals or ():
            traversal.images = self.as_pictures(steps.shown(traversal.images))
        return result


def stacked(results: list[Arrays]) -> Arrays:
    return {key: np.stack([each[key] for each in results]) for key in results[0]}
