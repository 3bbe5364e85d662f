"""The questions that an audit puts to a model's concepts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whyserve.core.results import ConceptContribution
from whyserve.core.storage.jobs import Arrays, ResumableJobs
from whyserve.core.types import Floats, Indices, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.render.figures.atlas import ConceptExample
from whyserve.render.figures.patches import peak_of, strength, through_peak
from whyserve.workflows.audit.asking import Audited, stacked
from whyserve.workflows.audit.background import background_mask, swap_background
from whyserve.workflows.audit.stamps import THRESHOLD, Stamp, erase, find_stamp

SEARCHED = 24  # images of a concept, or of a class, in which a stamp is looked for
_MOST_CLASSES = 16
SHOWN = 8


class Erased(NamedTuple):
    """A stamp's M images, once it is painted out of them."""

    stamp: Stamp
    rows: Indices  # [M]
    logits: Floats  # [M, K]
    effects: Floats  # [M, J, K]


@dataclass(frozen=True)
class ConceptObservations:
    """N images, of which the first D have donors; K classes; J concepts."""

    activations: Floats  # [N, J]
    effects: Floats  # [N, J, K]: the logits, less those without the concept
    on_background: Floats  # [N, J]: the share of the concept's place that lies there
    swapped_effects: Floats  # [D, J, K]: with the donor's background
    strongest: list[Indices]  # per concept, the rows where it moves the logits most, one for each patient
    examples: list[list[ConceptExample]]
    erased: list[Erased]


class ConceptSurvey:
    def __init__(self, audited: Audited, count: int, data: Dataset, donors: Indices) -> None:
        self._audited, self._count, self._data, self._donors = audited, count, data, donors

    def observe(self, jobs: ResumableJobs) -> ConceptObservations:
        data, concepts = self._data, list(range(self._count))
        seen = stacked(list(jobs.run("Reading concepts", self.concepts, list(range(len(data))))))
        swapped = stacked(list(jobs.run("Swapping backgrounds", self.background, list(range(len(self._donors))))))
        sizes = np.linalg.norm(seen["effects"], axis=2).T
        strongest = [data.one_per_group(np.argsort(-each)[: np.count_nonzero(each)])[:SEARCHED] for each in sizes]
        stamps = [(rows, each) for rows, each in self.patterns(strongest, seen["peaks"]) if each.score >= THRESHOLD]

        def examples(concept: int) -> Arrays:
            places = [self._read(self._image(row))[1][concept].values for row in strongest[concept][:SHOWN]]
            return {"places": np.array(places)}

        def erasing(at: int) -> Arrays:
            pairs = zip(stamps[at][0], stamps[at][1].masks, strict=True)
            return stacked([self._effects(erase(self._image(row), mask)) for row, mask in pairs])

        shown = zip(concepts, strongest, jobs.run("Finding examples", examples, concepts), strict=True)
        drawn = self._audited.preprocessing.shown
        erased = zip(stamps, jobs.run("Erasing stamps", erasing, list(range(len(stamps)))), strict=True)
        return ConceptObservations(
            activations=seen["activations"],
            effects=seen["effects"],
            on_background=seen["on_background"],
            swapped_effects=swapped["effects"],
            strongest=strongest,
            examples=[
                [
                    ConceptExample(
                        *through_peak(drawn(data.images[row]), place), data.label_text(row), seen["effects"][row, at]
                    )
                    for row, place in zip(rows, found["places"], strict=False)
                ]
                for at, rows, found in shown
            ],
            erased=[Erased(stamp, rows, found["logits"], found["effects"]) for (rows, stamp), found in erased],
        )

    def patterns(self, strongest: list[Indices], peaks: Indices) -> Iterator[tuple[Indices, Stamp]]:
        """Around each concept's peaks; and anywhere in each class, for a stamp that only adds to a lesion's concept."""
        data = self._data
        searches: list[tuple[Indices, Indices | None]] = [(rows, peaks[rows, at]) for at, rows in enumerate(strongest)]
        for stratum in np.argsort(-np.bincount(data.strata), kind="stable")[:_MOST_CLASSES]:
            searches.append((data.one_per_group(np.flatnonzero(data.strata == stratum))[:SEARCHED], None))
        for rows, places in searches:
            if stamp := find_stamp(data.images[rows], places):
                yield rows[stamp.images], stamp

    def concepts(self, row: int) -> Arrays:
        logits, items = self._read(image := self._image(row))
        places, background = np.array([strength(each.values).clip(0) for each in items]), background_mask(image)
        return {
            "effects": _effects(logits, items),
            "activations": np.array([each.activation for each in items]),
            "peaks": np.array([peak_of(each.values) for each in items]),
            "on_background": places[:, background].sum(1) / places.reshape(len(items), -1).sum(1).clip(min=1),
        }

    def background(self, row: int) -> Arrays:
        return self._effects(swap_background(self._image(row), self._image(self._donors[row])))

    def _effects(self, image: Floats) -> Arrays:
        logits, items = self._read(image)
        return {"logits": logits, "effects": _effects(logits, items)}

    def _read(self, image: Floats) -> tuple[Floats, list[ConceptContribution]]:
        """The logits, and every concept by its index. They lie on their cells, for which the thresholds were set."""
        result = self._audited.ask(image, preset="quick", methods="none", concepts=self._count)
        items = sorted(result.concepts.items if result.concepts else (), key=lambda each: each.index)
        return np.array(result.prediction.logits), items

    def _image(self, row: int) -> Floats:
        return as_floats(self._data.images[row])


def _effects(logits: Floats, items: list[ConceptContribution]) -> Floats:
    return (logits - np.array([each.logits_without for each in items])).astype(np.float32)
