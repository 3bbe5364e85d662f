"""Fine-tuning a backbone's last blocks together with the pooling."""

from functools import partial

import torch
from torch import Generator, Tensor, nn

from whyserve.core.errors import ConfigurationError
from whyserve.core.types import Indices, Progress, ReportProgress, slices
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import Split
from whyserve.workflows.training.checkpoint import Checkpoint
from whyserve.workflows.training.fit import curve_point, schedule_for, seeded
from whyserve.workflows.training.loop import Point, optimise
from whyserve.workflows.training.pretrained.backbone import Backbone
from whyserve.workflows.training.pretrained.features import BATCH, encode
from whyserve.workflows.training.pretrained.fitted import Fitted
from whyserve.workflows.training.pretrained.pooling import AttentionPooling, Linear
from whyserve.workflows.training.recipe import PretrainedRecipe

_WATCHED_IMAGES, _POOLED_IMAGES = 48, 1000


def fit_tuned(
    backbone: Backbone, parts: Split, recipe: PretrainedRecipe, checkpoint: Checkpoint, progress: Progress
) -> Fitted:
    """Every step encodes its images anew, so nothing is kept on disk but the checkpoint."""
    data, blocks = parts.train, backbone.blocks()
    if recipe.tuned_blocks > len(blocks):
        raise ConfigurationError(f"Bad recipe key 'tuned_blocks': at this depth, the backbone has {len(blocks)}.")
    sample = encode(backbone, data, data.balanced_rows(_WATCHED_IMAGES, 0), recipe).features
    with seeded(recipe.seed):
        pooling = AttentionPooling(sample, len(data.classes)).to(sample.device)
    tuned, truth = nn.ModuleList(blocks[-recipe.tuned_blocks :]), torch.from_numpy(data.labels).to(sample.device)

    def objective(rows: Indices, step: int, generator: Generator) -> Tensor:
        patches, is_own = (
            encode(backbone, data, rows, recipe, generator),
            truth.new_ones(len(rows), 1, dtype=torch.bool),
        )
        return pooling.loss(patches, truth[rows], is_own, data.task, recipe.localisation, generator)

    @torch.no_grad()
    def pooled(part: Dataset, rows: Indices, report: ReportProgress = lambda done, total: None) -> Tensor:
        batches = (encode(backbone, part, rows[some], recipe).features for some in slices(len(rows), BATCH, report))
        return torch.cat([pooling(features)[0] for features in batches])

    @torch.no_grad()
    def measure() -> Point:
        point: Point = {}
        for name, part in (("training", data), ("validation", parts.validation)):
            if len(rows := part.balanced_rows(_WATCHED_IMAGES, 0)):
                point |= curve_point(name, data.task, pooling.logits(pooled(part, rows))[:, 0], part.labels[rows])
        return point

    curves = optimise(
        nn.ModuleList([pooling, tuned.requires_grad_()]),
        objective,
        data.strata,
        schedule_for(recipe, len(data), recipe.tuning_epochs),
        partial(progress, "Fine-tuning"),
        checkpoint,
        measure,
        pretrained=(tuned, recipe.tuning_learning_rate),
    )
    tuned.requires_grad_(False)
    rows, classifier = (
        data.balanced_rows(_POOLED_IMAGES, 0),
        Linear(pooling.weights[0].detach(), pooling.bias[0].detach()),
    )
    return Fitted(
        pooling, classifier, pooled(data, rows, partial(progress, "Encoding"))[:, 0], data.strata[rows], curves
    )
