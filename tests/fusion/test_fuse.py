import numpy as np
import pytest

from whyserve.fusion.fuse import fuse, gather
from whyserve.schema.methods import FUSIONS


def noisy_views(size=48):
    truth = np.zeros((size, size))
    truth[10:22, 20:32] = 1
    rng = np.random.default_rng(0)
    return truth, {f"view{number}": 10**number * (truth + rng.normal(0, 0.3, truth.shape)) for number in range(5)}


@pytest.mark.parametrize(("name", "solver"), [*((name, "flow") for name in FUSIONS), ("rbm", "sklearn")])
def test_a_fusion_finds_what_noisy_sources_agree_on(name, solver):
    truth, maps = noisy_views()
    fused = fuse(name, gather(maps), solver)
    assert truth.ravel()[np.argsort(-fused.values.ravel())[:144]].mean() > 0.97
    assert (fused.values.min(), fused.values.max()) == (0, 1)
    assert sum(fused.weights.values()) == pytest.approx(1)
    assert fused.parameters["flipped"] is (name == "rbm")


def test_sources_are_clipped_and_scaled_and_constant_ones_dropped():
    sources = gather({"a": np.array([[-3, 1, 4.0]]), "flat": np.ones((1, 3)), "negative": -np.arange(3.0)[None]})
    assert (sources.names, sources.dropped) == (["a"], ["flat", "negative"])
    np.testing.assert_allclose(sources.visible, [[0], [0.25], [1]])


def test_mean_and_variance_match_hand_computed_values():
    sources = gather({"a": np.array([[0, 1, 1, 0.5]]), "b": np.array([[0, 1, 0, 0.5]])})
    np.testing.assert_allclose(fuse("mean", sources).values, [[0, 1, 0.5, 0.5]])
    # ε = 5, so the raw values are 0, 1/5, 0.5/5.5 and 0.5/5.
    np.testing.assert_allclose(fuse("variance", sources).values, [[0, 1, 5 / 11, 0.5]])


@pytest.mark.parametrize("name", FUSIONS)
def test_one_source_keeps_its_order_and_none_gives_a_blank_map(name):
    values = np.random.default_rng(0).random((8, 8)) ** 3
    np.testing.assert_array_equal(fuse(name, gather({"only": values})).values.argsort(None), values.argsort(None))
    assert not fuse(name, gather({"flat": np.zeros((8, 8))})).values.any()
