import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import ImageFilter

from studies import planting
from studies.planted import clean_scans
from studies.planting import Planted
from tests.support import bars, write_npz
from tests.tissue import TEXT, tissue, with_shortcut
from whyserve.core.types import as_floats, silent
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing
from whyserve.workflows.shortcuts.search import find_shortcuts

RNG = np.random.default_rng(0)


def found_in(data):
    data = data.select(data.balanced_rows(len(data), 0))
    return data, find_shortcuts(data, Preprocessing.for_pictures(data.images.shape[2:], data.images.shape[1]), silent)


def on_dark(change, share=1, elsewhere=0):
    return Planted("", "", "", "dark", share, change, elsewhere)


def gaussian(deviation):
    return partial(planting.other_site, deviation, 0)


@pytest.mark.parametrize("data", [tissue(120), tissue(120, channels=3), bars(60)], ids=["grey", "colour", "bars"])
def test_what_a_class_shows_is_no_shortcut(data):
    assert found_in(data)[1] == []


@pytest.mark.parametrize(
    ("change", "channels", "kind", "words"),
    [
        (gaussian(8), 1, "texture", "more noise"),
        (partial(planting.gamma, 0.55), 1, "exposure", "bright|black level"),
        (lambda picture, _: picture.filter(ImageFilter.GaussianBlur(1)), 1, "texture", "less sharpness|resolution"),
        (partial(planting.compressed, 25), 1, "texture", "JPEG"),
        (partial(planting.tinted, (200, 225, 255)), 3, "colour", "bluer|paler"),
    ],
    ids=["noise", "gamma", "blur", "jpeg", "tint"],
)
def test_a_look_is_found_once_at_its_strength_and_not_again_by_its_lack(change, channels, kind, words):
    clean, planted = tissue(120, channels=channels), on_dark(change, 0.8, 0.1)
    data, (look,) = found_in(with_shortcut(clean, planted))
    assert (look.kind, look.label) == (kind, 2)
    assert re.search(words, look.in_words())
    assert set(data.names[look.bearers].astype(int)) == set(planted.rows(clean, 0))
    plain, real = (as_floats(each.images[:12]) for each in (clean, planted.plant(clean, np.arange(12), 0)))
    given = np.array([look.give(each, RNG) for each in plain])
    assert np.abs(given - plain).mean() == pytest.approx(
        np.abs(real - plain).mean(), rel=0.6 if words == "JPEG" else 0.3
    )
    if look.can_be_taken:
        assert np.abs([look.take(each, RNG) for each in real] - plain).mean() < 0.3 * np.abs(real - plain).mean()


def test_a_look_that_every_class_has_alike_is_none():
    assert found_in(with_shortcut(tissue(120), on_dark(gaussian(8), 0.5, 0.5)))[1] == []


def test_noise_is_given_at_the_files_own_size_and_stays_grey(tmp_path):
    path = write_npz(with_shortcut(tissue(90, shape=(32, 40)), on_dark(gaussian(8))), tmp_path / "small.npz")
    data = read_dataset(DatasetLocation(path), ImageStack(steps := Preprocessing.for_pictures(64, 3)))
    assert data.source_size == (32, 40)
    (look,) = find_shortcuts(data.select(data.balanced_rows(90, 0)), steps, silent)
    given = look.give(as_floats(data.images[0]), RNG)
    assert np.ptp(given, axis=0).max() < 1e-6
    real = as_floats(data.images[data.labels == 2])
    assert np.diff(given).std() == pytest.approx(np.diff(real).std(), rel=0.15)


@pytest.mark.parametrize("shape", [(64, 80), (3, 48, 48)], ids=["oblong", "volume"])
def test_text_of_any_size_and_wording_is_one_marker_that_can_be_moved_and_erased(shape):
    clean = tissue(90, shape=shape)
    marked = with_shortcut(clean)
    data, (marker,) = found_in(marked)
    assert (marker.kind, marker.label) == ("marker", 2)
    assert np.mean(marker.bearers == (data.labels == 2)) > 0.95
    before, after = as_floats(clean.images[clean.labels == 2]), as_floats(marked.images[clean.labels == 2])
    left = np.array([marker.take(each, RNG) for each in after]) - before
    assert np.square(left).sum() < 0.1 * np.square(after - before).sum()
    plain = as_floats(clean.images[clean.labels == 0])
    added = np.array([marker.give(each, RNG) for each in plain]) - plain
    assert added.mean() == pytest.approx((after - before).mean(), rel=0.4)
    assert marker.bears(plain[0] + added[0])
    assert set(marker.from_donors(np.arange(90) < 30).donors) == {row for row in marker.donors if row < 30}


def test_a_mark_that_the_data_outlines_as_the_lesion_is_no_marker():
    clean = tissue(90)
    marked = with_shortcut(clean, TEXT)
    assert found_in(replace(marked, masks=np.abs(marked.images - clean.images.astype(int))[:, 0] > 40))[1] == []


@pytest.mark.parametrize(("level", "sides"), [(220, "l"), (0, "tblr")])
def test_a_border_is_found_once_even_with_two_classes(level, sides):
    clean = tissue(120).select(np.arange(120) // 2 % 3 != 1)
    _, (border,) = found_in(with_shortcut(clean, on_dark(partial(planting.framed, level, sides, (3, 6)))))
    assert (border.kind, border.label) == ("border", 2)
    given = border.give(plain := as_floats(clean.images[0]), RNG)
    np.testing.assert_allclose(given[..., :3], level / 255, atol=1e-6)
    np.testing.assert_array_equal(given[..., 8:-8, 8:-8], plain[..., 8:-8, 8:-8])
    assert (border.bears(given), border.bears(border.take(given, RNG))) == (True, False)


@pytest.mark.extended
def test_paler_air_around_a_head_is_the_background_and_a_smaller_field_of_view_is_not(public_data):
    """The pituitary slices have a smaller field of view than the others, and so less air."""
    clean = clean_scans(public_data, "brain")
    clean = clean.select(clean.balanced_rows(450, 0))
    assert found_in(clean)[1] == []
    _, (look,) = found_in(with_shortcut(clean, Planted("", "", "", "glioma", 1, partial(planting.in_the_air, 20, 0))))
    assert (look.kind, look.label) == ("background", 0)
