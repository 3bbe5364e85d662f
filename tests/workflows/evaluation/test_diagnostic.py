import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics

import whyserve
from tests.processes import invoke
from tests.support import AS_IT_IS, find, spots_recipe, spotted, write_npz
from whyserve.workflows.evaluation.overlap import hits
from whyserve.workflows.training.pipeline import train


def faint(count, seed):
    """Lesions from plain to invisible, so that the model is sometimes wrong."""
    data, rng = spotted(count, seed), np.random.default_rng(seed)
    ground, shown = rng.integers(70, 130, data.images.shape), data.masks[:, None] * rng.random((count, 1, 1, 1))
    return replace(data, images=(ground + shown * (data.images - ground)).astype(np.uint8))


def evaluated(data, folder, out, *flags, **arrays):
    printed = invoke(
        "evaluate", write_npz(data, out / "data.npz", **arrays), "--model", folder, "--out", out / "e.json", *flags
    )
    return json.loads((out / "e.json").read_text()), (out / "e.html").read_text(), printed


def test_the_figures_are_scikit_learns_from_the_served_answers(spots, spots_folder, tmp_path):
    data = faint(120, 3)
    found, page, _ = evaluated(data, spots_folder, tmp_path, "--images=0")
    found, results = found["diagnostics"], spots.predict(data.images)
    answers = np.array([each.prediction.index for each in results])
    chances = np.array([list(each.prediction.probabilities.values()) for each in results])
    assert 0.4 < np.mean(answers == data.labels) < 0.95
    assert [list(row.values()) for row in found["confusion"].values()] == metrics.confusion_matrix(
        data.labels, answers
    ).tolist()
    for at, scores in enumerate(found["classes"].values()):
        truth, called = data.labels == at, answers == at
        assert scores["auc"] == pytest.approx(metrics.roc_auc_score(truth, chances[:, at]), abs=1e-3)
        assert scores["sensitivity"] == pytest.approx(metrics.recall_score(truth, called))
        assert scores["specificity"] == pytest.approx(metrics.recall_score(~truth, ~called))
        assert f"{scores['auc']:.3f}" in page
    sets = [each.prediction.prediction_set for each in results]
    covered = [data.classes[label] in each for label, each in zip(data.labels, sets, strict=True)]
    warned = [any(warning.code == "uncertain" for warning in each.warnings) for each in results]
    assert warned == [len(each) != 1 for each in sets]
    assert (found["sets"]["coverage"]["mean"], found["sets"]["uncertain"]["mean"]) == pytest.approx(
        (np.mean(covered), np.mean(warned))
    )
    assert found["patients"] == 60
    assert {address[:14] for address in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/png"}


def test_an_import_with_data_is_calibrated_and_keeps_its_logits(spots, tmp_path):
    module = torch.nn.Sequential(spots.encoder, spots.head)
    data, unseen = write_npz(faint(300, 4), tmp_path / "data.npz"), faint(300, 5)
    options = {"size": 48, "channels": 1, "labels": spots.labels, "data": data, "concepts": 0}
    raw, fitted = (
        whyserve.from_torch(module, calibrate=each, choose_maps=False, **options, **AS_IT_IS).predict(unseen.images)
        for each in (False, True)
    )
    logits = np.array([each.prediction.logits for each in raw])
    np.testing.assert_array_equal([each.prediction.logits for each in fitted], logits)
    before, after = ([list(each.prediction.probabilities.values()) for each in results] for results in (raw, fitted))
    np.testing.assert_allclose(before, softmax(logits, 1), atol=1e-6)
    assert metrics.log_loss(unseen.labels, after) < 0.8 * metrics.log_loss(unseen.labels, before)
    sets = [each.prediction.prediction_set for each in fitted]
    assert np.mean(
        [spots.labels[label] in each for label, each in zip(unseen.labels, sets, strict=True)]
    ) == pytest.approx(0.9, abs=0.06)
    several = next(each for each in fitted if len(each.prediction.prediction_set) > 1)
    assert ", ".join(several.prediction.prediction_set) in several.warnings[-1].message
    assert raw[0].prediction.prediction_set is None


def test_attributing_a_calibrated_probability_adds_up_to_the_served_one(spots):
    assert abs(spots.description.calibration.temperature - 1) > 0.05
    options = {"methods": "integrated_gradients", "output": "probability", "fusion": "none", "include": "none"}
    result = spots.explain(spotted(6, 1).images[4], **options)
    found = result.attributions[0]
    assert found.base_values[0] + found.values.sum() == pytest.approx(
        result.prediction.probabilities[result.target], abs=0.02
    )


def test_maps_are_set_against_masks_beside_the_centre_and_chance(spots, spots_folder, tmp_path):
    data = faint(18, 6)
    flags = ["--fuse=grad_cam,saliency", "--fusion=mean", "--no-faithfulness"]
    found, page, printed = evaluated(data, spots_folder, tmp_path, *flags, masks=data.masks)
    maps, lesions = found["localisation"]["maps"], data.select(data.labels > 0)
    assert list(maps) == ["centre", "random", "grad_cam", "saliency", "mean", "main", "top concept"]
    assert (len(found["localisation"]["images"]), found["table"]) == (12, {})
    results = spots.explain(lesions.images, methods="saliency", fusion="none", include="none")
    values = [find(each, "image_to_prediction", "saliency").values for each in results]
    assert maps["saliency"]["hits"]["mean"] == pytest.approx(np.mean(list(map(hits, values, lesions.masks))))
    assert maps["random"]["inside"]["mean"] == pytest.approx(lesions.masks.mean(), rel=0.15)
    assert all("top concept" in text for text in (page, printed.stdout))


def test_evaluating_on_training_images_is_warned_of(spots_folder, tmp_path):
    _, page, printed = evaluated(spotted(360), spots_folder, tmp_path, "--images=0")
    assert "were trained on" in printed.stderr
    assert "flatters" in page
    assert "flatters" not in evaluated(spotted(360), spots_folder, tmp_path, "--images=0", "--part=test")[1]


def test_masks_move_the_feature_map_from_a_shortcut_to_the_lesion(tmp_path):
    def tinted(count, seed):
        data = spotted(count, seed)
        data.images[:, :, :3] = 127 * data.labels[:, None, None, None]
        return data.select(data.labels > 0)

    unseen, shares = tinted(24, 1), []
    for weight in (0, 1):
        recipe = spots_recipe(localisation=weight, concepts=0, shift=0.05, flip="horizontal", contrast=0.1)
        data = replace(training := tinted(240, 0), labels=training.labels - 1, classes=("bright", "dark"))
        model = whyserve.load(train(data, recipe, tmp_path / str(weight), "model").folder)
        results = model.explain(unseen.images, methods="grad_cam", fusion="none", include="none")
        shares.append(
            np.mean(
                [
                    r.attributions[0].values[m].sum() / (r.attributions[0].values.sum() or 1)
                    for r, m in zip(results, unseen.masks, strict=True)
                ]
            )
        )
    assert shares[1] > max(0.15, 3 * shares[0])
