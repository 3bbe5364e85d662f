"""Each training image's patch features, encoded once and kept on disk beside the checkpoint."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from whyserve.core.errors import BundleError
from whyserve.core.types import Indices, Progress
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.disk_array import DiskArray
from whyserve.model.nets.device import has_bfloat16
from whyserve.workflows.training.augment import augment, augments
from whyserve.workflows.training.checkpoint import Checkpoint
from whyserve.workflows.training.fit import as_input
from whyserve.workflows.training.pretrained.backbone import Backbone
from whyserve.workflows.training.recipe import PretrainedRecipe

BATCH = 8
_WANTED_VIEWS, _MOST_VIEWS = 2000, 8  # in all, and of one image
_STORED = np.dtype(np.float16)


class Patches(NamedTuple):
    features: Tensor  # [N, patches, channels]
    cover: Tensor  # [N, patches]: the share of each that lies in a mask


def encode(
    backbone: Backbone, data: Dataset, rows: Indices, recipe: PretrainedRecipe, generator: Generator | None = None
) -> Patches:
    """With a generator, the images are augmented. Where bfloat16 is faster it is used, since its rounding is far
    below what augmentation changes."""
    images = as_input(data.images[rows], backbone)
    masks = torch.zeros_like(images[:, :1]) if data.masks is None else images.new_tensor(data.masks[rows, None])
    if generator:
        both = augment(torch.cat([images, masks], 1), backbone.preprocessing, recipe, generator, masks=1)
        images, masks = both[:, :-1], both[:, -1:]
    with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16()):
        features = backbone(images)
    return Patches(features.float(), torch.nn.functional.interpolate(masks, backbone.grid, mode="area").flatten(1))


class FeatureStore:
    """View 0 of an image is the image itself, and the others are augmented."""

    def __init__(self, stored: DiskArray, device: torch.device) -> None:
        self._stored, self._device = stored, device
        self.views = len(stored)

    def read(self, views: Indices | int, rows: Indices, patches: Tensor | slice = slice(None)) -> Patches:
        values = torch.from_numpy(self._stored[views, rows])[:, patches].to(self._device)
        return Patches(values[..., :-1].float(), values[..., -1].float())


@contextmanager
def stored_features(
    backbone: Backbone, data: Dataset, recipe: PretrainedRecipe, checkpoint: Checkpoint, progress: Progress
) -> Iterator[FeatureStore]:
    """Encode what an earlier run has not. Each batch's randomness depends on its place alone."""
    views = recipe.views or (min(_MOST_VIEWS, math.ceil(_WANTED_VIEWS / len(data))) if augments(recipe) else 1)
    block, total = (math.prod(backbone.grid), backbone.channels + 1), views * len(data)
    record, block_bytes = checkpoint.beside("encoded.pt"), math.prod(block) * _STORED.itemsize
    done, path = (record.load() or {"done": 0})["done"], checkpoint.folder / "features.bin"
    record.save({"done": done})
    if (needed := (total - done) * block_bytes) > shutil.disk_usage(checkpoint.folder).free:
        raise BundleError(
            f"The features need {needed / 1e9:.1f} GB in {checkpoint.folder}, which has less. Choose another --out, or "
            "lower the recipe's size or views."
        )
    # Features can be turned back into pictures, so only their owner may read them.
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        done = done if path.stat().st_size >= done * block_bytes else 0
        file.truncate(done * block_bytes)
        while done < total:
            progress("Encoding", done, total)
            view, start = divmod(done, len(data))
            rows, seed = np.arange(start, min(start + BATCH, len(data))), np.random.default_rng([recipe.seed, done])
            generator = Generator().manual_seed(int(seed.integers(2**63))) if view else None
            with torch.no_grad():
                features, cover = encode(backbone, data, rows, recipe, generator)
            with checkpoint.writing():
                file.write(torch.cat([features, cover[..., None]], 2).half().cpu().numpy().tobytes())
                file.flush()
                os.fsync(file.fileno())
            record.save({"done": (done := done + len(rows))})
        progress("Encoding", total, total)
        stored = DiskArray(file, block, _STORED, np.arange(total).reshape(views, -1))
        yield FeatureStore(stored, next(backbone.parameters()).device)
