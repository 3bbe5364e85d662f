import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from tests.processes import invoke
from tests.support import bars, channels_last, write_folders
from whyserve.core.errors import DataError
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.bundle.writing import write_bundle
from whyserve.workflows.evaluation.table import paired, tabulate


def test_a_paired_interval_is_near_students_and_is_not_narrowed_by_copies():
    differences = np.random.default_rng(0).normal(0.1, 0.2, 200)
    interval = paired(differences, np.arange(200))
    assert interval == pytest.approx(tuple(ttest_1samp(differences, 0).confidence_interval()), abs=0.003)
    assert paired(differences.repeat(5), np.arange(200).repeat(5)) == pytest.approx(interval)


def test_a_fusion_is_compared_with_each_scores_best_method_and_with_its_clean_self():
    rows = {"random": [0.9, 0], "a": [0.7, 0.3], "b": [0.5, 0.2], "mean": [0.8, 0.25], "mean + noise": [0.6, 0.25]}
    scores = {name: np.array([row] * 4) for name, row in rows.items()}
    table = tabulate(scores, ["insertion", "deletion"], ["a", "b"], np.arange(4))
    found = [
        (cell.difference.against, cell.difference.mean) for name in list(rows)[3:] for cell in table[name].values()
    ]
    assert [(name, round(gain, 9)) for name, gain in found] == [("a", 0.1), ("b", 0.05), ("mean", -0.2), ("mean", 0)]


def test_evaluate_scores_correct_images_as_explain_does_and_saves_its_parameters(tiny, tiny_folder, tmp_path):
    data = bars(6, seed=4)
    data.labels[0] = 1  # mislabelled, so the model gets it "wrong"
    flags = ["--fuse=saliency,deeplift", "--fusion=guided,mean", "--noise=2", "--blur", "--out", tmp_path / "out.json"]
    printed = invoke("evaluate", write_folders(data, tmp_path / "data"), "--model", tiny_folder, *flags).stdout
    saved = json.loads((tmp_path / "out.json").read_text())
    assert (saved["accuracy"]["accuracy"], saved["parameters"]["noise"]) == (pytest.approx(5 / 6), 2)
    assert sorted(name[-5] for name in saved["scored"]) == list("12345")
    assert list(saved["table"]) == [
        "random",
        "saliency",
        "deeplift",
        "guided",
        "mean",
        "guided + noise",
        "mean + noise",
        "main",
    ]
    image = channels_last(data.images[int(saved["scored"][0][-5])])
    result = tiny.explain(
        image, methods="none", fuse="saliency,deeplift", fusion="guided,mean", include="scores,sources"
    )
    for found in result.attributions:
        row = saved["table"][found.method]
        assert {score: row[score]["values"][0] for score in list(row)[:3]} == pytest.approx(
            found.scores.model_dump(), abs=1e-4
        )
        assert f"{row['blur deletion']['mean']:.3f}" in printed


def test_a_part_is_the_one_that_training_held_out(tiny, tiny_folder, tmp_path):
    data = bars()
    np.savez(tmp_path / "data.npz", images=data.images, labels=data.labels, classes=data.classes)
    command = ["evaluate", tmp_path / "data.npz", "--model", tiny_folder, "--images=0", "--out", tmp_path / "out.json"]
    invoke(*command, "--part=test")
    assert json.loads((tmp_path / "out.json").read_text())["accuracy"] == tiny.description.metrics["test"]
    np.savez(tmp_path / "data.npz", images=data.images[:3], labels=data.labels[:3], classes=data.classes)
    with pytest.raises(DataError, match="--part all"):
        invoke(*command, "--part=test")


@pytest.mark.parametrize("command", ["evaluate", "audit"])
def test_the_models_group_pattern_makes_a_patients_scans_one_draw(tiny_folder, tmp_path, command):
    bundle, data = open_bundle(tiny_folder), bars(12, seed=4)
    origin = {"recipe": {**bundle.manifest.origin["recipe"], "group_pattern": r"^p(\d)-"}}
    files = {name: bundle.read(name) for name in bundle.manifest.files}
    model = write_bundle(tmp_path / "model", bundle.manifest.model_copy(update={"origin": origin}), files).folder

    def lower_bound(prefixes):
        folder = tmp_path / "".join(prefixes)
        write_folders(replace(data, names=np.char.add(prefixes, data.names)), folder / "data")
        out, flags = (folder / "audit.json", ["--images=0"]) if command == "evaluate" else (folder, [])
        printed = invoke(command, folder / "data", "--model", model, "--out", out, *flags).stderr
        return json.loads((folder / "audit.json").read_text())["accuracy"]["accuracy_interval"][0], printed

    # Every answer is right, so the bound is the exact binomial one for the number of patients.
    assert lower_bound(["p1-", "p2-", "p3-"] * 4)[0] == pytest.approx(0.025 ** (1 / 3))
    bound, printed = lower_bound(["p1-", "p2-", "other"] * 4)
    assert (bound, "no group in 4 of the names" in printed) == (pytest.approx(0.025 ** (1 / 6)), True)
