from dataclasses import replace

import numpy as np
import pytest

import whyserve
from tests.support import spots_recipe, spotted
from whyserve.model.bundle.membership import bloom_filter, trained_share
from whyserve.workflows.audit.background import background_mask
from whyserve.workflows.audit.run import audit
from whyserve.workflows.audit.stamps import find_stamp
from whyserve.workflows.training.pipeline import train

LETTER = np.kron([[1, 1, 1], [1, 0, 0], [1, 1, 0], [1, 0, 0]], np.ones((2, 2))).astype(bool)


def stamped(count, seed):
    """Only a letter, anywhere in the image, tells the classes apart. Returns its tops and lefts too."""
    data, corners = spotted(count, seed), np.random.default_rng(seed).integers(6, 34, (count, 2))
    labels = np.arange(count) // 6 % 2
    for row in np.flatnonzero(labels):
        top, left = corners[row]
        data.images[row, 0, top : top + 8, left : left + 6][LETTER] = 255
    return replace(data, labels=labels, classes=("plain", "stamped"), masks=None), corners


def framed(count, seed):
    """A subject in the middle of a dark ground. Only the ground's grain tells the classes apart."""
    data, rng = spotted(count, seed), np.random.default_rng(seed)
    labels = np.arange(count) // 6 % 2
    images = np.array([rng.integers(0, 3 + 28 * label, (1, 48, 48), dtype=np.uint8) for label in labels])
    images[..., 16:32, 16:32] = data.images[..., 16:32, 16:32] // 2 + 100
    return replace(data, images=images, labels=labels, classes=("smooth", "grainy"), masks=None)


def audited(data, out, model=None, training=None):
    model = model or whyserve.load(train(training, spots_recipe(), out / "model", "model").folder)
    return audit(model, model.description, data, out, training_images=model._bundle.manifest.training_images)


def test_a_stamp_inside_the_image_heads_the_suspects_with_its_place_and_its_removal(tmp_path):
    data, corners = stamped(48, 1)
    report = audited(data, tmp_path, training=stamped(240, 0)[0])
    first = report.concepts[0]
    assert (report.concept_suspects[0], first.evidence[0].kind) == (first.index, "stamp")
    for name, box in zip(first.stamp.images, first.stamp.boxes, strict=True):
        top, left = corners[int(name)]
        assert box == pytest.approx([left, top, left + 5, top + 7], abs=4)
    assert first.stamp.changed_predictions > len(first.stamp.images) / 2
    assert "mostly of class stamped" in first.evidence[0].sentence
    assert report.training_share == 0
    assert "The repeated pattern" in (tmp_path / "audit.html").read_text()


@pytest.mark.extended
def test_a_concept_on_the_background_is_a_suspect(tmp_path):
    first = audited(framed(48, 1), tmp_path, training=framed(120, 0)).concepts[0]
    assert first.evidence[0].kind == "background"
    assert first.on_background > 0.4


@pytest.mark.extended
def test_a_lesion_is_no_suspect_until_a_column_tracks_it_and_training_images_are_known(spots, tmp_path):
    data = spotted(360).select(np.arange(72))
    report = audited(data, tmp_path, spots)
    assert report.concept_suspects == []
    assert report.training_share == pytest.approx(0.7, abs=0.15)
    assert "are the model&#39;s training images" in (tmp_path / "audit.html").read_text()
    first = report.concepts[0]
    results = spots.explain(data.images, methods="none", fusion="none", concepts=99)
    items = [next(each for each in result.concepts.items if each.index == first.index) for result in results]
    without = np.argmax([each.logits_without for each in items], 1)
    assert first.changed_predictions == np.sum(without != [each.prediction.index for each in results])
    assert first.removed.accuracy == pytest.approx(np.mean(without == data.labels))
    levels = np.array([each.activation for each in items])
    high = levels > [np.median(levels[data.labels == label]) for label in data.labels]
    report = audited(replace(data, metadata={"scanner": np.where(high, "A", "B")}), tmp_path, spots)
    assert first.index in report.concept_suspects
    assert "scanner explains" in report.concepts[0].evidence[0].sentence


@pytest.mark.parametrize("size", [96, 224])
def test_a_stamp_scores_far_above_an_edge_that_repeats_as_closely(size):
    rng, letter = np.random.default_rng(0), np.kron(LETTER, np.ones((size // 96,) * 2)).astype(bool)
    peaks = rng.integers(size // 4, size // 2, (10, 2))
    edges, stamps = rng.integers(90, 100, (2, 10, 1, size, size), dtype=np.uint8)
    for (edge,), (stamp,), (top, left) in zip(edges, stamps, peaks // 2 * 2, strict=True):
        edge[top:] += 100
        stamp[top : top + len(letter), left : left + letter.shape[1]][letter] = 200
    along, found = find_stamp(edges, peaks), find_stamp(stamps, peaks)
    assert along is None or along.score < 0.2
    assert found.score > 0.5
    assert found.masks[stamps[found.images, 0] == 200].all()


def test_the_background_is_the_dark_or_white_ground_and_not_a_hole_in_the_subject():
    image = np.full((1, 96, 96), 0.03)
    image[:, 30:70, 20:76], image[:, 42:58, 40:56], image[:, :8] = 0.5, 0.02, 1
    mask = background_mask(image)
    assert mask[:20].all()
    assert not mask[28:72, 20:76].any()
    assert not background_mask(np.random.default_rng(0).uniform(0.4, 0.8, (3, 96, 96))).any()


@pytest.mark.parametrize("count", [600, 20_000])
def test_the_share_of_training_images_is_estimated_and_no_single_one_is_proved(count):
    images = np.random.default_rng(0).integers(0, 256, (count + 2000, 1, 4, 4), dtype=np.uint8)
    known = bloom_filter(images[:count])
    assert trained_share(known, images[:600]) == 1
    assert trained_share(known, images[count - 600 : count + 1400]) == pytest.approx(0.3, abs=0.08)
    assert trained_share(known, images[count:]) == trained_share(known, images[:1]) == 0
