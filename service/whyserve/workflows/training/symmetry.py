"""Which flips leave a data set's labels true. A label such as "left kidney" would be ruined by a mirror."""

import numpy as np
import torch
from torch.nn.functional import interpolate

from whyserve.core.types import Floats, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.images.preprocessing import Preprocessing
from whyserve.workflows.training.recipe import Flip

_FLIPS: tuple[Flip, ...] = ("horizontal", "both", "all")  # Each adds one axis, from the last.
_CELLS, _MOST_IMAGES, _FOLDS = 4, 600, 5
_LEAST_LOSS, _STANDARD_ERRORS = 0.05, 3  # of the labels' variance; and beyond chance


def harmless_flip(data: Dataset, preprocessing: Preprocessing) -> Flip:
    """The most flips under which a linear model of a few coarse cells predicts unseen labels no worse."""
    rows, axes = data.balanced_rows(_MOST_IMAGES, 0), len(preprocessing.size)
    volumes = (torch.from_numpy(as_floats(data.images[row, None])) for row in rows)
    cells = preprocessing.by_rows(np.concatenate([interpolate(each, [_CELLS] * axes, mode="area") for each in volumes]))
    truth = data.labels[rows] if data.labels.ndim == 2 else data.indicators[rows]
    truth = (truth - truth.mean(0)) / truth.std(0).clip(1e-9)
    members = np.arange(len(rows)) if data.groups is None else np.unique(data.groups[rows], return_inverse=True)[1]
    flip: Flip = "none"
    for axis, name in enumerate(_FLIPS[:axes], 1):
        losses = _errors(cells, np.flip(cells, -axis), truth, members % _FOLDS)
        if losses.mean() > max(_LEAST_LOSS, _STANDARD_ERRORS * losses.std() / np.sqrt(len(losses))):
            break
        flip = name
    return flip


def _errors(cells: Floats, flipped: Floats, truth: Floats, folds: np.ndarray) -> Floats:
    """[N]: how much more an image's squared error is once it is flipped, by a ridge regression on the other folds."""
    own, other = ((each - cells.mean(0)).reshape(len(each), -1).astype(float) for each in (cells, flipped))
    more = np.zeros(len(cells))
    for fold in np.unique(folds):
        seen, unseen = folds != fold, folds == fold
        gram = own[seen].T @ own[seen]
        weights = np.linalg.solve(
            gram + (gram.diagonal().mean() + 1e-12) * np.eye(len(gram)), own[seen].T @ truth[seen]
        )
        before, after = (((each[unseen] @ weights - truth[unseen]) ** 2).mean(1) for each in (own, other))
        more[unseen] = after - before
    return more
