"""The sources' mean, lowered where they disagree."""

import numpy as np

from whyserve.explain.fusion.spec import Combination, FusionContext, FusionSpec, SourceMaps


def variance(sources: SourceMaps, context: FusionContext) -> Combination:
    visible = sources.visible
    epsilon = 10 * float(visible.mean())
    return Combination(visible.mean(1) / (visible.std(1) + epsilon), np.ones(len(sources.names)), {"epsilon": epsilon})


SPEC = FusionSpec("variance", variance)
