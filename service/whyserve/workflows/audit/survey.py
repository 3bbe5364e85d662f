"""The questions that an audit puts to a model as a whole, and to its latents."""

from dataclasses import dataclass

import numpy as np

from whyserve.core.storage.jobs import Arrays, ResumableJobs
from whyserve.core.types import Floats, Indices
from whyserve.datasets.dataset import Dataset
from whyserve.render.figures.patches import middle_slice
from whyserve.workflows.audit.asking import Audited, stacked
from whyserve.workflows.audit.statistics import net_magnitude

DETAILED_IMAGES = 200  # Klein et al., Appendix E
# Per image. The maps are averaged over many images, each with its own seed, so few are needed.
SAMPLES = 25
TRAVERSED_IMAGES = 3
_METHODS = ("attention", "expected_gradients", "occlusion")  # The first that the model has makes its maps.


@dataclass(frozen=True)
class Observations:
    """N images, of which the first D are looked at in detail; K classes; L latents, perhaps none."""

    logits: Floats  # [N, K]
    latents: Floats  # [N, L]
    neutralised: Floats  # [N, L, K]: the logits with each latent at the references' mean
    contributions: Floats  # [N, K, L]: integrated gradients, which add up to the logits
    unfamiliar: Indices  # [N]: 1 where the model warned out_of_distribution
    detailed: int  # D
    global_attribution: Floats  # [K, L]
    latent_maps: Floats  # [L, *space]
    class_maps: dict[int, Floats]  # stratum to [*space]
    traversals: Floats  # [images, L, steps, C, H, W]


class Survey:
    """`data` holds pictures, in the model's classes and in class-balanced order."""

    def __init__(self, audited: Audited, data: Dataset, seed: int) -> None:
        self._audited = audited
        self._description = audited.description
        self._data = data
        self._seed = seed

    def observe(self, jobs: ResumableJobs) -> Observations:
        detailed = list(range(min(DETAILED_IMAGES, len(self._data))))
        basics = stacked(list(jobs.run("Classifying", self.classify, list(range(len(self._data))))))
        totals: Arrays = {}
        class_maps: dict[int, Floats] = {}
        labels = self._data.strata[detailed]
        for label, found in zip(labels.tolist(), jobs.run("Attributing", self.attribute, detailed), strict=True):
            class_maps[label] = class_maps.get(label, 0) + found.pop("class_map") / np.sum(labels == label)
            totals = {key: totals.get(key, 0) + values / len(detailed) for key, values in found.items()}
        shown = detailed[:TRAVERSED_IMAGES] if "traversals" in self._description.offers.include else []
        return Observations(
            **basics,
            **totals,
            detailed=len(detailed),
            class_maps=class_maps,
            traversals=np.array([found["images"] for found in jobs.run("Traversing", self.traverse, shown)]),
        )

    def classify(self, row: int) -> Arrays:
        return read_latents(self._audited, self._data.images[row])

    def attribute(self, row: int) -> Arrays:
        method = next(name for name in _METHODS if name in self._description.offers.methods)
        stratum, classes, seed = self._data.strata[row], self._data.classes, self._seed * DETAILED_IMAGES + row
        target = {"target": classes[stratum]} if stratum < len(classes) else {}  # With no finding, the likeliest.
        result = self._audited.ask(self._data.images[row], methods=method, samples=SAMPLES, seed=seed, **target)
        by_pixel, *others = (each.values for each in result.attributions)
        return {
            "class_map": net_magnitude(by_pixel),
            "global_attribution": np.abs(others[0]) if others else np.zeros((len(self._data.classes), 0)),
            "latent_maps": np.array([net_magnitude(values) for values in others[1:]]),
        }

    def traverse(self, row: int) -> Arrays:
        result = self._audited.ask(self._data.images[row], methods="none", include="traversals")
        return {"images": np.array([list(map(middle_slice, each.images)) for each in result.traversals or ()])}


def read_latents(audited: Audited, picture: Floats) -> Arrays:
    """One picture's part of the first fields of `Observations`."""
    if audited.description.latents:
        result = audited.ask(picture, paths="latent_to_prediction", methods="occlusion,integrated_gradients")
        falls, contributions = (each.values for each in result.attributions)
    else:
        result = audited.ask(picture, methods="none")
        falls = contributions = np.zeros((len(audited.description.labels), 0))
    logits = np.array(result.prediction.logits)
    return {
        "logits": logits,
        "latents": np.array(result.prediction.latent),
        "neutralised": logits - falls.T,
        "contributions": contributions,
        "unfamiliar": np.array(int(any(each.code == "out_of_distribution" for each in result.warnings))),
    }
