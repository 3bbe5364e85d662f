"""Synthetic scans with soft tissue and a soft lesion, on which shortcuts can be planted."""

from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

from studies.planting import Planted, drawn, text
from whyserve.datasets.dataset import Dataset

CLASSES = ("none", "bright", "dark")
PLAIN_TO_SEE = 40  # a size of blob that a tiny network learns in a few hundred steps
TEXT = Planted("text", "marker", "", "dark", 1, drawn(partial(text, "DejaVu Sans")))


def tissue(count, seed=0, shape=(48, 48), channels=1, size=14):
    """A faint blob that is bright, dark or absent, in mottled grey. Each patient has two scans."""
    rng, labels = np.random.default_rng(seed), np.arange(count) // 2 % 3
    images = []
    for label in labels:
        anatomy, mottle = (gaussian_filter(rng.normal(size=shape), sigma) for sigma in (8, 1.2))
        centre = rng.uniform(0.25, 0.75, len(shape)) * shape
        blob = np.exp(-((np.indices(shape).T - centre) ** 2).sum(-1).T / size)
        grey = rng.normal(110, 5) + rng.uniform(8, 18) * (anatomy - anatomy.mean()) / anatomy.std()
        grey += rng.uniform(3, 7) * mottle / mottle.std() + rng.normal(0, 2.5, shape) + 60 * (0, 1, -1)[label] * blob
        images.append(np.multiply.outer((1.2, 1, 0.8) if channels == 3 else [1], grey))
    names, groups = np.arange(count).astype(str), np.char.add(f"{seed}-", (np.arange(count) // 2).astype(str))
    return Dataset(np.rint(images).clip(0, 255).astype(np.uint8), labels, CLASSES, names, groups)


def with_shortcut(data, planted=TEXT):
    return planted.plant(data, planted.rows(data, 0), 0)


def truth(model, planted=TEXT, **options):
    """The planted shortcut's effect, and the accuracy on clean scans, of unseen patients."""
    unseen, label = tissue(150, seed=77, size=PLAIN_TO_SEE, **options), CLASSES.index(planted.label)
    before, after = (
        np.array([each.prediction.index for each in model.predict(data.images)])
        for data in (unseen, planted.plant(unseen, np.arange(150), 1))
    )
    return np.mean(((after == label) & (before != label))[unseen.labels != label]), np.mean(before == unseen.labels)
