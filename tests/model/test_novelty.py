import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis

import whyserve
from tests.support import AS_IT_IS, EXAMPLES, bars, spotted, write_folders
from tests.workflows.importing import networks
from whyserve.model import novelty
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.novelty import feature_rows, with_mean_outputs
from whyserve.model.session import Graph


def warns(model, image):
    return "out_of_distribution" in {warning.code for warning in model.predict(image).warnings}


def rows(images):
    return np.array([novelty.statistics(image) for image in images])


def test_the_distance_is_mahalanobis():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 3)) @ np.array([[1, 0.5, 0], [0, 2, 0.3], [0, 0, 0.5]])
    point = np.array([2.0, -3, 1])
    expected = mahalanobis(point, rows.mean(0), np.linalg.inv(np.cov(rows.T)))
    assert novelty.Gaussian.fit(rows).distance(point) == pytest.approx(expected, rel=0.01)


def test_about_one_in_a_hundred_unseen_images_passes_the_threshold():
    gaussian, threshold = novelty.calibrate(rows(bars(600).images), None)
    distances = gaussian.distance(rows(bars(1500, seed=1).images))
    assert 0.001 < np.mean(distances > threshold) < 0.03


def test_copies_within_a_group_do_not_tighten_the_threshold():
    images = rows(bars(30).images).repeat(10, 0)
    assert novelty.calibrate(images, np.arange(30).repeat(10))[1] > 1.3 * novelty.calibrate(images, None)[1]


def test_too_few_images_give_no_threshold():
    assert novelty.calibrate(rows(bars(19).images), None) is None


def test_digits_warns_of_blank_noisy_and_inverted_images_and_not_of_digits(digits):
    digit = digits.predict(EXAMPLES[0], include="input").input
    assert not any(warns(digits, path) for path in EXAMPLES)
    assert all(warns(digits, image) for image in (0 * digit, np.random.default_rng(0).random((32, 32)), 1 - digit))
    assert digits.explain(1 - digit, methods="none", fusion="none").warnings[0].code == "out_of_distribution"


def test_the_features_are_the_networks_mean_activations(spots, spots_folder):
    bundle, images = open_bundle(spots_folder), spotted(3).images / np.float32(255)
    graph = Graph(with_mean_outputs(bundle.read("encoder.onnx"), bundle.manifest.novelty_tensors))
    inputs, layers = spots.encoder.normalise(torch.tensor(images)), spots.encoder.backbone
    expected = torch.cat([layers[:end](inputs).mean((2, 3)) for end in (3, 6)], 1).sqrt()
    np.testing.assert_allclose(feature_rows(graph.outputs(images)[1:]), expected, atol=1e-3)


@pytest.mark.parametrize("family", ["resnet", "vit"])
def test_an_import_warns_by_its_features_of_other_images_and_seldom_of_its_own(family, tmp_path):
    data = write_folders(bars(150, 64), tmp_path / "data")
    options = {"size": 64, "channels": 3, "labels": list("abc"), "concepts": 0, "out": tmp_path / "out"}
    model = whyserve.from_torch(networks.build(family), data=data, choose_maps=False, **options, **AS_IT_IS)
    assert len(open_bundle(tmp_path / "out").manifest.novelty_tensors) == 5
    assert np.mean([warns(model, image) for image in bars(60, 64, seed=1).images]) < 0.1
    assert all(warns(model, image) for image in 255 - bars(12, 64, seed=2).images)
