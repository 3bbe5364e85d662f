"""A Bernoulli RBM with one hidden unit, fitted to one image's pixels.

`visible` is [pixels, sources] in [0, 1] throughout.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from whyserve.core.plan import Plan
from whyserve.core.types import Floats
from whyserve.explain.fusion.spec import Combination, FusionContext, FusionSpec, SourceMaps

# The paper's settings for CIFAR-10 and ImageNet.
BATCH, RATE, EPOCHS = 35, 0.001, 250
FLOW_PIXELS = 2048
FLIP_SHARE = 0.05
_SKLEARN_FIT_PASSES = 5000  # Its time grows with the pixels, as a pass's does.


class Rbm(NamedTuple):
    weights: Floats  # [sources]
    hidden_bias: float

    def hidden(self, visible: Floats) -> Floats:
        """P(h = 1 | pixel), as [pixels]."""
        return scipy.special.expit(visible @ self.weights + self.hidden_bias)

    def flipped(self) -> "Rbm":
        """The same distribution with the hidden unit's two states swapped."""
        return Rbm(-self.weights, -self.hidden_bias)


def fit_sklearn(visible: Floats, seed: int, check_cancelled: Callable[[], None] = lambda: None) -> Rbm:
    """The plain definition: persistent contrastive divergence, as the paper ran it. `check_cancelled` may raise."""
    from sklearn.neural_network import BernoulliRBM

    class Pulsing(np.random.RandomState):
        """The fit takes no callback, but it draws random numbers in every step."""

        def uniform(self, *arguments: Any, **keywords: Any) -> Any:
            check_cancelled()
            return super().uniform(*arguments, **keywords)

    state = Pulsing(np.random.MT19937(seed))
    machine = BernoulliRBM(n_components=1, batch_size=BATCH, learning_rate=RATE, n_iter=EPOCHS, random_state=state)
    machine.fit(visible)
    return Rbm(machine.components_[0], float(machine.intercept_hidden_[0]))


def fit_flow(visible: Floats, seed: int) -> Rbm:
    """Follow the path that `fit_sklearn`'s updates take on average, as an ODE from zero."""
    pixels, sources = visible.shape
    mean, sample = visible.mean(0), visible
    if pixels > FLOW_PIXELS:
        sample = visible[np.random.default_rng(seed).choice(pixels, FLOW_PIXELS, replace=False)]
        # The weights grow from small differences between means, which a sample's own mean would swamp.
        sample = sample - sample.mean(0) + mean

    def velocity(_: float, state: Floats) -> Floats:
        return likelihood_gradient(sample, state[:sources], state[sources:-1], state[-1])

    start, duration = np.zeros(2 * sources + 1), RATE * EPOCHS * math.ceil(pixels / BATCH)
    path = scipy.integrate.solve_ivp(velocity, (0, duration), start, method="LSODA", rtol=1e-4, atol=1e-6)
    return Rbm(path.y[:sources, -1], float(path.y[-1, -1]))


def likelihood_gradient(visible: Floats, weights: Floats, visible_bias: Floats, hidden_bias: float) -> Floats:
    """The gradient of the mean log-likelihood by (W, a, b). With one hidden unit it has a closed form."""
    expit = scipy.special.expit
    hidden = expit(visible @ weights + hidden_bias)
    prior = expit(hidden_bias + (np.logaddexp(0, visible_bias + weights) - np.logaddexp(0, visible_bias)).sum())
    on, off = prior * expit(visible_bias + weights), (1 - prior) * expit(visible_bias)
    return np.concatenate([hidden @ visible / len(visible) - on, visible.mean(0) - on - off, [hidden.mean() - prior]])


def is_inverted(values: Floats, guide: Floats) -> bool:
    """Flip detection: do the top and bottom 5% of a map oppose the guide's more than they agree?"""

    def extremes(map_: Floats) -> Floats:
        low, high = np.quantile(map_, [FLIP_SHARE, 1 - FLIP_SHARE])
        return (map_ >= high).astype(float) - (map_ <= low)

    return bool(extremes(values) @ extremes(guide) < 0)


def hidden_probability(
    sources: SourceMaps, context: FusionContext, needs_flip: Callable[[Floats], bool]
) -> Combination:
    """P(h = 1 | pixel), by the context's solver."""
    if context.solver == "flow":
        machine = fit_flow(sources.visible, context.seed)
    else:
        machine = fit_sklearn(sources.visible, context.seed, context.check_cancelled)
    if flipped := needs_flip(machine.hidden(sources.visible)):
        machine = machine.flipped()
    settings = {"solver": context.solver, "batch_size": BATCH, "learning_rate": RATE, "epochs": EPOCHS}
    return Combination(machine.hidden(sources.visible), machine.weights, {"flipped": flipped, **settings})


def fit_passes(plan: Plan) -> int:
    return _SKLEARN_FIT_PASSES * (plan.rbm_solver == "sklearn")


def rbm(sources: SourceMaps, context: FusionContext) -> Combination:
    return hidden_probability(sources, context, lambda values: is_inverted(values, sources.visible.mean(1)))


SPEC = FusionSpec("rbm", rbm, fit_passes)
