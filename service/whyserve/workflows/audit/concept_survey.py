"""The questions that an audit puts to a model's concepts."""

from dataclasses import dataclass

import numpy as np

from whyserve.core.results import ConceptContribution
from whyserve.core.storage.jobs import Arrays, ResumableJobs
from whyserve.core.types import Floats, Indices
from whyserve.datasets.dataset import Dataset
from whyserve.render.figures.atlas import ConceptExample
from whyserve.render.figures.patches import through_peak
from whyserve.workflows.audit.asking import Audited, stacked

SHOWN = 8


@dataclass(frozen=True)
class ConceptObservations:
    """N images, K classes and J concepts."""

    activations: Floats  # [N, J]
    effects: Floats  # [N, J, K]: the logits, less those without the concept
    strongest: list[Indices]  # per concept, the rows where it moves the logits most, one for each patient
    examples: list[list[ConceptExample]]


def survey_concepts(audited: Audited, data: Dataset, jobs: ResumableJobs) -> ConceptObservations:
    def concepts(row: int) -> Arrays:
        return read_concepts(audited, data.images[row])

    seen = stacked(list(jobs.run("Reading concepts", concepts, list(range(len(data))))))
    sizes = np.linalg.norm(seen["effects"], axis=2).T
    strongest = [data.one_per_group(np.argsort(-each)[: np.count_nonzero(each)])[:SHOWN] for each in sizes]

    def examples(concept: int) -> Arrays:
        return {"places": np.array([_ask(audited, data.images[row])[1][concept].values for row in strongest[concept]])}

    def example(concept: int, row: int, place: Floats) -> ConceptExample:
        image = audited.preprocessing.shown(data.images[row])
        return ConceptExample(*through_peak(image, place), data.label_text(row), seen["effects"][row, concept])

    shown = [
        [example(at, row, place) for row, place in zip(strongest[at], found["places"], strict=True)]
        for at, found in enumerate(jobs.run("Finding examples", examples, list(range(len(sizes)))))
    ]
    return ConceptObservations(seen["activations"], seen["effects"], strongest, shown)


def read_concepts(audited: Audited, picture: Floats) -> Arrays:
    logits, items = _ask(audited, picture)
    return {
        "effects": (logits - np.array([each.logits_without for each in items])).astype(np.float32),
        "activations": np.array([each.activation for each in items]),
    }


def _ask(audited: Audited, picture: Floats) -> tuple[Floats, list[ConceptContribution]]:
    """The logits, and every concept by its index. They lie on their cells, which takes no backward pass."""
    assert audited.description.concepts
    result = audited.ask(picture, preset="quick", methods="none", concepts=len(audited.description.concepts.items))
    items = sorted(result.concepts.items if result.concepts else (), key=lambda each: each.index)
    return np.array(result.prediction.logits), items
