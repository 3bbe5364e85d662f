"""Methods that hide parts of the input. Each hidden copy is evaluated once, for all outputs."""

import math
from contextlib import closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from whyserve.explain.chain import Chain
from whyserve.explain.crew import in_order
from whyserve.explain.patches import Occluder
from whyserve.explain.subject import Maps, Subject, random_stream, slices
from whyserve.imaging.segments import superpixels
from whyserve.plan import Plan
from whyserve.schema.arrays import Floats, Indices
from whyserve.schema.methods import LIME_SAMPLES

LIME_SEGMENTS = 100
LIME_PENALTY = 1.0
_MOST_PATCHES_PER_IMAGE = 16


def occlusion(subject: Subject, plan: Plan) -> Maps:
    """Per pixel, the mean fall in the output over the windows that hide it (Zeiler and Fergus 2014).

    Latents are hidden one at a time, by their baseline.
    """
    x = subject.x
    if not subject.is_image:
        hidden = subject.tensor(np.where(np.eye(len(x), dtype=bool), subject.baseline, x))
        return Maps((subject.at(x) - subject.evaluate(hidden)).T, subject.describe_baseline())
    window, stride, value = plan.occlusion_window, plan.occlusion_stride, plan.occlusion_baseline
    rows, columns = (window_cover(side, window, stride) for side in x.shape[1:])
    if subject.differentiable and (chain := subject.differentiable.chain):
        falls = _falls_by_patches(subject, chain, stride * np.arange(len(rows)), window, value)
    else:
        falls = _falls(subject, rows, columns, value)
    # A window is a row span times a column span, so averaging over windows is two matrix products.
    grid = falls.T.reshape(-1, len(rows), len(columns))
    values = (rows / rows.sum(0)).T @ grid @ (columns / columns.sum(0))
    return Maps(values, {"window": window, "stride": stride, "baseline": value})


def _falls(subject: Subject, rows: Floats, columns: Floats, value: float) -> Floats:
    """[windows, K], by the plain definition: a whole pass for each window."""
    x, in_rows, in_columns = (subject.tensor(each) for each in (subject.x, rows > 0, columns > 0))
    outputs = []
    for part in subject.chunks(len(rows) * len(columns), subject.chunk):
        numbers = subject.tensor(np.arange(part.start, part.stop))
        hidden = in_rows[numbers // len(columns), :, None] & in_columns[numbers % len(columns), None]
        outputs.append(subject.evaluate(torch.where(hidden[:, None], value, x)))
    return subject.at(subject.x) - np.concatenate(outputs)


def _falls_by_patches(subject: Subject, chain: Chain, starts: Indices, window: int, value: float) -> Floats:
    network, from_latents = subject.network, subject.network.readout.from_latents
    occluder = Occluder(chain, network.tensor(subject.x), subject.tensor(starts), window, value)
    # A patch is a fraction of an image, so more of them fit in a pass.
    most = subject.chunk * min(_MOST_PATCHES_PER_IMAGE, max(1, subject.x.shape[1] ** 2 // (2 * window**2)))
    count = len(starts) ** 2
    size = math.ceil(count / (network.workers * math.ceil(count / most / network.workers)))  # equal shares
    parts, outputs = slices(count, size), []
    subject.report(0, count)
    with closing(in_order(lambda part: from_latents(occluder.latents(part)), parts, network.workers)) as results:
        for result in results:
            outputs.append(result)
            subject.report(min(len(outputs) * size, count), count)
    return (from_latents(occluder.whole) - torch.cat(outputs)).cpu().numpy()


def window_cover(side: int, window: int, stride: int) -> Floats:
    """[positions, side]: 1 where a window covers a pixel. As in Captum, the last may overhang the edge."""
    starts = stride * np.arange(math.ceil((side - window) / stride) + 1)[:, None]
    return ((starts <= np.arange(side)) & (np.arange(side) < starts + window)).astype(float)


def lime(subject: Subject, plan: Plan, segments: int = LIME_SEGMENTS) -> Maps:
    """A linear model of the outputs as random superpixels, or latents, are hidden (Ribeiro et al. 2016).

    The fit is a ridge regression: Captum's default Lasso often returns all zeros.
    """
    x = subject.x
    labels = superpixels(x, segments) if subject.is_image else np.arange(len(x))
    count = int(labels.max()) + 1
    samples = max(LIME_SAMPLES, 2 * count)
    kept = random_stream(plan.seed, f"lime:{segments}").random((samples, count)) < 0.5
    masks, places, shown, absent = map(
        subject.tensor, (kept, labels[None] if subject.is_image else labels, x, subject.baseline)
    )
    parts = subject.chunks(samples, subject.chunk)
    outputs = [subject.evaluate(torch.where(masks[part][:, places], shown, absent)) for part in parts]
    # Captum's kernel of width 1, on the cosine distance between a sample's mask and the full one.
    similarity = np.exp(-((1 - np.sqrt(kept.mean(1))) ** 2) / 2)
    slopes = ridge(kept, np.concatenate(outputs), similarity)
    parameters = {"segments": count, "samples": samples, "seed": plan.seed, **subject.describe_baseline()}
    return Maps(slopes[:, labels], parameters)


def ridge(inputs: NDArray[Any], outputs: Floats, weights: Floats) -> Floats:
    """The slopes [K, F] of a weighted ridge regression of [N, K] on [N, F], with a free intercept.

    In PyTorch, because NumPy's idle BLAS threads spin on, and slow the next method's passes.
    """
    x, y, w = (torch.tensor(each, dtype=torch.float64) for each in (inputs, outputs, weights))
    x -= w @ x / w.sum()
    weighted = x.T * w
    return torch.linalg.solve(weighted @ x + LIME_PENALTY * torch.eye(x.shape[1]), weighted @ y).T.numpy()
