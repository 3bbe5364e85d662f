"""The sources' mean, lowered where they disagree."""

import numpy as np

from whyserve.fusion.sources import Sources
from whyserve.fusion.spec import Context, FusionSpec, Outcome


def variance(sources: Sources, context: Context) -> Outcome:
    visible = sources.visible
    epsilon = 10 * float(visible.mean())
    return Outcome(visible.mean(1) / (visible.std(1) + epsilon), np.ones(len(sources.names)), {"epsilon": epsilon})


SPEC = FusionSpec("variance", variance)
