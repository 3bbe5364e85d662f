"""The grey image, which Borisov et al. fuse with the other maps."""

import numpy as np

from whyserve.core.plan import Plan
from whyserve.core.types import IMAGE
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.spec import MethodSpec


def grey_image(explicand: Explicand, plan: Plan) -> Maps:
    low, high = explicand.value_range
    return Maps(np.stack([(explicand.x.mean(0) - low) / (high - low)] * explicand.outputs.size))


SPEC = MethodSpec(
    IMAGE,
    grey_image,
    passes=lambda work: 0,
    source_only=True,
    title="Brightness",
)
