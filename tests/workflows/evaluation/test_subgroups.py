import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from tests.processes import invoke
from tests.support import spotted, write_npz
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.metadata import columns_with_few_levels
from whyserve.workflows.evaluation.subgroups import by_subgroup


def subgroups(labels, logits, classes=("NORMAL", "DRUSEN"), **columns):
    data = Dataset(
        np.zeros((len(labels), 1, 1, 1)), labels, classes, np.arange(len(labels)).astype(str), metadata=columns
    )
    return by_subgroup(data.task, logits, None, data, columns_with_few_levels(data))


def test_a_site_where_a_class_is_never_found_is_the_worst_and_not_a_single_miss():
    labels, site = np.repeat([1, 1, 0, 0], [64, 5, 10, 190]), np.repeat(["A", "B", "A", "B"], [64, 5, 10, 190])
    answers = np.where(np.isin(np.arange(269), [0, *range(64, 69)]), 0, labels)
    found = subgroups(labels, np.eye(2)[answers], device=np.where(np.arange(269) == 0, "old", "new"), site=site)
    assert found.worst.summary == (
        "With site = B, DRUSEN is found in 0 of 5 scans, against 63 of 64 scans elsewhere. That is more than chance."
    )
    assert found.worst.here.interval == pytest.approx(tuple(binomtest(0, 5).proportion_ci()))


def test_each_groups_figures_are_scikit_learns_and_a_gap_by_chance_is_called_so():
    rng = np.random.default_rng(0)
    labels, site = rng.integers(2, size=300), rng.choice(["A", "B", ""], 300)
    logits = np.eye(2)[labels] + rng.normal(size=(300, 2))
    found = subgroups(labels, logits, site=site)
    for group, level in zip(found.columns["site"], ["A", "B", ""], strict=True):
        truth, scores = labels[site == level], logits[site == level]
        assert (group.level, group.images) == (level or "(not given)", len(truth))
        assert group.figures["Balanced accuracy"].value == pytest.approx(
            balanced_accuracy_score(truth, scores.argmax(1))
        )
        auc = group.figures["AUC for DRUSEN"]
        assert auc.interval[0] < auc.value == pytest.approx(roc_auc_score(truth, scores @ [-1, 1]))
    assert not found.worst.is_clear


def test_a_regressions_worst_group_has_the_largest_error():
    rng, sex = np.random.default_rng(0), np.repeat(["F", "M"], 50)
    ages = rng.uniform(20, 80, (100, 1))
    worst = subgroups(ages, ages + rng.normal(0, np.where(sex == "M", 9, 2))[:, None], ("age",), sex=sex).worst
    assert (worst.level, worst.figure, worst.is_clear) == ("M", "Mean absolute error of age", True)


def test_a_findings_false_alarms_can_make_the_worst_group():
    labels, ward = np.tile(np.int8([[1, 0], [0, -1]]), (50, 1)), np.repeat(["in", "out"], 50)
    logits = np.where(labels == 1, 3.0, -3.0)
    logits[:50, 0] = 3
    worst = subgroups(labels, logits, ("Edema", "Mass"), ward=ward).worst
    assert (worst.level, worst.figure) == ("in", "Specificity for Edema")


def test_the_worst_group_leads_the_page_and_the_printout_as_text(spots_folder, tmp_path):
    data = spotted(120, seed=8)
    missed = np.flatnonzero(data.labels == 0)[:10]  # These have no spot, and are labelled as if they had.
    data = replace(data, labels=np.where(np.isin(np.arange(120), missed), 1, data.labels))
    site = np.where(np.isin(np.arange(120), missed) | (data.labels == 2), "<i>B", "A")
    path = write_npz(data, tmp_path / "data.npz", site=site, age=np.arange(120))
    command = ["evaluate", path, "--model", spots_folder, "--images=0", "--out", tmp_path / "out.json"]
    assert invoke(*command).stdout.startswith("The worst group: With site = <i>B, bright is found in 0 of 10 scans")
    first = re.search(r'id="verdict">\s*<p[^>]*>(.*?)</p>', (tmp_path / "out.html").read_text())[1]
    assert "With site = &lt;i&gt;B, bright is found in 0 of 10" in first
    invoke(*command, "--by=AGE")
    (groups,) = json.loads((tmp_path / "out.json").read_text())["subgroups"]["columns"].values()
    assert [each["level"] for each in groups] == ["0 to 29", "30 to 59", "60 to 89", "90 to 119"]
