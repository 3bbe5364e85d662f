"""What each preset asks of a model. Every option that a request gives overrides it.

`standard` is sized by the model's counted multiply-adds and never by a clock, so it is the same on every machine.
"""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from whyserve.core.options import ExplainOptions
from whyserve.core.types import IMAGE, MOST_SCORE_STEPS
from whyserve.model.bundle.manifest import Capability, Manifest, MapChoice

if TYPE_CHECKING:
    from whyserve.explain.planning import Offers

FUSION = "rbm"
# The defaults are spelt out, so that a new method changes no default answer.
_PAPER_METHODS = ("expected_gradients", "occlusion")  # Klein et al.
_OWN_OPTIONS = {
    "expected_gradients": {"samples"},
    "occlusion": {"occlusion_window", "occlusion_stride", "occlusion_baseline"},
}
# Borisov et al., Table 2.
PAPER_SOURCES = (
    "gradient_shap",
    "deeplift",
    "lime",
    "saliency",
    "smoothgrad",
    "integrated_gradients",
    "guided_backprop",
    IMAGE,
)
_BLACK_BOX_SOURCES = ("occlusion", "lime")

# In multiply-adds a pass. Up to this, the paper's thousands of passes take seconds: `retina` has 27 million.
_SMALL_MODEL = 2**26
_COARSE_STEPS, _FEWEST_STEPS = 3, 2


class Standard(BaseModel):
    """What a model's default answer holds."""

    methods: list[str]
    fuse: list[str]
    main: str = Field(description="The method or fusion whose map is the main one.")
    score_steps: int


def is_small(manifest: Manifest) -> bool:
    return manifest.multiply_adds is not None and manifest.multiply_adds <= _SMALL_MODEL


def maps_of(manifest: Manifest) -> MapChoice:
    """The bundle's own choice, or else the default for its family of networks."""
    able = manifest.capabilities
    if manifest.maps:
        return manifest.maps
    if Capability.GRADIENTS not in able:
        return MapChoice(sources=_BLACK_BOX_SOURCES, main=FUSION)
    if Capability.FEATURE_MAP not in able:
        return MapChoice(sources=("gradient_x_input", "saliency"), main=FUSION)
    if Capability.ATTENTION in able:
        return MapChoice(sources=("attention", "layer_cam"), main="attention")
    if manifest.feature_layer and manifest.feature_layer.layout == "tokens":
        return MapChoice(sources=("grad_cam", "grad_cam:2", "gradient_x_input"), main=FUSION)
    return MapChoice(sources=("layer_cam", "layer_cam:2", "layer_cam:3"), main=FUSION)


def standard_of(manifest: Manifest) -> Standard:
    choice, has_gradients = maps_of(manifest), Capability.GRADIENTS in manifest.capabilities
    if is_small(manifest):
        methods, steps = list(_PAPER_METHODS if has_gradients else _PAPER_METHODS[1:]), MOST_SCORE_STEPS
    else:
        # DeepLIFT gives all three paths from one gradient an output, and its values add up for the decision plot.
        methods = ["deeplift"] * ({Capability.LATENTS, Capability.RELU_MODULES} <= manifest.capabilities)
        steps = _FEWEST_STEPS
    methods = list(dict.fromkeys([*methods, choice.sources[0]]))
    return Standard(methods=methods, fuse=list(choice.sources), main=choice.main, score_steps=steps)


def quick_methods(options: ExplainOptions, offered: "Offers") -> list[str]:
    """The map that `quick` takes from the prediction's own pass, if the request leaves that to the preset."""
    is_wanted = options.preset == "quick" and options.methods is None
    return ["attention" if "attention" in offered.methods else "grad_cam"] * is_wanted


def preset_defaults(options: ExplainOptions, offered: "Offers", standard: Standard) -> dict[str, Any]:
    """The parts of a plan that depend on the preset."""
    first_fusion = next(iter(options.fusion), FUSION)
    if options.preset == "standard":
        steps = min(standard.score_steps, _COARSE_STEPS) if options.methods and not options.fusion else None
        # An option that only one method uses asks for that method.
        tuned = [
            name for name, own in _OWN_OPTIONS.items() if name in offered.methods and own & options.model_fields_set
        ]
        return {
            **standard.model_dump(),
            "methods": [*(name for name in tuned if name not in standard.methods), *standard.methods],
            "score_steps": steps or standard.score_steps,
            # Pooled patches see little beyond their own squares, so tracing them back would only double the time.
            "concepts_on_pixels": "attention" not in offered.methods,
            "scores_main_only": options.methods is None and standard.score_steps < MOST_SCORE_STEPS,
            # The bundle's main map was chosen among its own maps, and says nothing of a caller's fusion.
            "main": standard.main if options.fuse is None and first_fusion == FUSION else first_fusion,
        }
    sources = [name for name in PAPER_SOURCES if name in (IMAGE, *offered.methods)]
    return {
        "methods": quick_methods(options, offered) or [name for name in _PAPER_METHODS if name in offered.methods],
        "fuse": sources if "saliency" in sources else _BLACK_BOX_SOURCES,
        "main": first_fusion,
        "score_steps": MOST_SCORE_STEPS,
        "concepts_on_pixels": options.preset == "full",
    }
