"""Training the head, and deeper layers if the validation scans show that the head was not enough."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from whyserve.core.types import Indices, Progress, Rows, as_floats, slices
from whyserve.model.classifier import Classifier, batch_size, in_batches
from whyserve.model.tasks import Classification, classification_of
from whyserve.workflows.repair.budget import BATCH, Budget
from whyserve.workflows.repair.proof import TOLERATED_LOSS, Examination
from whyserve.workflows.repair.tunable import Stage, Tunable
from whyserve.workflows.repair.tuning import Pairs, tune
from whyserve.workflows.shortcuts.effects import THRESHOLD
from whyserve.workflows.training.loop import Schedule

# Learning rates are relative to the weights' size. A gentle one keeps what a well regularised head has learnt.
_GENTLE, _FIRM = 0.004, 0.05
_FEW_WEIGHTS = 1e5  # More move the logits further at a step, and get a lower rate.
_EFFECT_COST = 3  # in fair accuracy. While an effect remains, the shortcut still props that up.
_WORTH_CHANGING = 0.005


def train_stages(
    network: Tunable,
    pairs: Pairs,
    cells: Indices,
    validation: Examination,
    parent: Classifier,
    budget: Budget,
    progress: Progress,
    say: Callable[[str], None],
) -> str:
    """Leaves the network at its best stage, and returns that stage's name.

    The head is enough if the effects are gone, and the fair accuracy is what the parent reached with the shortcut.
    """
    task, data = classification_of(parent.bundle.manifest), validation.data
    once, views = np.ones(len(data), int), [_at_cuts(network, view, pairs.truth.device) for view in validation.views]
    logits = in_batches(parent.logits, data.images, progress)
    enough = validation.statistics(task, [logits] * len(views)).accuracy(once) - TOLERATED_LOSS
    best, chosen, kept = -np.inf, "", _copies(everything := network.stages[-1].weights)
    original = kept
    for at, rate in [(0, _GENTLE), (0, _FIRM), (1, _FIRM)][: 1 + len(network.stages)]:
        stage = network.stages[at]
        _restore(everything, kept if at else original)
        rate *= min(1, (_FEW_WEIGHTS / sum(each.numel() for each in stage.weights)) ** 0.5)
        schedule = Schedule(budget.steps(stage.multiply_adds, is_head=not at), BATCH, rate, 0, None, 0)
        tune(stage, pairs, at, cells, task, schedule, partial(progress, f"Training {stage.name}"))
        effect, accuracy = _judged(stage, [each[at] for each in views], task, validation)
        say(f"Trained {stage.name} at a rate of {rate:.2g}: effect {effect:.2f}, fair accuracy {accuracy:.3f}.")
        if (score := accuracy - _EFFECT_COST * max(0, effect - THRESHOLD / 2)) > best + _WORTH_CHANGING:
            best, chosen, kept = score, stage.name, _copies(everything)
        if effect < THRESHOLD / 2 and accuracy >= enough:
            break
    _restore(everything, kept)
    return chosen


def _copies(weights: list[Tensor]) -> list[Tensor]:
    return [each.clone() for each in weights]


def _restore(weights: list[Tensor], copies: list[Tensor]) -> None:
    for each, copy in zip(weights, copies, strict=True):
        each.copy_(copy)


@torch.no_grad()
def _at_cuts(network: Tunable, view: Rows, device: torch.device) -> list[Tensor]:
    batches = (torch.from_numpy(as_floats(view[part])) for part in slices(len(view), batch_size(view.shape[1:])))
    return [torch.cat(each) for each in zip(*(network.at_cuts(batch.to(device)) for batch in batches), strict=True)]


@torch.no_grad()
def _judged(stage: Stage, views: list[Tensor], task: Classification, validation: Examination) -> tuple[float, float]:
    """The largest effect, and the fair accuracy. The parent's thresholds no longer hold, so these scans set some."""
    logits = [torch.cat(list(map(stage.logits, view.split(BATCH)))).cpu().numpy() for view in views]
    found = validation.statistics(task.tuned(logits[0], validation.data.labels), logits)
    once = np.ones(len(validation.data), int)
    return max((effect(once) for effect in found.effects.values()), default=0), found.fair_accuracy(once)
