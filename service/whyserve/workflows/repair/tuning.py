"""Training one stage on pairs of scans."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import smooth_l1_loss

from whyserve.core.types import Indices, Progress, ReportProgress, slices
from whyserve.datasets.dataset import Dataset
from whyserve.model.bundle.manifest import Manifest
from whyserve.model.classifier import batch_size
from whyserve.model.tasks import Task
from whyserve.workflows.repair.pairs import pair_of
from whyserve.workflows.repair.tunable import Stage, Tunable
from whyserve.workflows.shortcuts.search import as_input, as_picture
from whyserve.workflows.shortcuts.shortcut import Shortcut
from whyserve.workflows.training.augment import augment
from whyserve.workflows.training.loop import Schedule, balanced_batch
from whyserve.workflows.training.recipe import Recipe

# The weight of a pair's difference in the loss. It is higher where the second member is held by nothing else.
_FAIR_AGREEMENT, _AGREEMENT = 0.3, 2.0
_LARGEST_GRADIENT = 5.0
_AUGMENTATION = ("flip", "rotate", "shift", "zoom", "shear", "contrast")
_SMALLEST_SCALE = 0.05  # of a bias, which may start at 0


class Pairs(NamedTuple):
    """P pairs, as each stage takes them. With no shortcut to give, a pair has one member."""

    truth: Tensor  # [P, ...]
    values: list[Tensor]  # for each stage, [P, members, ...] in half precision
    is_fair: Tensor  # [P]


@torch.no_grad()
def encoded_pairs(
    network: Tunable,
    data: Dataset,
    rows: Indices,
    shortcuts: Sequence[Shortcut],
    manifest: Manifest,
    device: torch.device,
    progress: Progress,
) -> Pairs:
    """Both members of a pair get the same augmentation, which is that of the model's own recipe."""
    steps, own = manifest.input, manifest.origin.get("recipe", {})
    recipe = Recipe.model_construct(**{key: own[key] for key in _AUGMENTATION if key in own})
    rng, is_fair, borne, stored = np.random.default_rng(0), [], dict[int, list[bool]](), list[Tensor]()
    for part in slices(len(rows), batch_size(steps.shape, 8), lambda *at: progress("Preparing the scans", *at)):
        pairs = []
        for row in rows[part].tolist():
            picture = as_picture(steps, data.images[row])
            if row not in borne:
                borne[row] = [each.bears(picture) for each in shortcuts]
            pairs.append(pair_of(picture, shortcuts, borne[row], rng))
        is_fair += [each.is_fair for each in pairs]
        seed, members = int(rng.integers(2**63)), []
        for pictures in ([each.given for each in pairs], [each.other for each in pairs])[: 1 + bool(shortcuts)]:
            inputs = torch.from_numpy(np.stack([as_input(steps, each) for each in pictures])).to(device)
            members.append(network.at_cuts(augment(inputs, steps, recipe, Generator().manual_seed(seed))))
        found = [torch.stack(each, 1).half().cpu() for each in zip(*members, strict=True)]
        stored = stored or [each.new_empty(len(rows), *each.shape[1:]) for each in found]
        for whole, each in zip(stored, found, strict=True):
            whole[part] = each
    return Pairs(torch.from_numpy(data.labels[rows]).to(device), stored, torch.tensor(is_fair, device=device))


def tune(
    stage: Stage, pairs: Pairs, at: int, cells: Indices, task: Task, schedule: Schedule, report: ReportProgress
) -> None:
    """Fit the network's stage number `at` to the labels, and to giving both members of a pair the same logits.

    Each of the `cells` has an equal share of a batch. A tensor's learning rate is relative to the size of its values,
    so that one rate suits any network.
    """
    groups = [
        {"params": [each.requires_grad_()], "scale": max(_rms(each), _SMALLEST_SCALE * (each.ndim < 2))}
        for each in stage.weights
    ]
    optimiser, rng = torch.optim.Adam(groups), np.random.default_rng(schedule.seed)
    members: list[Indices] = [np.flatnonzero(cells == cell) for cell in np.unique(cells)]
    for step in (part.start for part in slices(schedule.steps, 1, report)):
        rows = balanced_batch(members, schedule.batch_size, rng)
        logits = stage.logits(pairs.values[at][rows].flatten(0, 1).to(pairs.truth.device).float()).unflatten(
            0, (len(rows), -1)
        )
        labels, fair = pairs.truth[rows], pairs.is_fair[rows]
        loss = task.loss(torch.cat([logits[:, 0], logits[fair, -1]]), torch.cat([labels, labels[fair]]))
        differences = smooth_l1_loss(logits[:, 0], logits[:, -1], reduction="none").mean(1)
        optimiser.zero_grad()
        (loss + (differences * torch.where(fair, _FAIR_AGREEMENT, _AGREEMENT)).mean()).backward()
        torch.nn.utils.clip_grad_norm_(stage.weights, _LARGEST_GRADIENT)
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate(step) * group["scale"]
        optimiser.step()
    for each in stage.weights:
        each.requires_grad_(False).grad = None


def _rms(values: Tensor) -> float:
    return float(values.detach().square().mean().sqrt())
