"""Choosing a bundle's main map, and the sources of its fusion, on validation images."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from whyserve.core.options import ExplainOptions
from whyserve.core.plan import Plan
from whyserve.core.settings import Device
from whyserve.core.types import Floats, Progress, as_floats, silent, split_setting
from whyserve.datasets.dataset import Dataset
from whyserve.explain.cost import passes
from whyserve.explain.engine import explain
from whyserve.explain.faithfulness import Scorer, score_passes
from whyserve.explain.fusion import FUSIONS
from whyserve.explain.fusion.spec import FusionContext, gather
from whyserve.explain.planning import offers, resolve
from whyserve.explain.presets import FUSION, is_small, maps_of
from whyserve.images.image import Image
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Frame
from whyserve.model.bundle.card import with_maps_section
from whyserve.model.bundle.manifest import CARD, Manifest, MapChoice, MapQuality
from whyserve.model.bundle.reading import Bundle
from whyserve.model.loading import load_network
from whyserve.model.network import Network, Outputs
from whyserve.model.randomisation import shuffle_weights
from whyserve.workflows.evaluation.overlap import hits

Candidate = tuple[str, ...]  # one method's map, or the fusion of several

_CANDIDATES: tuple[Candidate, ...] = (
    ("grad_cam",),
    ("grad_cam:2",),
    ("layer_cam",),
    ("layer_cam:2",),
    ("layer_cam", "gradient_x_input"),
    ("layer_cam", "layer_cam:2", "layer_cam:3"),
    ("layer_cam", "layer_cam:2", "gradient_x_input"),
    ("grad_cam", "grad_cam:2", "gradient_x_input"),
    ("gradient_x_input", "saliency"),
    ("attention", "gradient_x_input"),
)
# These take passes of their own, for which only a small model's default answer has room.
_DEARER: tuple[Candidate, ...] = (
    ("layer_cam", "gradient_x_input", "deeplift"),
    ("grad_cam", "guided_backprop", "deeplift", "saliency"),
)

FEWEST_IMAGES, _MOST_IMAGES = 8, 96
# Between those, so many images are taken that the work stays within this many multiply-adds, or else passes.
_MULTIPLY_ADDS, _PASSES = 3e12, 1000
_HIT_WEIGHT, _PASS_WEIGHT = 0.5, 0.002  # in a candidate's merit, where its faithfulness has a weight of 1
MOST_SIMILARITY = 0.5  # to the map of a copy with shuffled weights
_RANDOMISED_IMAGES = 6
_CONFIDENCE = 0.95


class Trial(NamedTuple):
    """How one candidate did."""

    faithfulness: Floats  # [images]
    hits: Floats  # [images]: 1 or 0, and NaN where an image has no mask
    passes: int
    similarity: float

    @property
    def merit(self) -> Floats:
        return self.faithfulness + _HIT_WEIGHT * np.nan_to_num(self.hits) - _PASS_WEIGHT * self.passes


def best(trials: dict[Candidate, Trial], default: Candidate) -> Candidate:
    """The candidate of the highest merit, among those that depend on the weights.

    The default stays unless that one leads it by a paired t-test: with few images, the best is often the luckiest.
    """
    able = {name: trial for name, trial in trials.items() if trial.similarity <= MOST_SIMILARITY}
    if not able:
        return min(trials, key=lambda name: trials[name].similarity)
    leader = max(able, key=lambda name: able[name].merit.mean())
    if default not in able:
        return leader
    lead = able[leader].merit - able[default].merit
    margin = scipy.stats.t.ppf(_CONFIDENCE, len(lead) - 1) * scipy.stats.sem(lead)
    return leader if lead.mean() > margin else default


def choose_maps(bundle: Bundle, data: Dataset, device: Device = "auto", progress: Progress = silent) -> MapChoice:
    """`data` has at least `FEWEST_IMAGES`, which the model was not trained on."""
    manifest = bundle.manifest
    usual = maps_of(manifest.model_copy(update={"maps": None}))
    default = (usual.main,) if usual.main in usual.sources else usual.sources
    candidates, steps = _candidates(manifest, usual.sources), 8 if is_small(manifest) else 4
    plan, network = _plan(manifest, [name for each in candidates for name in each]), load_network(bundle, device)
    each_image = passes(plan, manifest.input.size).total() + score_passes(len(candidates), steps)
    affordable = max(_PASSES, _MULTIPLY_ADDS / (manifest.multiply_adds or np.inf)) // each_image
    rows = data.balanced_rows(int(np.clip(affordable, FEWEST_IMAGES, _MOST_IMAGES)), 0).tolist()
    maps_by = partial(_maps, manifest, plan, candidates)
    measured, by_chance, first = [], [], []
    for done, row in enumerate(rows):
        progress("Choosing the main map", done, len(rows))
        scorer, maps = maps_by(network, as_floats(data.images[row]), steps)
        mask = data.masks[row] if data.masks is not None and data.masks[row].any() else None
        measured.append([(scorer.scores(each).mean, np.nan if mask is None else hits(each, mask)) for each in maps])
        by_chance.append(scorer.random_scores(np.random.default_rng(row)).mean)
        first += [maps] * (done < _RANDOMISED_IMAGES)
    similarities = _similarities(
        network, first, lambda other, at: maps_by(other, as_floats(data.images[rows[at]]), steps)[1]
    )
    progress("Choosing the main map", len(rows), len(rows))
    trials = {
        name: Trial(faithfulness, found, passes(_plan(manifest, name), manifest.input.size).total(), similarity)
        for name, (faithfulness, found), similarity in zip(
            candidates, np.transpose(measured, (1, 2, 0)), similarities, strict=True
        )
    }
    trial = trials[chosen := best(trials, default)]
    quality = MapQuality(
        images=len(rows),
        score_steps=steps,
        faithfulness=round(trial.faithfulness.mean(), 3),
        random_faithfulness=round(np.mean(by_chance), 3),
        hits=None if np.isnan(trial.hits).all() else round(np.nanmean(trial.hits), 3),
        randomised_similarity=round(trial.similarity, 3) if network.encoder else None,
    )
    if len(chosen) > 1:
        return MapChoice(sources=chosen, main=FUSION, quality=quality)
    fused = max(
        (name for name in trials if len(name) > 1 and chosen[0] in name), key=lambda name: trials[name].merit.mean()
    )
    return MapChoice(sources=tuple(dict.fromkeys([*chosen, *fused])), main=chosen[0], quality=quality)


def with_choice(manifest: Manifest, files: dict[str, bytes], choice: MapChoice) -> tuple[Manifest, dict[str, bytes]]:
    """A bundle's contents, with the choice in its manifest and its card."""
    return manifest.model_copy(update={"maps": choice}), files | {CARD: with_maps_section(files[CARD], choice)}


