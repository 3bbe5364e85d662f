import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.metrics import balanced_accuracy_score
from torch import nn

import whyserve
from tests.processes import WHYSERVE, Server
from tests.support import find
from whyserve.data.reading import Source, read_dataset
from whyserve.data.split import split
from whyserve.data.stack import ImageStack
from whyserve.training.recipe import read_recipe


@pytest.fixture(scope="module")
def retina():
    return whyserve.load("retina")


@pytest.fixture(scope="module")
def unseen(public_data):
    recipe = read_recipe("retina")
    data = read_dataset(Source(public_data / "oct/oct.npz"), ImageStack(128, 1, 0))
    parts = split(data, recipe.test_fraction, recipe.validation_fraction, recipe.split_seed)
    assert not set(parts.test.groups) & set(parts.train.groups)
    return parts.test


@pytest.fixture(scope="module")
def originals(public_data):
    paths = sorted((public_data / "oct/originals").glob("*/*.jpeg"))
    assert len(paths) == 12
    return paths


def warned(model, images, name):
    flags = [any(each.code == "out_of_distribution" for each in model.predict(image).warnings) for image in images]
    print(f"{name}: warned on {sum(flags)} of {len(flags)}")
    return np.mean(flags)


def test_retina_classifies_unseen_patients(retina, unseen):
    score = balanced_accuracy_score(unseen.labels, [retina.predict(image).prediction.index for image in unseen.images])
    assert score >= 0.8
    assert score == pytest.approx(retina.description.metrics["test"]["balanced_accuracy"])


def test_the_default_server_classifies_and_explains_original_jpegs(originals, tmp_path):
    with Server([*WHYSERVE, "serve"], tmp_path) as server:
        assert [each["name"] for each in server.http.get("/models").json()["models"]] == ["digits", "retina"]
        answers = [server.http.post("/predict?model=retina", content=path.read_bytes()).json() for path in originals]
        explained = server.http.post("/explain?model=retina", content=originals[0].read_bytes()).json()
    right = sum(
        answer["prediction"]["label"] == path.parent.name for answer, path in zip(answers, originals, strict=True)
    )
    print(f"originals: {right} of 12 right; explanation: {explained['provenance']['timings']}")
    assert right >= 10
    assert len(explained["attributions"]) == 25


def test_retina_warns_of_other_images_and_rarely_of_unseen_scans(retina, unseen, originals, public_data):
    others = {
        "digits": np.load(public_data / "mnist.npz")["test_images"][:1000],
        "CIFAR-10": np.load(public_data / "cifar10.npz")["test_images"][:1000],
        "skin, 64 px": np.load(public_data / "isic/isic.npz")["images"][::3],
        "skin originals": sorted((public_data / "isic/originals").glob("*/*.jp*g")),
    }
    for name, images in others.items():
        assert warned(retina, images, name) >= 0.95
    assert warned(retina, unseen.images, "unseen scans") <= 0.05
    assert warned(retina, originals, "original scans") <= 0.05


def test_the_flow_solver_ranks_pixels_as_scikit_learn_does_at_128_px(retina, originals):
    def fused(image, solver):
        result = retina.explain(image, methods="none", include="none", rbm_solver=solver)
        return find(result, "image_to_prediction", "rbm").values.ravel()

    correlations = [spearmanr(fused(path, "flow"), fused(path, "sklearn"))[0] for path in originals[::3]]
    print(f"Spearman: median {np.median(correlations):.4f}, lowest {min(correlations):.4f}")
    assert np.median(correlations) >= 0.99


def test_grad_cam_changes_when_the_weights_are_randomised(public_data):
    """The sanity check of Adebayo et al. 2018. A blank map shares nothing with the trained one."""
    trained, copy = whyserve.load("retina"), whyserve.load("retina")
    network = nn.Sequential(copy.encoder, copy.head)
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
            layer.reset_parameters()
    random = whyserve.from_torch(network, size=128, channels=1, labels=trained.labels)
    options = {"methods": "grad_cam", "paths": "image_to_prediction", "fusion": "none", "include": "none"}
    likeness = []
    for path in sorted((public_data / "oct/originals").glob("*/*.jp*g")):
        ours, other = (
            model.explain(path, target=path.parent.name, **options).attributions[0].values
            for model in (trained, random)
        )
        assert ours.any()
        likeness.append(np.corrcoef(ours.ravel(), other.ravel())[0, 1] if other.any() else 0)
    assert np.mean(np.abs(likeness)) < 0.4
