"""The table of attribution methods, and the names of the paths and fusions."""

from typing import Literal, NamedTuple, get_args

PathName = Literal["image_to_prediction", "latent_to_prediction", "image_to_latent"]
PixelPath = Literal["image_to_prediction", "image_to_latent"]
FusionName = Literal["rbm", "rbm_metric", "rbm_robust", "guided", "mean", "variance"]
Solver = Literal["flow", "sklearn"]

PATHS: tuple[PathName, ...] = get_args(PathName)
FUSIONS: tuple[FusionName, ...] = get_args(FusionName)


class Method(NamedTuple):
    # The module of whyserve.explain that has a function of the method's name. It is named, not
    # imported, so that the gateway can check options without loading PyTorch.
    module: str
    needs_gradients: bool


METHODS = {
    "expected_gradients": Method("gradients", True),
    "integrated_gradients": Method("gradients", True),
    "occlusion": Method("perturbation", False),
    "gradient_shap": Method("gradients", True),
    "deeplift": Method("hooked", True),
    "lime": Method("perturbation", False),
    "saliency": Method("gradients", True),
    "smoothgrad": Method("gradients", True),
    "guided_backprop": Method("hooked", True),
}

INTEGRATION_STEPS = 50
NOISY_SAMPLES = 32
LIME_SAMPLES = 256

# The grey image is a source for fusion, though it explains nothing by itself.
IMAGE = "image"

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


def split_setting(name: str) -> tuple[str, int | None]:
    """`lime:10` is LIME with 10 superpixels."""
    method, _, setting = name.partition(":")
    return method, int(setting) if setting else None
