"""A model's convention: the scaling of its pixels and the order of its labels, as labelled images show them."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whyserve.core.errors import ConfigurationError
from whyserve.core.types import Floats, Indices, Progress, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.images.preprocessing.spatial import LoadImage
from whyserve.model.classifier import in_batches
from whyserve.workflows.importing.agreement import Agreement, agreement_for, labelled_as
from whyserve.workflows.importing.scaling import Scaling, unknown_scaling, usual_scalings
from whyserve.workflows.importing.settings import Imported

# Every scaling is tried on a few images. Only those that come near the best go on to the rest.
_FIRST_IMAGES, _MOST_IMAGES, _FAR_BEHIND = 48, 300, 0.25
_CLEARLY_HIGHER = 0.05  # in balanced accuracy or AUC
_CLEARLY_BETTER_FIT = 0.03  # in nats for each image
_LABELS_NAMED = 30
_OVERRIDE = "To import it as it is, pass --unchecked."


class InputConvention(NamedTuple):
    scaling: Scaling
    labels: tuple[str, ...] | None
    note: str | None = None  # what the data showed


@dataclass(frozen=True, eq=False)
class _Trial:
    scaling: Scaling
    labels: tuple[str, ...]  # in the order of the network's outputs
    logits: Floats  # in the order of the data's labels
    score: float


def checked_convention(
    imported: Imported, logits: Callable[[Floats], Floats], data: Dataset | None, unchecked: bool, progress: Progress
) -> InputConvention:
    """The convention that was stated, with what it leaves open filled in from the data. A wrong one is refused."""
    channels, stated = imported.preprocessing.channels, InputConvention(imported.scaling, imported.labels)
    orders = _possible_orders(imported, data)
    if imported.knows_scaling and imported.labels and unchecked:
        return stated
    if data is None or (labelled := labelled_as(data, orders[0])) is None:
        if imported.knows_scaling:
            return stated
        cause = "no labelled --data was given to show it" if data is None else "--data lacks two of the model's classes"
        raise unknown_scaling(channels, cause)
    labelled = labelled.select(labelled.balanced_rows(_MOST_IMAGES, 0))
    allowed = [imported.scaling] if imported.knows_scaling else _possible_scalings(imported)
    scored = _score_scalings(imported, logits, labelled, allowed, progress)
    judge = agreement_for(labelled)

    def trial(scaling: Scaling, outputs: Indices) -> _Trial:
        names, ordered = tuple(orders[0][at] for at in np.argsort(outputs)), scored[scaling][:, outputs]
        return _Trial(scaling, names, ordered, judge.score(ordered))

    places = [np.array([order.index(name) for name in orders[0]]) for order in orders]
    candidates = [trial(scaling, each) for scaling in allowed if scaling in scored for each in places]
    chosen = min(candidates, key=lambda each: (judge.loss(each.logits), -each.score))
    measured = f"a {judge.name} of {chosen.score:.2f} on {len(labelled)} images"
    is_poor = judge.is_near_chance(chosen.logits)
    if not unchecked:
        rivals = [trial(scaling, each) for scaling in scored for each in (*places, judge.best_order(scored[scaling]))]
        _refuse_if_beaten(chosen, rivals, judge, measured, imported.knows_scaling)
    if not imported.knows_scaling:
        if is_poor:
            raise unknown_scaling(channels, f"with each of the usual ones it is near chance, at best {measured}")
        rivals = [trial(scaling, each) for scaling in scored for each in places]
        _refuse_if_unproven(chosen, rivals, allowed, judge, channels)
    if is_poor and not unchecked:
        raise ConfigurationError(
            f"The model has {measured}, which is near chance ({judge.chance:.2f}). No usual scaling or order of its "
            f"labels does clearly better. Check its weights, --size and --crop, and the data's labels. {_OVERRIDE}"
        )
    if is_poor:
        return stated
    found = [chosen.scaling.flags] * (not imported.knows_scaling) + [_labels_flag(chosen.labels)] * (
        not imported.labels
    )
    return InputConvention(chosen.scaling, chosen.labels, f"The data bears out {' '.join(found)}." if found else None)


def _possible_orders(imported: Imported, data: Dataset | None) -> list[tuple[str, ...]]:
    """With no labels given, the data's classes in the orders in which training scripts number them."""
    if imported.labels or data is None or len(data.classes) != imported.classes:
        return [imported.names]
    return list(dict.fromkeys(map(tuple, (data.classes, sorted(data.classes), sorted(data.classes, key=str.lower)))))


def _possible_scalings(imported: Imported) -> list[Scaling]:
    """A built-in ResNet cannot take blue first. A graph does so in any case, if the user has said that it does."""
    channels = len(imported.scaling.mean)
    usual = [each for each in usual_scalings(channels).values() if not (each.bgr and imported.architecture)]
    return [each.per_channel(channels)._replace(bgr=each.bgr or imported.scaling.bgr) for each in usual]


