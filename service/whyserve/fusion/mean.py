"""The sources' mean."""

import numpy as np

from whyserve.fusion.sources import Sources
from whyserve.fusion.spec import Context, FusionSpec, Outcome


def mean(sources: Sources, context: Context) -> Outcome:
    return Outcome(sources.visible.mean(1), np.ones(len(sources.names)), {})


SPEC = FusionSpec("mean", mean)
