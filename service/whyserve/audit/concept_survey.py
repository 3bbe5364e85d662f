"""The questions that an audit puts to a model's concepts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whyserve.audit.asking import Audited, stacked
from whyserve.audit.background import background_mask, swap_background
from whyserve.audit.stamps import Stamp, erase, find_stamp
from whyserve.concepts.places import peak_of, strength
from whyserve.data.dataset import Dataset
from whyserve.figures.atlas import Example
from whyserve.schema.arrays import Floats, Indices, unit_range
from whyserve.schema.results import ConceptContribution
from whyserve.storage.jobs import Arrays, Jobs

STRONGEST = 12  # the images of a concept that are searched for a stamp
SHOWN = 8


class Erased(NamedTuple):
    """A stamp's M images, once it is painted out of them."""

    stamp: Stamp
    rows: Indices  # [M]
    logits: Floats  # [M, K]
    effects: Floats  # [M, K]: the concept's


@dataclass(frozen=True)
class ConceptObservations:
    """N images, of which the first D have donors; K classes; J concepts."""

    activations: Floats  # [N, J]
    effects: Floats  # [N, J, K]: the logits, less those without the concept
    on_background: Floats  # [N, J]: the share of the concept's place that lies there
    swapped_effects: Floats  # [D, J, K]: with the donor's background
    strongest: list[Indices]  # per concept, the rows where it moves the logits most, one for each patient
    examples: list[list[Example]]
    erased: list[Erased | None]


class ConceptSurvey:
    def __init__(self, audited: Audited, count: int, data: Dataset, donors: Indices) -> None:
        self._audited, self._count, self._data, self._donors = audited, count, data, donors

    def observe(self, jobs: Jobs) -> ConceptObservations:
        data, concepts = self._data, list(range(self._count))
        seen = stacked(list(jobs.run("Reading concepts", self.concepts, list(range(len(data))))))
        swapped = stacked(list(jobs.run("Swapping backgrounds", self.background, list(range(len(self._donors))))))
        sizes = np.linalg.norm(seen["effects"], axis=2).T
        strongest = [data.one_per_group(np.argsort(-each)[: np.count_nonzero(each)])[:STRONGEST] for each in sizes]
        stamps = [find_stamp(data.images[rows], seen["peaks"][rows, at]) for at, rows in enumerate(strongest)]

        def examples(concept: int) -> Arrays:
            places = [self._read(self._image(row))[1][concept].values for row in strongest[concept][:SHOWN]]
            return {"places": np.array(places)}

        def erasing(concept: int) -> Arrays:
            if (stamp := stamps[concept]) is None:
                return {}
            pairs = zip(strongest[concept][stamp.images], stamp.masks, strict=True)
            return stacked([self._effects(erase(self._image(row), mask)) for row, mask in pairs])

        shown = zip(concepts, strongest, jobs.run("Finding examples", examples, concepts), strict=True)
        erased = zip(concepts, stamps, jobs.run("Erasing stamps", erasing, concepts), strict=True)
        return ConceptObservations(
            activations=seen["activations"],
            effects=seen["effects"],
            on_background=seen["on_background"],
            swapped_effects=swapped["effects"],
            strongest=strongest,
            examples=[
                [
                    Example(data.images[row], place, data.label_text(row), seen["effects"][row, at])
                    for row, place in zip(rows, found["places"], strict=False)
                ]
                for at, rows, found in shown
            ],
            erased=[
                stamp and Erased(stamp, strongest[at][stamp.images], found["logits"], found["effects"][:, at])
                for at, stamp, found in erased
            ],
        )

    def concepts(self, row: int) -> Arrays:
        logits, items = self._read(image := self._image(row))
        places, background = np.array([strength(each.values).clip(0) for each in items]), background_mask(image)
        return {
            "effects": _effects(logits, items),
            "activations": np.array([each.activation for each in items]),
            "peaks": np.array([peak_of(each.values) for each in items]),
            "on_background": places[:, background].sum(1) / places.sum((1, 2)).clip(min=1),
        }

    def background(self, row: int) -> Arrays:
        return self._effects(swap_background(self._image(row), self._image(self._donors[row])))

    def _effects(self, image: Floats) -> Arrays:
        logits, items = self._read(image)
        return {"logits": logits, "effects": _effects(logits, items)}

    def _read(self, image: Floats) -> tuple[Floats, list[ConceptContribution]]:
        """The logits, and every concept by its index."""
        result = self._audited.ask(image, methods="none", concepts=self._count)
        items = sorted(result.concepts.items if result.concepts else (), key=lambda each: each.index)
        return np.array(result.prediction.logits), items

    def _image(self, row: int) -> Floats:
        return unit_range(self._data.images[row])


def _effects(logits: Floats, items: list[ConceptContribution]) -> Floats:
    return (logits - np.array([each.logits_without for each in items])).astype(np.float32)
