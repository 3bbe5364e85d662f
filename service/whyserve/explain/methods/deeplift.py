"""DeepLIFT (Shrikumar et al. 2017)."""

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability


def deeplift(explicand: Explicand, plan: Plan) -> Maps:
    """DeepLIFT's attributions, by its rescale rule."""
    from whyserve.explain.hooks import by_captum

    values = by_captum("DeepLift", explicand, baselines=explicand.network.tensor(explicand.baseline)[None])
    return Maps(values, explicand.describe_baseline(), explicand.at(explicand.baseline))


SPEC = MethodSpec(
    "deeplift",
    deeplift,
    passes=lambda work: 4 * work.outputs,  # the image and the baseline, both ways
    needs=(Capability.GRADIENTS, Capability.RELU_MODULES),
    title="Difference from blank",
)
