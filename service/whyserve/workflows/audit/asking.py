"""Putting a question to the audited model. Every one goes through `explain`, so a server can answer it."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from whyserve.core.errors import ConfigurationError
from whyserve.core.results import ExplainResult
from whyserve.core.storage.jobs import Arrays
from whyserve.core.types import Floats, as_floats
from whyserve.explain.description import ModelDescription
from whyserve.images.levels import eight_bit
from whyserve.render.figures.pictures import picture, png


class Explains(Protocol):
    def explain(self, image: bytes, **options: Any) -> ExplainResult: ...


class Audited(NamedTuple):
    model: Explains
    description: ModelDescription

    def ask(self, image: Floats, **options: Any) -> ExplainResult:
        """The image is already the model's input, so it arrives unchanged."""
        described = self.description
        whole = as_floats(described.input.uncropped(eight_bit(image.clip(0, 1))))
        nothing = {"fusion": "none", "include": "none", "concepts": 0}
        result = self.model.explain(png(picture(whole)), **{**nothing, **options})
        if result.model.version != described.version:
            raise ConfigurationError(
                f"A replica answered with version {result.model.version} of the model, not "
                f"{described.version}. Run the audit again once they all hold the same one."
            )
        return result


def stacked(results: list[Arrays]) -> Arrays:
    return {key: np.stack([each[key] for each in results]) for key in results[0]}