def _score_scalings(
    imported: Imported, logits: Callable[[Floats], Floats], data: Dataset, allowed: list[Scaling], progress: Progress
) -> dict[Scaling, Floats]:
    """The logits under those that are allowed, and under any other usual one that might do as well."""
    own, channels = imported.scaling, len(imported.scaling.mean)
    pixels = as_floats(data.images[:])
    # Many networks are trained on their own data's mean and spread. These images only come near those, so this
    # scaling is never chosen. It can still show that the usual ones are wrong.
    moments = (
        np.broadcast_to(each((0, *range(2, pixels.ndim)), float), channels) for each in (pixels.mean, pixels.std)
    )
    mean, std = (tuple(round(float(value), 3) for value in each) for each in moments)
    others = [*_possible_scalings(imported), *[Scaling(mean, std, own.bgr)] * (min(std) > 0)]
    is_colour = imported.preprocessing.parts == 1 and np.ptp(pixels, axis=1).any()
    if is_colour and not imported.architecture:  # Only colour shows the order of the channels.
        others += [each._replace(bgr=not each.bgr) for each in allowed[:3]]

    if isinstance(imported.preprocessing.steps[0], LoadImage):  # The user's steps end in the network's own scale.
        others = []

    def run(scaling: Scaling, rows: slice) -> Floats:
        def rescaled(images: Floats) -> Floats:
            """The encoder applies its own scaling, so it gets the images that this turns into the other's."""
            # A colour ResNet that is served grey has one input channel, so for it this is only close.
            images = np.broadcast_to(images, (len(images), channels, *images.shape[2:]))
            return logits(own.undo(scaling.apply(images))[:, : imported.preprocessing.channels])

        return np.nan_to_num(in_batches(rescaled, data.images[rows], progress, "Trying scalings"), posinf=0, neginf=0)

    first = {each: run(each, slice(_FIRST_IMAGES)) for each in dict.fromkeys([*allowed, *others])}
    if len(data) <= _FIRST_IMAGES:
        return first
    judge = agreement_for(data.select(np.arange(_FIRST_IMAGES)))
    scores = {each: judge.score(found[:, judge.best_order(found)]) for each, found in first.items()}
    best_allowed = max(scores[each] for each in allowed)
    # A stated scaling gives way only to one that is higher. To prove one, the data must rule out all that are close.
    least = best_allowed if imported.knows_scaling else best_allowed - _FAR_BEHIND
    kept = [each for each in first if scores[each] > least or (each in allowed and scores[each] == best_allowed)]
    return {each: np.concatenate([first[each], run(each, slice(_FIRST_IMAGES, None))]) for each in kept}


def _refuse_if_beaten(chosen: _Trial, rivals: list[_Trial], judge: Agreement, measured: str, is_stated: bool) -> None:
    """Refuse a convention that another clearly beats, and name the smallest change that does about as well."""

    def changes(rival: _Trial) -> list[str]:
        scaling = [rival.scaling.flags] * (rival.scaling != chosen.scaling or not is_stated)
        return scaling + [_labels_flag(rival.labels)] * (rival.labels != chosen.labels)

    best = max(rivals, key=lambda each: each.score)
    close = [each for each in rivals if each.score > chosen.score + _CLEARLY_HIGHER]
    close = [each for each in close if not judge.scores_higher(best.logits, each.logits, _CLEARLY_HIGHER)]
    for rival in sorted(close, key=lambda each: (len(changes(each)), judge.loss(each.logits))):
        if judge.scores_higher(rival.logits, chosen.logits) and not judge.is_near_chance(rival.logits):
            raise ConfigurationError(
                f"As it is read, the model has {measured}. It has {rival.score:.2f} with {' '.join(changes(rival))}\n"
                f"If it was trained that way, repeat the command with that. {_OVERRIDE}"
            )


def _refuse_if_unproven(
    chosen: _Trial, rivals: list[_Trial], allowed: list[Scaling], judge: Agreement, channels: int
) -> None:
    """Refuse a scaling unless it fits clearly better than each other usual one, and none fits clearly better."""

    def casts_doubt(rival: _Trial) -> bool:
        if rival.scaling in allowed:
            return not judge.fits_better(chosen.logits, rival.logits, _CLEARLY_BETTER_FIT)
        return judge.fits_better(rival.logits, chosen.logits, _CLEARLY_BETTER_FIT)

    others = [each for each in rivals if each.scaling != chosen.scaling and each.labels == chosen.labels]
    if level := list(filter(casts_doubt, others)):
        listed = "; ".join(f"{each.score:.2f} with {each.scaling.flags}" for each in (chosen, *level))
        raise unknown_scaling(channels, f"these images do not tell the usual ones apart (a {judge.name} of {listed})")


def _labels_flag(labels: Sequence[str]) -> str:
    return f"--labels {shlex.quote(','.join(labels[:_LABELS_NAMED]))}{',...' * (len(labels) > _LABELS_NAMED)}"
