"""The attribution methods, one file each.

The gateway reads their specs, so a method's file imports PyTorch only inside its functions.
"""

from importlib import import_module

from whyserve.core.plan import Plan
from whyserve.core.types import split_setting
from whyserve.explain.methods.spec import MethodSpec, Workload

_MODULES = (
    "expected_gradients",
    "integrated_gradients",
    "occlusion",
    "gradient_shap",
    "deeplift",
    "lime",
    "saliency",
    "smoothgrad",
    "guided_backprop",
    "grad_cam",
    "layer_cam",
    "gradient_x_input",
    "attention",
    "image",
)

METHODS: dict[str, MethodSpec] = {
    spec.name: spec for spec in (import_module(f"{__name__}.{module}").SPEC for module in _MODULES)
}


def find_method(name: str) -> tuple[MethodSpec, int | None]:
    """The method and the setting that a plan's name stands for, such as `lime:10`."""
    method, setting = split_setting(name)
    return METHODS[method], setting


def method_passes(plan: Plan, size: tuple[int, ...], spacing: list[float] | None = None) -> dict[str, int]:
    """An estimate for each method that runs on pixels. Of those that share one gradient, only the dearest counts."""
    found = {name: (*find_method(name), len(outputs)) for name, outputs in plan.pixel_work().items()}
    passes = {
        name: method.passes(Workload(plan, size, count, setting, spacing))
        for name, (method, setting, count) in found.items()
    }
    sharing = sorted((name for name in found if found[name][0].one_gradient), key=lambda name: -passes[name])
    return passes | dict.fromkeys(sharing[1:], 0)


def head_passes(plan: Plan) -> int:
    """An estimate for latent_to_prediction, whose passes go through the head alone."""
    latents, classes = plan.head_shape
    methods = map(find_method, plan.methods if "latent_to_prediction" in plan.paths else ())
    return sum(
        method.passes(Workload(plan, (latents,), classes, setting))
        for method, setting in methods
        if not method.pixels_only
    )
