"""What a right answer looks like. A server that mixed up its callers would still say 200."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import whyserve
from whyserve.core.errors import NotAnImageError
from whyserve.core.results import Prediction


@dataclass(frozen=True)
class Case:
    """An image, and what the model says of it in this process."""

    image: bytes
    model: str
    expected: Prediction


def read_cases(model: str, folder: Path) -> list[Case]:
    loaded = whyserve.load(model)
    cases = []
    for image in [path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()][:200]:
        with suppress(NotAnImageError):  # A folder of images may also hold their labels, or a notebook.
            cases.append(Case(image, loaded.name, loaded.predict(image).prediction))
    if not cases:
        raise SystemExit(f"There are no images in {folder}.")
    return cases


def fault_in(route: str, case: Case, body: bytes) -> str | None:
    """What is wrong with an answer to default options, if anything."""
    try:
        result = (whyserve.ExplainResult if route == "/explain" else whyserve.PredictResult).model_validate_json(body)
    except ValueError:
        return "the answer is not a result"
    logits, expected = np.array(result.prediction.logits), np.array(case.expected.logits)
    if logits.shape != expected.shape or not np.allclose(logits, expected, atol=1e-3 * np.abs(expected).max()):
        return "the logits are not this image's"
    if not isinstance(result, whyserve.ExplainResult):
        return None
    if len({found.path for found in result.attributions}) != (3 if case.expected.latent else 1):
        return "a path is missing"
    if not all(np.isfinite(found.values).all() for found in result.attributions):
        return "a map is not finite"
    fused = [found.values for found in result.attributions if found.method == "rbm"]
    return None if fused and (fused[0].min(), fused[0].max()) == (0, 1) else "there is no fused map from 0 to 1"
