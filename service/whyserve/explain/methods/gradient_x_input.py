"""Gradient times input (Shrikumar et al. 2016), with the input measured from its own mean."""

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability


def gradient_x_input(explicand: Explicand, plan: Plan) -> Maps:
    """(x - x̄) · ∇f(x), where x̄ is the image's mean colour. From black, a dark lesion could never count."""
    x = explicand.network.tensor(explicand.x)
    return Maps(explicand.of_gradients((x - x.mean([*range(1, x.ndim)], keepdim=True)).mul))


SPEC = MethodSpec(
    "gradient_x_input",
    gradient_x_input,
    passes=lambda work: 1 + work.outputs,
    needs=(Capability.GRADIENTS,),
    pixels_only=True,
    one_gradient=True,
    title="Contrast that counts",
)
