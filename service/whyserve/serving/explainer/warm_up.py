"""A small explanation at start-up, so that the first caller does not pay for imports and the choice of kernels."""

import numpy as np

from whyserve.core.options import ExplainOptions
from whyserve.explain.backends.base import Backend
from whyserve.explain.engine import explain
from whyserve.explain.planning import offers, resolve
from whyserve.explain.superpixels import superpixels
from whyserve.images.decode import decode
from whyserve.images.prepare import prepare
from whyserve.model.engines.gradient_graph import FEWEST_POINTS


def warm_up(backend: Backend) -> None:
    manifest, ramp = backend.manifest, np.linspace(0, 1, 64).reshape(8, 8)
    options = {
        "samples": min(backend.chunk, FEWEST_POINTS - 1),
        "occlusion_window": manifest.input.size,
        "include": "none",
        "fuse": ["deeplift" if "deeplift" in offers(manifest).methods else "occlusion", "image"],
        "latents": [0] if manifest.latents else None,
    }
    scan = prepare(decode(ramp), manifest.input)
    for each in (options, {"preset": "quick"})[: 1 + ("grad_cam" in offers(manifest).methods)]:
        explain(backend, scan, resolve(ExplainOptions.parse(each), manifest))
    superpixels(ramp[None], 4)  # LIME and the scores, which use them, would take hundreds of passes.
