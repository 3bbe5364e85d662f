"""The one-hidden-unit RBM at its maximum likelihood, on binary votes.

Such an RBM is a mixture of two classes of pixels, within which the sources vote independently (Borisov et
al., Section 3.2). A source that votes at random is as likely to vote in either class, and so gets no weight.
"""

import numpy as np
import scipy

from whyserve.core.types import Floats
from whyserve.explain.fusion.rbm import Rbm, is_inverted
from whyserve.explain.fusion.spec import Combination, FusionContext, FusionSpec, SourceMaps

TOP_SHARE = 0.2
_MOST_STEPS = 500
_TOLERANCE = 1e-5


def votes(visible: Floats) -> Floats:
    """[pixels, sources]: 1 where a pixel is in a source's top 20%. Ties at the cut stay out, unless all would."""
    cut = np.quantile(visible, 1 - TOP_SHARE, axis=0)
    return ((visible > cut) | (visible == visible.max(0))).astype(float)


def fit_em(binary: Floats) -> Rbm:
    """Expectation maximisation, from each pixel's share of the votes."""
    expit, logit, hidden = scipy.special.expit, scipy.special.logit, binary.mean(1)
    for _ in range(_MOST_STEPS):
        # One vote each way is added, so that two sources that always agree get finite weights.
        on = (hidden @ binary + 1) / (hidden.sum() + 2)
        off = ((1 - hidden) @ binary + 1) / ((1 - hidden).sum() + 2)
        prior = (hidden.sum() + 1) / (len(hidden) + 2)
        machine = Rbm(logit(on) - logit(off), float(logit(prior) + np.log((1 - on) / (1 - off)).sum()))
        previous, hidden = hidden, expit(binary @ machine.weights + machine.hidden_bias)
        if np.abs(hidden - previous).max() < _TOLERANCE:
            break
    return machine


def rbm_robust(sources: SourceMaps, context: FusionContext) -> Combination:
    weights = fit_em(votes(sources.visible)).weights
    flipped = is_inverted(sources.visible @ weights, sources.visible.mean(1))
    # A source that disagrees with the rest is ignored, not inverted: it may be the one that is right.
    weights = (-weights if flipped else weights).clip(0)
    if not weights.any():
        weights = np.ones_like(weights)
    return Combination(sources.visible @ weights, weights, {"flipped": flipped, "top_share": TOP_SHARE})


SPEC = FusionSpec("rbm_robust", rbm_robust)
