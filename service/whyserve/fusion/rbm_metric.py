"""The RBM, flipped or not by whichever the model finds more faithful."""

from whyserve.fusion import rbm
from whyserve.fusion.sources import Sources
from whyserve.fusion.spec import Context, FusionSpec, Outcome
from whyserve.metrics.faithfulness import MERIT_PASSES
from whyserve.schema.arrays import Floats


def rbm_metric(sources: Sources, context: Context) -> Outcome:
    def scores_better_inverted(values: Floats) -> bool:
        return bool(context.merit(-values.reshape(sources.shape)) > context.merit(values.reshape(sources.shape)))

    return rbm.fitted(sources, context, scores_better_inverted)


SPEC = FusionSpec("rbm_metric", rbm_metric, lambda plan: rbm.fit_passes(plan) + 2 * MERIT_PASSES)
