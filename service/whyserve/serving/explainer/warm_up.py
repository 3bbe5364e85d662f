"""A small explanation at start-up, so that the first caller does not pay for imports and the choice of kernels."""

import math

import numpy as np

from whyserve.core.options import ExplainOptions
from whyserve.explain.engine import explain
from whyserve.explain.planning import offers, resolve
from whyserve.explain.superpixels import superpixels
from whyserve.images.image import Image
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Frame
from whyserve.model.bundle.manifest import Manifest
from whyserve.model.network import Network


def warm_up(network: Network, manifest: Manifest) -> None:
    steps = manifest.input
    ramp = steps.from_unit(np.linspace(0, 1, math.prod(steps.shape), dtype=np.float32).reshape(steps.shape))
    options = {
        "samples": min(network.chunk, 32),
        "occlusion_window": max(steps.size),
        "include": "none",
        "fuse": ["deeplift" if "deeplift" in offers(manifest).methods else "occlusion", "image"],
        "latents": [0] if manifest.latents else None,
    }
    sample = steps(Frame([Image(ramp)]), ReadOptions(prepared_range=steps.range))
    for each in (options, {"preset": "quick"})[: 1 + ("grad_cam" in offers(manifest).methods)]:
        explain(network, sample, resolve(ExplainOptions.parse(each), manifest))
    # LIME and the scores, which use superpixels, would take hundreds of passes.
    superpixels(np.linspace(0, 1, 64).reshape(1, 8, 8), 4)
