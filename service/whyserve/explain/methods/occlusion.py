"""Occlusion (Zeiler and Fergus 2014). Each hidden copy is evaluated once, for all outputs."""

import math

import numpy as np

from whyserve.core.plan import Plan
from whyserve.core.types import Floats
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.spec import MethodSpec, Workload
from whyserve.explain.superpixels import relative_spacing


def occlusion(explicand: Explicand, plan: Plan) -> Maps:
    """Per pixel, the mean fall in the output over the windows that hide it.

    Latents are hidden one at a time, by their baseline.
    """
    x = explicand.x
    if not explicand.is_image:
        hidden = np.where(np.eye(len(x), dtype=bool), explicand.baseline, x)
        return Maps((explicand.at(x) - explicand.evaluate(hidden)).T, explicand.describe_baseline())
    spans, value = _spans(plan, x.shape[1:], explicand.spacing), plan.occlusion_baseline
    covers = [window_cover(*each) for each in spans]
    falls = explicand.network.occluded(x, covers, value, explicand.outputs, explicand.report)
    # A window is a product of one span along each axis, so averaging over windows is a matrix product for each.
    values = falls.T.reshape(-1, *map(len, covers))
    for cover in covers:
        values = np.moveaxis(values, 1, -1) @ (cover / cover.sum(0))
    _, windows, strides = map(list, zip(*spans, strict=True))
    window, stride = (windows, strides) if len(spans) == 3 else (plan.occlusion_window, plan.occlusion_stride)
    return Maps(values, {"window": window, "stride": stride, "baseline": value})


def _spans(plan: Plan, size: tuple[int, ...], spacing: list[float] | None) -> list[tuple[int, int, int]]:
    """Each axis's side, window and stride. With a spacing, the window keeps its voxels and is a cube in the patient."""
    steps = [1.0] * len(size) if spacing is None else relative_spacing(spacing).tolist()
    spans = []
    for side, step in zip(size, steps, strict=True):
        window, stride = (max(1, round(each / step)) for each in (plan.occlusion_window, plan.occlusion_stride))
        spans.append((side, min(window, side), min(stride, side)) if len(size) == 3 else (side, window, stride))
    return spans


def _positions(side: int, window: int, stride: int) -> int:
    """As in Captum, the last window may overhang the edge."""
    return math.ceil(max(0, side - window) / stride) + 1


def window_cover(side: int, window: int, stride: int) -> Floats:
    """[positions, side]: 1 where a window covers a pixel."""
    starts = stride * np.arange(_positions(side, window, stride))[:, None]
    return ((starts <= np.arange(side)) & (np.arange(side) < starts + window)).astype(float)


def _passes(work: Workload) -> int:
    if not work.is_image:
        return work.size[0]
    return math.prod(_positions(*each) for each in _spans(work.plan, work.size, work.spacing))


SPEC = MethodSpec(
    "occlusion",
    occlusion,
    passes=_passes,
    remedy="raise 'occlusion_stride'",
    title="Covered up",
)
