import numpy as np
import pytest

from tests.support import EXAMPLES

ALONE = {"paths": "image_to_prediction", "include": "none", "concepts": 0}


def size(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    ("method", "samples"),
    [
        ("expected_gradients", 40),
        ("expected_gradients", 200),
        ("expected_gradients", 700),
        ("gradient_shap", 1),
        ("smoothgrad", 1),
    ],
)
def test_the_standard_error_is_the_spread_between_seeds(digits, method, samples):
    maps = [
        digits.explain(EXAMPLES[0], methods=method, samples=samples, seed=seed, **ALONE).attributions[0]
        for seed in range(12)
    ]
    spread = size(np.std([each.values for each in maps], 0, ddof=1))
    assert 0.7 < size([each.standard_error for each in maps]) / spread < 1.5


def test_an_exact_method_and_a_single_sample_have_no_standard_error(digits):
    result = digits.explain(
        EXAMPLES[0], methods="integrated_gradients,occlusion,expected_gradients", samples=1, **ALONE
    )
    assert [(each.standard_error, each.parameters.get("bfloat16", False)) for each in result.attributions] == [
        (None, False)
    ] * 3


@pytest.mark.parametrize(("samples", "is_rounded"), [(50, True), (10_000, False)])
def test_rounding_stays_under_a_tenth_of_the_standard_error(digits, monkeypatch, samples, is_rounded):
    """A processor without bfloat16 emulates it."""
    options, maps = {"methods": "expected_gradients", "samples": samples, **ALONE}, []
    for can_round in (True, False):
        monkeypatch.setattr("whyserve.model.network.has_bfloat16", lambda answer=can_round: answer)
        maps += digits.explain(EXAMPLES[1], **options).attributions
    rounded, exact = maps
    assert (rounded.parameters["bfloat16"], exact.parameters["bfloat16"]) == (is_rounded, False)
    assert (size(rounded.values - exact.values) > 0) == is_rounded
    assert size(rounded.values - exact.values) < 0.1 * exact.standard_error
