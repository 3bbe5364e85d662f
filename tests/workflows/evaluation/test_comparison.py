import json

import numpy as np
import pytest
import torch
from scipy.stats import ttest_rel

import whyserve
from tests.processes import invoke
from tests.support import AS_IT_IS, spotted, write_npz
from whyserve.core.results import ModelId
from whyserve.datasets.dataset import Dataset
from whyserve.workflows.evaluation.comparison import Answers, compare

OTHER = ModelId(name="other", version="0")


def answers(labels, logits, classes=("a", "b")):
    data = Dataset(np.zeros((len(labels), 1, 1, 1)), labels, classes, np.arange(len(labels)).astype(str))
    return Answers(data.task, logits, data)


def test_pairing_shows_a_small_sure_loss_that_two_intervals_would_hide():
    labels = np.arange(400) % 2
    theirs = np.where(np.arange(400) < 100, 1 - labels, labels)
    ours = np.where(np.arange(400) < 110, 1 - labels, labels)
    found = compare(answers(labels, np.eye(2)[ours]), answers(labels, np.eye(2)[theirs]), OTHER, None)
    expected = ttest_rel((ours == labels) * 1.0, (theirs == labels) * 1.0).confidence_interval()
    assert found.figures["Accuracy"].interval == pytest.approx(tuple(expected), abs=0.004)
    assert found.is_worse
    assert [(each.name, each.outcome) for each in found.changed] == [(str(row), "worse") for row in range(100, 110)]
    ours[:9] = labels[:9]
    assert not compare(answers(labels, np.eye(2)[ours]), answers(labels, np.eye(2)[theirs]), OTHER, None).is_worse


def test_a_larger_error_is_worse():
    ages = np.random.default_rng(0).uniform(20, 80, (60, 1))
    close, far = (answers(ages, ages + offset, ("age",)) for offset in (1, -3))
    assert (compare(far, close, OTHER, None).is_worse, compare(close, far, OTHER, None).is_worse) == (True, False)


def test_the_exit_status_gates_a_release_whatever_the_other_models_input_and_order(spots_folder, tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 20 * 20, 3))
    guess = whyserve.from_torch(
        module, size=20, channels=3, labels=["DARK", "none", "bright"], out=tmp_path / "guess", **AS_IT_IS
    )
    data = spotted(60, seed=8)
    path, flags = write_npz(data, tmp_path / "data.npz"), ["--images=0", "--out", tmp_path / "out.json"]
    assert invoke("evaluate", path, "--model", tmp_path / "guess", "--against", spots_folder, *flags).exit_code == 3
    assert "It is clearly worse than spots" in (tmp_path / "out.html").read_text()
    assert invoke("evaluate", path, "--model", spots_folder, "--against", tmp_path / "guess", *flags).exit_code == 0
    found = json.loads((tmp_path / "out.json").read_text())["comparison"]
    ours, theirs = (
        np.array([each.prediction.label.lower() for each in model.predict(data.images)])
        for model in (whyserve.load(spots_folder), guess)
    )
    assert found["figures"]["Sensitivity for dark"]["other"] == np.mean(theirs[data.labels == 2] == "dark")
    assert len(found["changed"]) == np.sum(ours != theirs)
    assert invoke("evaluate", path, "--model", spots_folder, "--against", spots_folder, *flags).exit_code == 0
