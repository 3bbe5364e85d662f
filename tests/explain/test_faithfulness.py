import numpy as np
import pytest

from whyserve.core.types import MOST_SCORE_STEPS as STEPS
from whyserve.explain.faithfulness import Scorer, ranks, score_passes

IMAGE = np.zeros((1, 32, 32), np.float32)
IMAGE[:, 8:16, 8:24] = 1
PATCH = IMAGE[0] == 1  # an eighth of the pixels, so the mean colour is 1/8


def reads_the_patch(images):
    return (images[:, 0, PATCH].mean(1) - 1 / 8) / (7 / 8)


@pytest.mark.parametrize("size", [(9, 9), (191, 183), (33, 35, 37)])
def test_two_steps_give_the_closed_form_of_a_linear_model_in_six_passes(size):
    """The output is the share of the bright half that is left. Its own map removes it all by the middle step."""
    image, counted = np.zeros((1, *size)), []
    image[0, : size[0] // 2] = 1

    def share(images):
        counted.append(len(images))
        return (images * image).reshape(len(images), -1).sum(1) / image.sum()

    scorer = Scorer(share, image, baseline=np.zeros_like(image), steps=2, at_image=1)
    own, random = scorer.scores(image[0]), scorer.random_scores(np.random.default_rng(0))
    assert (own.insertion, own.deletion, own.irof) == pytest.approx((0.75, 0.25, 0.75), abs=0.05)
    assert (random.insertion, random.deletion) == pytest.approx((0.5, 0.5), abs=0.1)
    assert sum(counted) == score_passes(1, 2) == 6


def test_the_true_map_beats_a_random_one_which_beats_the_reversed_one():
    scorer = Scorer(reads_the_patch, IMAGE)
    maps = (IMAGE[0], np.random.default_rng(0).random((32, 32)), -IMAGE[0])
    true, random, reverse = map(scorer.scores, maps)
    assert (true.deletion, true.insertion) == pytest.approx((1 / 16, 15 / 16))
    assert (reverse.deletion, reverse.insertion) == pytest.approx((15 / 16, 1 / 16))
    assert (random.deletion, random.insertion) == pytest.approx((0.5, 0.5), abs=0.05)
    assert true.irof > 0.9 > random.irof > 0.1 > reverse.irof


def test_the_merit_is_insertion_minus_deletion():
    assert Scorer(reads_the_patch, IMAGE).merit(IMAGE[0]) == pytest.approx(15 / 16 - 1 / 16)


@pytest.mark.parametrize("chunk", [1, 5])
def test_curves_run_from_one_whole_image_to_the_other_and_those_two_pass_only_once(chunk):
    image, passed = np.random.default_rng(0).random((3, 8, 8)), []

    def share_shown(images):
        passed.extend(shares := (images == image).mean((1, 2, 3)))
        return shares**2

    scorer = Scorer(share_shown, image, chunk)
    for values in image:
        scores = scorer.scores(values)
        assert [scores.insertion, scores.deletion] == pytest.approx([1 / 3 + 1 / (6 * STEPS**2)] * 2)
    assert (passed.count(0), passed.count(1)) == (1, 1)


def test_ties_fall_the_same_way_each_time_but_not_in_raster_order():
    places = ranks(np.zeros((32, 32)))
    np.testing.assert_array_equal(places, ranks(np.ones((32, 32))))
    assert abs(np.corrcoef(places.ravel(), np.arange(1024))[0, 1]) < 0.1
