"""Fitting the pooling to frozen features, with a model for each fold of patients beside the one that is served."""

import math
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor

from whyserve.core.types import Indices, Progress, slices
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import assign_folds
from whyserve.workflows.training.checkpoint import Checkpoint
from whyserve.workflows.training.fit import WATCHED_IMAGES, curve_point, schedule_for, seeded
from whyserve.workflows.training.loop import Point, optimise
from whyserve.workflows.training.pretrained.features import FeatureStore
from whyserve.workflows.training.pretrained.fitted import Fitted
from whyserve.workflows.training.pretrained.pooling import AttentionPooling, Linear
from whyserve.workflows.training.recipe import PretrainedRecipe

PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)  # on the classifier's squared weights
_USUAL_PENALTY = PENALTIES.index(0.03)
_SEEN_PATCHES = 0.5  # A step sees this share of them, which is faster, and keeps the weights off any single one.
_MOST_POOLED = 8000  # views, so that the classifier's fit takes bounded memory
_BATCH = 32


def fit_frozen(
    store: FeatureStore, data: Dataset, recipe: PretrainedRecipe, checkpoint: Checkpoint, progress: Progress
) -> Fitted:
    folds = assign_folds(data, recipe.folds, recipe.split_seed)
    count = folds.max() + 1 if folds.any() else 0  # One patient cannot be divided.
    is_own = np.column_stack([folds[:, None] != np.arange(count), np.ones(len(data), bool)])
    pooling, curves = _fit_pooling(store, data, folds, is_own, recipe, checkpoint, progress)
    rows = np.sort(np.random.default_rng(recipe.seed).permutation(len(data))[:_MOST_POOLED])
    views = range(min(store.views, _MOST_POOLED // len(rows)))
    pooled = torch.stack([_pooled(pooling, store, view, rows) for view in views])  # [views, rows, models, features]
    data, folds = data.select(rows), folds[rows]
    paths = []
    for model in (part.start for part in slices(count + 1, 1, partial(progress, "Cross-validating"))):
        own = np.flatnonzero(is_own[rows, model])
        paths.append(_ridge_path(pooled[:, own, model], data, own))
    held_out = pooled.new_zeros(len(PENALTIES), len(rows), len(data.classes))
    for fold, path in enumerate(paths[:-1]):
        held_out[:, folds == fold] = torch.stack([each(pooled[0, folds == fold, fold]) for each in path])

    def best(judged: Indices) -> int:
        return int(np.argmin([float(_balanced_loss(each[None, judged], data, judged)) for each in held_out]))

    chosen = best(np.arange(len(rows))) if count else _USUAL_PENALTY
    fitted = Fitted(
        pooling, paths[-1][chosen], pooled[:, :, -1].flatten(0, 1), np.tile(data.strata, len(views)), curves
    )
    if not count:
        return fitted
    # A fold is scored with the penalty that the other folds choose, so that the choice does not flatter it.
    penalties = np.array([best(np.flatnonzero(folds != fold)) for fold in range(count)])
    return fitted._replace(cross_validated=(rows, held_out[penalties[folds], np.arange(len(rows))].cpu().numpy()))


def _fit_pooling(
    store: FeatureStore,
    data: Dataset,
    folds: Indices,
    is_own: np.ndarray,
    recipe: PretrainedRecipe,
    checkpoint: Checkpoint,
    progress: Progress,
) -> tuple[AttentionPooling, list[Point]]:
    watched = data.balanced_rows(WATCHED_IMAGES, 0)
    sample = store.read(0, watched[:_BATCH]).features
    with seeded(recipe.seed):
        pooling = AttentionPooling(sample, len(data.classes), is_own.shape[1]).to(sample.device)
    truth, own = (torch.from_numpy(each).to(sample.device) for each in (data.labels, is_own))
    patches = sample.shape[1]

    def objective(rows: Indices, step: int, generator: Generator) -> Tensor:
        views = torch.randint(store.views, rows.shape, generator=generator).numpy()
        seen = torch.randperm(patches, generator=generator)[: math.ceil(_SEEN_PATCHES * patches)]
        total = pooling.loss(
            store.read(views, rows, seen), truth[rows], own[rows], data.task, recipe.localisation, generator
        )
        return total / is_own.shape[1]

    @torch.no_grad()
    def measure() -> Point:
        logits, labels = pooling.logits(_pooled(pooling, store, 0, watched)), data.labels[watched]
        point = curve_point("training", data.task, logits[:, -1], labels)
        by_others = logits[np.arange(len(watched)), folds[watched]]
        return point | (curve_point("validation", data.task, by_others, labels) if folds.any() else {})

    schedule, report = schedule_for(recipe, len(data), recipe.epochs), partial(progress, "Training the attention")
    return pooling, optimise(pooling, objective, data.strata, schedule, report, checkpoint, measure)


@torch.no_grad()
def _pooled(pooling: AttentionPooling, store: FeatureStore, view: int, rows: Indices) -> Tensor:
    return torch.cat([pooling(store.read(view, rows[part]).features)[0] for part in slices(len(rows), _BATCH)])


def _ridge_path(pooled: Tensor, data: Dataset, rows: Indices) -> list[Linear]:
    """The best classifier of these rows' [views, rows, features] under each penalty. Each starts from the last."""
    outputs = len(data.classes)
    fit = Linear(*(pooled.new_zeros(*shape, outputs, requires_grad=True) for shape in (pooled.shape[2:], ())))

    def under(penalty: float) -> Linear:
        optimiser = torch.optim.LBFGS(fit, max_iter=40, history_size=10, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            optimiser.zero_grad()
            (loss := _balanced_loss(fit(pooled), data, rows) + penalty * fit.weights.square().sum()).backward()
            return loss.detach()

        optimiser.step(objective)
        return Linear(*(each.detach().clone() for each in fit))

    return list(map(under, PENALTIES))


def _balanced_loss(logits: Tensor, data: Dataset, rows: Indices) -> Tensor:
    """Of these rows' [views, rows, outputs] logits. Every stratum weighs alike, as in a training batch."""
    truth, strata = torch.from_numpy(data.labels[rows]).to(logits.device), data.strata[rows]
    losses = [
        data.task.loss(logits[:, members].flatten(0, 1), torch.cat([truth[members]] * len(logits)))
        for members in np.unique(strata)[:, None] == strata
    ]
    return torch.stack(losses).mean()
