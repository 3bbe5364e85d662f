"""retina and brain, on patients that they have not seen."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, r2_score
from torch import nn

import whyserve
from tests.files import dicom
from tests.support import AS_IT_IS
from whyserve.model.bundle.membership import trained_share
from whyserve.model.metrics.calibration import reliability
from whyserve.workflows.evaluation.overlap import centre_map, hits
from whyserve.workflows.map_choice import MOST_SIMILARITY

ALONE = {"methods": "none", "fusion": "none", "include": "none", "paths": "image_to_prediction"}
MODELS = ("retina", "brain")


@pytest.mark.parametrize(("name", "least"), [("retina", 0.96), ("brain", 0.9)])
def test_the_stated_accuracy_holds_and_the_confidence_is_honest(held_out, name, least):
    model, data = whyserve.load(name), held_out[name]
    answers = [each.prediction for each in model.predict(data.images)]
    score = balanced_accuracy_score(data.labels, [each.index for each in answers])
    assert score == pytest.approx(model.description.metrics["test"]["balanced_accuracy"], abs=0.005)
    assert score >= least
    assert trained_share(model._bundle.manifest.training_images, data.images, data.groups) == 0
    sure = np.array([each.probabilities[each.label] for each in answers])
    assert reliability(sure, data.labels == [each.index for each in answers], data.groups).error < 0.05
    covered = [model.labels[label] in each.prediction_set for label, each in zip(data.labels, answers, strict=True)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("name", MODELS)
def test_the_concepts_explain_the_logits_and_hold_no_patches(held_out, name):
    model, data = whyserve.load(name), held_out[name]
    logits, explained = [], []
    for at, image in enumerate(data.images[data.balanced_rows(80, 0)]):
        result = model.explain(image, target=(target := at % 2), **ALONE)
        found = result.concepts
        assert found.items[0].examples is None
        logits.append(result.prediction.logits[target])
        explained.append(found.base_value + found.others + sum(each.values.sum() for each in found.items))
        assert explained[-1] + found.remainder == pytest.approx(logits[-1], abs=1e-3)
    assert r2_score(logits, explained) >= 0.95


def warned(model, images, name):
    flags = []
    for image in images:
        with suppress(whyserve.WhyserveError):  # Some DICOM samples have no pixels.
            flags.append(any(each.code == "out_of_distribution" for each in model.predict(image).warnings))
    print(f"{model.name}, {name}: warned on {sum(flags)} of {len(flags)}")
    return np.mean(flags)


@pytest.mark.parametrize(("name", "other"), [MODELS, MODELS[::-1]])
def test_a_model_warns_of_other_images_and_rarely_of_its_own(held_out, public_data, name, other):
    model = whyserve.load(name)
    others = {
        f"{other}'s scans": held_out[other].images,
        "digits": np.load(public_data / "mnist.npz")["test_images"][:300],
        "CIFAR-10": np.load(public_data / "cifar10.npz")["test_images"][:300],
        "skin, 64 px": np.load(public_data / "isic/isic.npz")["images"][::3],
        "skin originals": sorted((public_data / "isic/originals").glob("*/*.jp*g")),
        "DICOM samples": sorted((public_data / "dicom").glob("*.dcm")),
        "head CT": sorted(path for path in (public_data / "dicom_volumes/ct_head").iterdir()),
    }
    shares = {title: warned(model, images, title) for title, images in others.items()}
    assert warned(model, held_out[name].images, "its own") <= 0.05
    assert min(shares.values()) >= 0.95


def test_brains_main_map_hits_the_tumours_far_more_often_than_the_centre(held_out):
    data = held_out["brain"].select(held_out["brain"].balanced_rows(90, 0))
    results = whyserve.load("brain").explain(data.images, methods="none", include="none", concepts=0)
    by_map = np.mean(
        [hits(each.attributions[each.main].values, mask) for each, mask in zip(results, data.masks, strict=True)]
    )
    assert by_map >= max(0.8, 1.5 * np.mean([hits(centre_map(mask.shape), mask) for mask in data.masks]))


@pytest.mark.parametrize("name", MODELS)
def test_maps_change_when_the_weights_are_randomised(held_out, name):
    """The sanity check of Adebayo et al. 2018. A blank map shares nothing with the trained one."""
    trained, copy = whyserve.load(name), whyserve.load(name)
    network = nn.Sequential(copy.encoder, copy.head)
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
            layer.reset_parameters()
    random = whyserve.from_torch(network, size=128, channels=1, labels=trained.labels, **AS_IT_IS)
    data, likeness = held_out[name].select(held_out[name].balanced_rows(12, 0)), []
    for image, label in zip(data.images, data.labels, strict=True):
        options = {**ALONE, "methods": "grad_cam,layer_cam,integrated_gradients", "target": int(label)}
        ours, other = (model.explain(image, **options).attributions for model in (trained, random))
        assert all(each.values.any() for each in ours[1:])
        pairs = [(a.values.ravel(), b.values.ravel()) for a, b in zip(ours, other, strict=True)]
        likeness.append([abs(np.corrcoef(a, b)[0, 1]) if a.any() and b.any() else 0 for a, b in pairs])
    print(f"{name}: {np.mean(likeness, 0).round(2)}")
    assert (np.mean(likeness, 0) < [0.4, MOST_SIMILARITY, 0.4]).all()


def test_seven_diseased_frames_decide_an_oct_volume_and_a_stray_one_does_not(held_out):
    data, retina = held_out["retina"], whyserve.load("retina")
    normal, diseased = (data.images[data.labels == data.classes.index(name), 0] for name in ("NORMAL", "CNV"))
    frames = normal[:49].copy()
    frames[21:28] = diseased[:7]
    result = retina.predict(dicom(frames), frame="all")
    assert (result.prediction.label, result.frame in range(21, 28)) == ("CNV", True)
    frames[22:28] = normal[22:28]
    result = retina.predict(dicom(frames), frame="all")
    assert (result.prediction.label, result.frames[21].label) == ("NORMAL", "CNV")
