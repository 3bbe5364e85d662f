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
_LEAST_LOSS, _STANDARD_ERRORS = 0.05, 3  # of a label's variance; and beyond chance
_LEAST_MASKED = 0.1  # of the images


def harmless_flip(data: Dataset, preprocessing: Preprocessing) -> Flip:
    """The most flips under which linear models of a few coarse cells, of the masks and of the images, predict each
    unseen label no worse. A small lesion does not show in the images' cells, so without masks nothing is flipped."""
    rows, axes = data.balanced_rows(_MOST_IMAGES, 0), len(preprocessing.size)
    if data.masks is None:
        return "none"
    places = np.concatenate([_cells(data.masks[row, None, None].astype(np.float32)) for row in rows])
    areas = places.sum(tuple(range(1, places.ndim)), keepdims=True)
    if (areas > 0).mean() < _LEAST_MASKED:
        return "none"
    places /= np.where(areas > 0, areas, 1)
    cells = preprocessing.by_rows(np.concatenate([_cells(as_floats(data.images[row, None])) for row in rows]))
    places = preprocessing.by_rows(places)
    truth = data.labels[rows] if data.labels.ndim == 2 else data.indicators[rows]
    truth = (truth - truth.mean(0)) / truth.std(0).clip(1e-9)
    members = np.arange(len(rows)) if data.groups is None else np.unique(data.groups[rows], return_inverse=True)[1]
    flip: Flip = "none"
    for axis, name in enumerate(_FLIPS[:axes], 1):
        by_place, by_look = (_errors(each, np.flip(each, -axis), truth, members % _FOLDS) for each in (places, cells))
        chance = _STANDARD_ERRORS * by_look.std(0) / np.sqrt(len(rows))
        if (by_place.mean(0) > _LEAST_LOSS).any() or (by_look.mean(0) > chance.clip(_LEAST_LOSS)).any():
            break
        flip = name
    return flip


def _cells(image: Floats) -> Floats:
    return interpolate(torch.from_numpy(image), [_CELLS] * (image.ndim - 2), mode="area").numpy()


def _errors(cells: Floats, flipped: Floats, truth: Floats, folds: np.ndarray) -> Floats:
    """[N, labels]: how much a flip adds to each squared error, by a ridge regression on the other folds."""
    own, other = ((each - cells.mean(0)).reshape(len(each), -1).astype(float) for each in (cells, flipped))
    more = np.zeros(truth.shape)
    for fold in np.unique(folds):
        seen, unseen = folds != fold, folds == fold
        gram = own[seen].T @ own[seen]
        weights = np.linalg.solve(
            gram + (gram.diagonal().mean() + 1e-12) * np.eye(len(gram)), own[seen].T @ truth[seen]
        )
        before, after = ((each[unseen] @ weights - truth[unseen]) ** 2 for each in (own, other))
        more[unseen] = after - before
    return more
