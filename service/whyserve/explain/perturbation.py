"""Methods that hide parts of the input. Each hidden copy is evaluated once, for all outputs."""

import math

import numpy as np
from sklearn.linear_model import Ridge

from whyserve.explain.subject import Maps, Subject, random_stream
from whyserve.imaging.segments import superpixels
from whyserve.plan import Plan
from whyserve.schema.arrays import Floats
from whyserve.schema.methods import LIME_SAMPLES

LIME_SEGMENTS = 100
LIME_PENALTY = 1.0


def occlusion(subject: Subject, plan: Plan) -> Maps:
    """Per pixel, the mean fall in the output over the windows that hide it (Zeiler and Fergus 2014).

    Latents are hidden one at a time, by their baseline.
    """
    x, whole = subject.x, subject.at(subject.x)
    if not subject.is_image:
        hidden = np.where(np.eye(len(x), dtype=bool), subject.baseline, x)
        return Maps((whole - subject.evaluate(hidden)).T, subject.describe_baseline())
    window, stride = plan.occlusion_window, plan.occlusion_stride
    rows, columns = (window_cover(side, window, stride) for side in x.shape[1:])
    falls = np.empty((len(rows) * len(columns), len(whole)))
    for part in subject.chunks(len(falls), subject.chunk):
        hidden = np.repeat(x[None], part.stop - part.start, 0)
        for image, number in zip(hidden, range(part.start, part.stop), strict=True):
            top, left = (stride * index for index in divmod(number, len(columns)))
            image[:, top : top + window, left : left + window] = plan.occlusion_baseline
        falls[part] = whole - subject.evaluate(hidden)
    # A window is a row span times a column span, so averaging over windows is two matrix products.
    grid = falls.T.reshape(-1, len(rows), len(columns))
    values = (rows / rows.sum(0)).T @ grid @ (columns / columns.sum(0))
    return Maps(values, {"window": window, "stride": stride, "baseline": plan.occlusion_baseline})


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
    outputs = [
        subject.evaluate(np.where(kept[part][:, labels[None] if subject.is_image else labels], x, subject.baseline))
        for part in subject.chunks(samples, subject.chunk)
    ]
    # Captum's kernel of width 1, on the cosine distance between a sample's mask and the full one.
    similarity = np.exp(-((1 - np.sqrt(kept.mean(1))) ** 2) / 2)
    fit = Ridge(LIME_PENALTY).fit(kept.astype(float), np.concatenate(outputs).astype(float), similarity)
    parameters = {"segments": count, "samples": samples, "seed": plan.seed, **subject.describe_baseline()}
    return Maps(fit.coef_.reshape(-1, count)[:, labels], parameters)
