"""LIME (Ribeiro et al. 2016)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyserve.core.plan import Plan
from whyserve.core.types import Floats
from whyserve.explain.explicand import Explicand, Maps, random_stream
from whyserve.explain.methods.spec import MethodSpec, Setting
from whyserve.explain.superpixels import seed_count, superpixels

SEGMENTS = 100
SAMPLES = 256
PENALTY = 1.0


def lime(explicand: Explicand, plan: Plan, segments: int = SEGMENTS) -> Maps:
    """A linear model of the outputs as random superpixels, or latents, are hidden.

    The fit is a ridge regression: Captum's default Lasso often returns all zeros.
    """
    x = explicand.x
    labels = superpixels(x, segments, explicand.spacing) if explicand.is_image else np.arange(len(x))
    count = int(labels.max()) + 1
    samples = _samples(count)
    kept = random_stream(plan.seed, f"lime:{segments}").random((samples, count)) < 0.5
    place, where = explicand.network.place, explicand.network.where
    masks, places, shown, absent = map(
        place, (kept, labels[None] if explicand.is_image else labels, x, explicand.baseline)
    )
    parts = explicand.chunks(samples, explicand.network.chunk)
    outputs = [explicand.evaluate(where(masks[part][:, places], shown, absent)) for part in parts]
    # Captum's kernel of width 1, on the cosine distance between a sample's mask and the full one.
    similarity = np.exp(-((1 - np.sqrt(kept.mean(1))) ** 2) / 2)
    slopes = ridge(kept, np.concatenate(outputs), similarity)
    parameters = {"segments": count, "samples": samples, "seed": plan.seed, **explicand.describe_baseline()}
    return Maps(slopes[:, labels], parameters)


def _samples(segments: int) -> int:
    return max(SAMPLES, 2 * segments)


def ridge(inputs: NDArray[Any], outputs: Floats, weights: Floats) -> Floats:
    """The slopes [K, F] of a weighted ridge regression of [N, K] on [N, F], with a free intercept."""
    import torch  # NumPy's idle BLAS threads spin on, and slow the next method's passes.

    x, y, w = (torch.tensor(each, dtype=torch.float64) for each in (inputs, outputs, weights))
    x -= w @ x / w.sum()
    weighted = x.T * w
    return torch.linalg.solve(weighted @ x + PENALTY * torch.eye(x.shape[1]), weighted @ y).T.numpy()


SPEC = MethodSpec(
    "lime",
    lime,
    passes=lambda work: _samples(seed_count(work.size, work.setting or SEGMENTS) if work.is_image else work.size[0]),
    setting=Setting("superpixels", range(2, 2001)),
    title="Parts hidden",
)
