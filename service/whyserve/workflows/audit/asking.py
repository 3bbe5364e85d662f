"""Putting a question to the audited model. Every one goes through `explain`, so a server can answer it."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from whyserve.core.errors import ConfigurationError
from whyserve.core.results import ExplainResult, pixel_maps
from whyserve.core.storage.jobs import Arrays
from whyserve.core.types import Floats
from whyserve.explain.description import ModelDescription
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers.arrays import as_npy
from whyserve.workflows.shortcuts.search import as_input, as_picture


class Explains(Protocol):
    def explain(self, image: bytes, **options: Any) -> ExplainResult: ...


class Audited(NamedTuple):
    model: Explains
    description: ModelDescription
    preprocessing: Preprocessing

    def ask(self, image: Floats, **options: Any) -> ExplainResult:
        """The image is as `as_picture` gives it, and so are the result's maps. Its traversals are ready to draw."""
        described, steps = self.description, self.preprocessing
        nothing = {"fusion": "none", "include": "none", "concepts": 0, "preprocess": "none"}
        result = self.model.explain(as_npy(as_input(steps, image)), **{**nothing, **options})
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
            traversal.images = as_picture(steps, steps.shown(traversal.images))
        return result


def stacked(results: list[Arrays]) -> Arrays:
    return {key: np.stack([each[key] for each in results]) for key in results[0]}
