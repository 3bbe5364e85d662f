import numpy as np
import pytest
from scipy.special import logit

from whyserve.explain.fusion import FUSIONS, guided, rbm_robust
from whyserve.explain.fusion.spec import FusionContext, gather


def agreement_with(truth):
    """A merit that stands in for the model's."""
    return lambda values: np.corrcoef(values.ravel(), truth.ravel())[0, 1]


def noisy_views(size=48):
    truth = np.zeros((size, size))
    truth[10:22, 20:32] = 1
    rng = np.random.default_rng(0)
    return truth, {f"view{number}": 10**number * (truth + rng.normal(0, 0.3, truth.shape)) for number in range(5)}


@pytest.mark.parametrize(("name", "solver"), [*((name, "flow") for name in FUSIONS), ("rbm", "sklearn")])
def test_a_fusion_finds_what_noisy_sources_agree_on(name, solver):
    truth, maps = noisy_views()
    fused = FUSIONS[name].fuse(gather(maps), FusionContext(agreement_with(truth), solver))
    assert truth.ravel()[np.argsort(-fused.values.ravel())[:144]].mean() > 0.97
    assert (fused.values.min(), fused.values.max()) == (0, 1)
    assert sum(fused.weights.values()) == pytest.approx(1)
    assert fused.parameters["flipped"] is (name in ("rbm", "rbm_metric"))


def test_sources_are_clipped_and_scaled_and_constant_ones_dropped():
    sources = gather({"a": np.array([[-3, 1, 4.0]]), "flat": np.ones((1, 3)), "negative": -np.arange(3.0)[None]})
    assert (sources.names, sources.dropped) == (["a"], ["flat", "negative"])
    np.testing.assert_allclose(sources.visible, [[0], [0.25], [1]])


def test_mean_and_variance_match_hand_computed_values():
    sources = gather({"a": np.array([[0, 1, 1, 0.5]]), "b": np.array([[0, 1, 0, 0.5]])})
    np.testing.assert_allclose(FUSIONS["mean"].fuse(sources, FusionContext(np.sum)).values, [[0, 1, 0.5, 0.5]])
    # ε = 5, so the raw values are 0, 1/5, 0.5/5.5 and 0.5/5.
    np.testing.assert_allclose(FUSIONS["variance"].fuse(sources, FusionContext(np.sum)).values, [[0, 1, 5 / 11, 0.5]])


@pytest.mark.parametrize("name", FUSIONS)
def test_one_source_keeps_its_order_and_none_gives_a_blank_map(name):
    values = np.random.default_rng(0).random((8, 8)) ** 3
    np.testing.assert_array_equal(
        FUSIONS[name].fuse(gather({"only": values}), FusionContext(agreement_with(values))).values.argsort(None),
        values.argsort(None),
    )
    assert not FUSIONS[name].fuse(gather({"flat": np.zeros((8, 8))}), FusionContext(np.sum)).values.any()


def test_rbm_metric_follows_the_score_where_it_contradicts_the_sources():
    truth, maps = noisy_views()
    usual = FUSIONS["rbm"].fuse(gather(maps), FusionContext(np.sum))
    contrary = FUSIONS["rbm_metric"].fuse(gather(maps), FusionContext(agreement_with(-truth)))
    np.testing.assert_allclose(contrary.values, 1 - usual.values, atol=1e-9)


def test_em_recovers_the_log_odds_of_the_model_that_made_the_votes():
    rng = np.random.default_rng(0)
    on, off = np.array([0.9, 0.7, 0.6, 0.8, 0.2]), np.array([0.05, 0.1, 0.2, 0.3, 0.2])
    hidden = rng.random((40_000, 1)) < 0.2
    machine = rbm_robust.fit_em((rng.random((40_000, 5)) < np.where(hidden, on, off)).astype(float))
    np.testing.assert_allclose(machine.weights, logit(on) - logit(off), atol=0.15)


def test_rbm_robust_gives_fifteen_noise_maps_little_weight():
    maps = noisy_views()[1]
    noise = {f"noise{n}": values for n, values in enumerate(np.random.default_rng(1).normal(size=(15, 48, 48)))}
    clean, noisy = (FUSIONS["rbm_robust"].fuse(gather(each), FusionContext(np.sum)) for each in (maps, maps | noise))
    assert sum(noisy.weights[name] for name in noise) < 0.1
    assert np.corrcoef(clean.values.ravel(), noisy.values.ravel())[0, 1] > 0.99


def test_the_guided_search_finds_a_mix_that_beats_each_source_and_their_mean():
    signed = np.random.default_rng(0).normal(size=(500, 6))
    merit = agreement_with(signed @ [0, 0.7, 0, 0, 0.3, 0])
    weights, candidates = guided.search(signed, merit)
    assert merit(signed @ weights) > max(map(merit, [*signed.T, signed.mean(1)]))
    np.testing.assert_allclose(weights, [0, 0.7, 0, 0, 0.3, 0], atol=0.1)
    assert (weights.sum(), weights.min()) == pytest.approx((1, 0))
    assert candidates <= 1 + 6 + 12


def test_guided_draws_on_three_more_sources_unless_they_are_chosen_and_rbm_keeps_its_eight(tiny, bar):
    def sources(**options):
        result = tiny.explain(bar, methods="none", paths="image_to_prediction", include="none", **options)
        return {each.method: (set(each.weights), each.values) for each in result.attributions}

    both, alone = sources(fusion="rbm,guided"), sources(fusion="rbm")
    assert {"expected_gradients", "occlusion"} <= both["guided"][0] - both["rbm"][0]
    np.testing.assert_array_equal(both["rbm"][1], alone["rbm"][1])
    assert sources(fusion="guided", fuse="saliency,lime")["guided"][0] == {"saliency", "lime"}
