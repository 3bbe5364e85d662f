"""Occlusion (Zeiler and Fergus 2014). Each hidden copy is evaluated once, for all outputs."""

import math

import numpy as np

from whyserve.core.plan import Plan
from whyserve.core.types import Floats
from whyserve.explain.explicand import Explicand, Maps, arrays_on
from whyserve.explain.methods.spec import MethodSpec


def occlusion(explicand: Explicand, plan: Plan) -> Maps:
    """Per pixel, the mean fall in the output over the windows that hide it.

    Latents are hidden one at a time, by their baseline.
    """
    x = explicand.x
    if not explicand.is_image:
        hidden = explicand.tensor(np.where(np.eye(len(x), dtype=bool), explicand.baseline, x))
        return Maps((explicand.at(x) - explicand.evaluate(hidden)).T, explicand.describe_baseline())
    window, stride, value = plan.occlusion_window, plan.occlusion_stride, plan.occlusion_baseline
    rows, columns = (window_cover(side, window, stride) for side in x.shape[1:])
    if explicand.differentiable and (chain := explicand.differentiable.chain):
        from whyserve.model.engines.cnn.patches import falls_by_patches

        falls = falls_by_patches(explicand, chain, stride * np.arange(len(rows)), window, value)
    else:
        falls = _falls(explicand, rows, columns, value)
    # A window is a row span times a column span, so averaging over windows is two matrix products.
    grid = falls.T.reshape(-1, len(rows), len(columns))
    values = (rows / rows.sum(0)).T @ grid @ (columns / columns.sum(0))
    return Maps(values, {"window": window, "stride": stride, "baseline": value})


def _falls(explicand: Explicand, rows: Floats, columns: Floats, value: float) -> Floats:
    """[windows, K], by the plain definition: a whole pass for each window."""
    place, where = arrays_on(explicand.device)
    x, in_rows, in_columns = map(place, (explicand.x, rows > 0, columns > 0))
    outputs = []
    for part in explicand.chunks(len(rows) * len(columns), explicand.chunk):
        numbers = place(np.arange(part.start, part.stop))
        hidden = in_rows[numbers // len(columns), :, None] & in_columns[numbers % len(columns), None]
        outputs.append(explicand.evaluate(explicand.tensor(where(hidden[:, None], value, x))))
    return explicand.at(explicand.x) - np.concatenate(outputs)


def _positions(side: int, window: int, stride: int) -> int:
    """As in Captum, the last window may overhang the edge."""
    return math.ceil((side - window) / stride) + 1


def window_cover(side: int, window: int, stride: int) -> Floats:
    """[positions, side]: 1 where a window covers a pixel."""
    starts = stride * np.arange(_positions(side, window, stride))[:, None]
    return ((starts <= np.arange(side)) & (np.arange(side) < starts + window)).astype(float)


SPEC = MethodSpec(
    "occlusion",
    occlusion,
    passes=lambda work: _positions(work.size, work.plan.occlusion_window, work.plan.occlusion_stride) ** 2,
    remedy="raise 'occlusion_stride'",
)
