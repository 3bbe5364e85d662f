import numpy as np

from tests.support import find
from whyserve.render.figures.decision import decision_of


def test_lines_run_from_the_base_values_to_the_logits_by_rising_importance(tiny, bar):
    result = tiny.explain(bar, methods="occlusion,integrated_gradients", paths="latent_to_prediction")
    decision, found = decision_of(result), find(result, "latent_to_prediction", "integrated_gradients")
    np.testing.assert_allclose(decision.lines[:, 0], found.base_values)
    np.testing.assert_allclose(decision.lines[:, -1], result.prediction.logits, atol=found.completeness_error + 1e-4)
    steps = np.abs(np.diff(decision.lines)).sum(0)
    assert (np.diff(steps) >= 0).all()
    np.testing.assert_allclose(np.diff(decision.lines)[:, -1], found.values[:, decision.order[0]], atol=1e-5)
