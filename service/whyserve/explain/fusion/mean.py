"""The sources' mean."""

import numpy as np

from whyserve.explain.fusion.spec import Combination, FusionContext, FusionSpec, SourceMaps


def mean(sources: SourceMaps, context: FusionContext) -> Combination:
    return Combination(sources.visible.mean(1), np.ones(len(sources.names)), {})


SPEC = FusionSpec("mean", mean)
