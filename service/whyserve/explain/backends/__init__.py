"""Model backends: the ways to run a bundle for attribution, and what each can do.

The gateway reads this table too, so a backend's module is named here, and imported only when a model is loaded.
"""

from collections.abc import Callable
from enum import Enum
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from whyserve.core.settings import Device
from whyserve.model.bundle.manifest import Manifest

if TYPE_CHECKING:
    from whyserve.explain.backends.base import Backend
    from whyserve.model.classifier import Classifier


class Capability(Enum):
    """What a backend may have beyond forward passes. The values are for messages."""

    GRADIENTS = "gradients"
    RELU_MODULES = "a network whose only activation is ReLU"
    FEATURE_MAP = "a spatial feature map"
    LATENTS = "a latent space"
    DECODER = "a decoder"


class BackendSpec(NamedTuple):
    module: str
    name: str  # of its class
    fits: Callable[[Manifest], bool]
    capabilities: Callable[[Manifest], set[Capability]]


def _native(manifest: Manifest) -> set[Capability]:
    latent = [Capability.LATENTS] * bool(manifest.latents) + [Capability.DECODER] * manifest.has_decoder
    return {Capability.GRADIENTS, Capability.RELU_MODULES, Capability.FEATURE_MAP, *latent}


def _lifted(manifest: Manifest) -> set[Capability]:
    relu = {Capability.RELU_MODULES} if manifest.lifted and manifest.lifted.relu_only else set()
    return {Capability.GRADIENTS, *relu, *([Capability.FEATURE_MAP] if manifest.feature_layer else [])}


# A bundle gets the first that fits.
BACKENDS = (
    BackendSpec("native", "NativeBackend", lambda manifest: manifest.architecture is not None, _native),
    BackendSpec("lifted", "LiftedBackend", lambda manifest: manifest.lifted is not None, _lifted),
    BackendSpec("base", "Backend", lambda manifest: True, lambda manifest: set()),
)


def _spec_for(manifest: Manifest) -> BackendSpec:
    return next(spec for spec in BACKENDS if spec.fits(manifest))


def capabilities(manifest: Manifest) -> set[Capability]:
    return _spec_for(manifest).capabilities(manifest)


def load_backend(classifier: "Classifier", device: Device) -> "Backend":
    spec = _spec_for(classifier.bundle.manifest)
    return getattr(import_module(f"{__name__}.{spec.module}"), spec.name)(classifier, device)
