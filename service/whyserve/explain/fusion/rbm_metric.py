"""The RBM, flipped or not by whichever the model finds more faithful."""

from whyserve.core.types import Floats
from whyserve.explain.faithfulness import MERIT_PASSES
from whyserve.explain.fusion import rbm
from whyserve.explain.fusion.spec import Combination, FusionContext, FusionSpec, SourceMaps


def rbm_metric(sources: SourceMaps, context: FusionContext) -> Combination:
    def scores_better_inverted(values: Floats) -> bool:
        return bool(context.merit(-values.reshape(sources.shape)) > context.merit(values.reshape(sources.shape)))

    return rbm.hidden_probability(sources, context, scores_better_inverted)


SPEC = FusionSpec("rbm_metric", rbm_metric, lambda plan: rbm.fit_passes(plan) + 2 * MERIT_PASSES)
