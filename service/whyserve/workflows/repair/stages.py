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

# The learning rate, relative to the weights' size, for up to so many weights. More move the logits further at a step.
_RATE, _FEW_WEIGHTS = 0.05, 1e5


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
    best, chosen = -np.inf, ""
    for at, stage in enumerate(network.stages):
        kept, count = [each.clone() for each in stage.weights], sum(each.numel() for each in stage.weights)
        rate = _RATE * min(1, (_FEW_WEIGHTS / count) ** 0.5)
        schedule = Schedule(budget.steps(stage.multiply_adds, is_head=not at), BATCH, rate, 0, None, 0)
        tune(stage, pairs, at, cells, task, schedule, partial(progress, f"Training {stage.name}"))
        effect, accuracy = _judged(stage, [each[at] for each in views], task, validation)
        say(f"Trained {stage.name}. On validation, the effect is {effect:.2f} and the fair accuracy {accuracy:.3f}.")
        if (score := accuracy - max(0, effect - THRESHOLD / 2)) > best:
            best, chosen = score, stage.name
        else:
            for weights, earlier in zip(stage.weights, kept, strict=True):
                weights.copy_(earlier)
        if effect < THRESHOLD / 2 and accuracy >= enough:
            break
    return chosen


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
