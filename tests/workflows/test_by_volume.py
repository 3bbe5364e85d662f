"""Fitting the volume rule to slices in order, and measuring it."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import whyserve
from tests.files import tiff
from tests.model.test_volume_rule import frame
from tests.processes import invoke
from tests.support import spotted, write_npz
from whyserve.datasets.slice_order import ordered_stacks
from whyserve.workflows.by_volume import LabelledVolume, fit_rule, measure_volumes


def noisy_volumes(count, seed):
    """A lesion raises four slices' log-odds a little. Every volume also has one slice that is a strong false alarm."""
    rng, volumes = np.random.default_rng(seed), []
    for at in range(count):
        log_odds, start = rng.normal(-3, 0.7, 20), rng.integers(0, 8)
        log_odds[start : start + 4] += 3.5 * (at % 2)
        log_odds[rng.integers(16, 20)] = 3
        volumes.append(LabelledVolume([frame([1 - each, each, 0]) for each in expit(log_odds)], at % 2 == 1, str(at)))
    return volumes


def test_the_fit_finds_the_lesions_length_and_beats_the_default_rule_on_new_volumes():
    rule, new = fit_rule(noisy_volumes(60, 0), "."), noisy_volumes(200, 1)
    fitted, default = (measure_volumes(new, ".", each) for each in (rule, None))
    assert rule.run == 4
    assert min(fitted.sensitivity.mean, fitted.specificity.mean) > 0.95 > 0.7 > default.sensitivity.mean
    assert fitted.reliability.error < 0.08


def test_too_few_volumes_or_a_model_that_is_wrong_get_no_rule():
    assert fit_rule(noisy_volumes(9, 0), ".") is None
    assert fit_rule([each._replace(is_diseased=not each.is_diseased) for each in noisy_volumes(40, 0)], ".") is None


def stacks(patients, seed):
    """Ten slices each, in shuffled rows. Every patient has a bright spot on three neighbouring ones."""
    data = spotted(patients * 24, seed, size=32)
    pools = [iter(np.flatnonzero(data.labels == label)) for label in (0, 1)]
    labels = np.concatenate([np.roll([1] * 3 + [0] * 7, at % 8) for at in range(patients)])
    data, rows = data.select(np.array([next(pools[label]) for label in labels])), np.arange(len(labels))
    data = replace(
        data, classes=data.classes[:2], groups=(rows // 10).astype(str), metadata={"slice": (rows % 10).astype(str)}
    )
    return data.select(np.random.default_rng(seed).permutation(rows))


@pytest.mark.parametrize(
    ("heading", "places", "expected"),
    [
        ("Slice Number", [10, 9, 8, 7, 6, 5], [[5, 4, 3, 2, 1, 0]]),
        ("z", ["-2,5", 0, 2.5, 5, 7.5, 10], [[0, 1, 2, 3, 4, 5]]),
        ("slice", [1, 2, 3, 4, 5, 5], []),
        ("slice", [1, 2, 7, 12, 20, 21], []),
        ("slice", [1, 2, 3, 4, 5, ""], []),
        ("age", [1, 2, 3, 4, 5, 6], []),
    ],
)
def test_only_slices_that_are_neighbours_make_a_volume(heading, places, expected):
    data = replace(spotted(6), groups=np.array(["a"] * 6), metadata={heading: np.array(places, str)})
    assert [each.tolist() for each in ordered_stacks(data)] == expected


def test_training_fits_the_rule_and_evaluate_reports_what_a_request_gets(tmp_path):
    data, new = stacks(60, 0), stacks(6, 1)
    for name, each in (("train", data), ("new", new)):
        write_npz(each, tmp_path / f"{name}.npz", slice=each.metadata["slice"])
    flags = ["size=32", "widths=[6,8]", "latents=0", "epochs=4", "concepts=0"]
    invoke("train", tmp_path / "train.npz", *(f"--set={each}" for each in flags), "--out", tmp_path / "m")
    manifest = json.loads((tmp_path / "m/manifest.json").read_text())
    assert (manifest["volume_rule"]["volumes"], manifest["architecture"]["pooling"]) == (12, "average")
    invoke("evaluate", tmp_path / "new.npz", "--model", tmp_path / "m", "--images=0", "--out", tmp_path / "e.json")
    found, model = json.loads((tmp_path / "e.json").read_text())["volumes"], whyserve.load(tmp_path / "m")
    assert [found[key] for key in ("diseased", "normal", "made", "is_fitted")] == [6, 6, 6, True]
    for key, label, kept in (("sensitivity", "bright", (0, 1)), ("specificity", "none", (0,))):
        volumes = (new.images[rows[np.isin(new.labels[rows], kept)], 0] for rows in ordered_stacks(new))
        answers = [model.predict(tiff(each, photometric="minisblack")).prediction.label for each in volumes]
        assert found[key]["mean"] == answers.count(label) / 6 > 0.8


def test_slices_in_order_train_at_their_own_recipes_size(tmp_path):
    data = stacks(6, 0)
    write_npz(data, tmp_path / "train.npz", slice=data.metadata["slice"])
    flags = ["--set=epochs=1", "--set=concepts=0", "--set=choose_maps=false"]
    invoke("train", tmp_path / "train.npz", *flags, "--out", tmp_path / "m")
    assert whyserve.load(tmp_path / "m").description.input.size == 64
