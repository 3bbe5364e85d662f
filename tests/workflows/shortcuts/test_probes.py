import colorsys

import numpy as np
import pytest

from whyserve.workflows.shortcuts.background import background_mask
from whyserve.workflows.shortcuts.markers import erase, lift
from whyserve.workflows.shortcuts.probes import PROBES, apply

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("name", PROBES)
def test_a_probe_changes_each_slice_within_the_range_and_leaves_what_lies_outside_it(name):
    volume = np.zeros((3, 2, 33, 41), np.float32)
    volume[..., 8:24, 8:30] = RNG.uniform(0.3, 0.8, (3, 2, 16, 22))
    volume[..., 16, 16] = 3
    changed = apply({name: PROBES[name].strengths[2]}, volume, RNG)
    assert np.abs(changed - volume).max((0, 2, 3)).min() > 0.005
    assert (changed[..., 16, 16] >= 2).all()
    assert 0 <= changed.min() <= np.sort(changed, None)[-7] <= 1
    assert np.isfinite(apply({name: PROBES[name].strengths[2]}, np.zeros((3, 9, 9)), RNG)).all()


def test_the_hue_is_set_and_the_grey_level_kept():
    red, green = (np.tile(np.reshape(colorsys.hls_to_rgb(hue, 0.5, 0.8), (3, 1, 1)), (8, 8)) for hue in (0, 1 / 3))
    np.testing.assert_allclose(apply({"hue": 2 * np.pi / 3}, red, RNG), green, atol=1e-6)


@pytest.mark.parametrize("ink", [0, 1])
def test_a_mark_keeps_its_opacity_on_another_ground(ink):
    cover = np.zeros((1, 20, 20))
    cover[:, 5:9, 4:15] = 0.6
    donor, other = (level + cover * (ink - level) for level in (0.3, 0.7))
    marks = lift(donor, erase(donor, mask := cover[0] > 0), mask)
    np.testing.assert_allclose(marks.drawn_on(np.full_like(donor, 0.7)), other, atol=0.005)


def test_the_background_is_the_dark_or_white_ground_and_not_a_hole_in_the_subject():
    image = np.full((1, 96, 96), 0.03)
    image[:, 30:70, 20:76], image[:, 42:58, 40:56], image[:, :8] = 0.5, 0.02, 1
    mask = background_mask(image)
    assert mask[:20].all()
    assert not mask[29:71, 20:76].any()
    assert not background_mask(RNG.uniform(0.4, 0.8, (3, 96, 96))).any()