def _candidates(manifest: Manifest, default: Candidate) -> list[Candidate]:
    """Those that the model offers. Each single method is also in some fusion, which an answer then holds beside it."""
    offered = offers(manifest).methods
    listed = (default, default[:1], *_CANDIDATES, *_DEARER * is_small(manifest))
    return [each for each in dict.fromkeys(listed) if all(split_setting(name)[0] in offered for name in each)]


def _plan(manifest: Manifest, methods: Sequence[str]) -> Plan:
    options = ExplainOptions(
        methods=list(dict.fromkeys(methods)), paths=["image_to_prediction"], include=[], concepts=0
    )
    return resolve(options, manifest)


def _maps(
    manifest: Manifest, plan: Plan, candidates: list[Candidate], network: Network, image: Floats, steps: int
) -> tuple[Scorer, list[Floats]]:
    """Each candidate's map of the class that a request would explain, and what scores them."""
    sample = manifest.input(Frame([Image(image)]), ReadOptions(prepared_range=manifest.input.range))
    result = explain(network, sample, plan)
    followed = Outputs([manifest.labels.index(result.target)], [], True)
    scorer = Scorer(
        lambda images: network.forward(images, followed)[:, 0],
        image,
        network.chunk,
        is_quantity=bool(result.prediction.values),
        steps=steps,
    )
    found = {each.method: np.nan_to_num(each.values) for each in result.attributions}

    def fused(names: Candidate) -> Floats:
        sources = gather({name: found[name] for name in names})
        return FUSIONS[FUSION].fuse(sources, FusionContext(scorer.merit)).values.astype(np.float32)

    return scorer, [fused(names) if len(names) > 1 else found[names[0]] for names in candidates]


def _similarities(
    network: Network, maps: list[list[Floats]], maps_by: Callable[[Network, int], list[Floats]]
) -> list[float]:
    """For each candidate, how its maps of the first images correlate with those of the network once it is shuffled.

    A black box has no weights to shuffle, and needs no test: its maps are made of nothing but its answers.
    """
    if network.encoder is None:
        return [0.0] * len(maps[0])
    shuffled = shuffle_weights(network)
    pairs = (zip(own, maps_by(shuffled, at), strict=True) for at, own in enumerate(maps))
    return np.mean([[_correlation(*pair) for pair in each] for each in pairs], 0).tolist()


def _correlation(one: Floats, other: Floats) -> float:
    return float(np.corrcoef(one.ravel(), other.ravel())[0, 1]) if np.ptp(one) and np.ptp(other) else 0.0
