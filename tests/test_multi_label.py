"""Several findings at once, from a CSV to a served explanation and an audit."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from captum.attr import IntegratedGradients
from sklearn.metrics import roc_auc_score
from torch import nn

import whyserve
from tests.processes import WHYSERVE, Server, invoke
from tests.support import AS_IT_IS, AS_IT_IS_FLAGS, CASES, FINDINGS, assert_same_map, encode, planted, tiny_flags
from whyserve.model.tasks import MultiLabel
from whyserve.render.figures.captions import headline

UNSEEN = planted(120, seed=1)
GRAPH, SCAN = CASES / "onnx-multi-label-sigmoid/input.onnx", CASES / "csv-several-findings/images/02.png"


def image_with(*labels):
    return UNSEEN.images[(UNSEEN.labels == labels).all(1)][0, 0]


def write_chexpert(data, folder):
    """Half of the absent findings are blank, and a tenth of all are uncertain."""
    rng, lines = np.random.default_rng(0), [f"Path,Sex,{','.join(FINDINGS)}"]
    for row, (image, labels) in enumerate(zip(data.images, data.labels, strict=True)):
        path = folder / f"patient{row // 2:05}/view{row % 2}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(image[0]))
        cells = ["-1.0" if rng.random() < 0.1 else "1.0" if label else rng.choice(["0.0", ""]) for label in labels]
        lines.append(f"{path.relative_to(folder)},{rng.choice(['Male', 'Female'])},{','.join(cells)}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    flags = tiny_flags(size=32, epochs=25, head_steps=300, validation_fraction=0.2)
    said = invoke("train", write_chexpert(planted(300), folder / "data"), "--out", folder / "chest", *flags).stdout
    assert "Mass: AUC" in said
    return folder / "chest"


def test_a_model_trained_from_a_chexpert_style_csv_learns_the_planted_findings(trained):
    model = whyserve.load(trained)
    table = model.predict(UNSEEN.images).to_dataframe()
    for name, truth in zip(FINDINGS, UNSEEN.labels.T, strict=True):
        assert roc_auc_score(truth, table[f"p({name})"]) > 0.97
        assert np.mean([name in found for found in table.findings] == truth) > 0.9
    assert 0.5 not in model.description.thresholds
    assert model.description.metrics["grouped"]
    assert "| test | Edema |" in (trained / "MODEL_CARD.md").read_text()


def test_each_finding_is_explained_by_its_own_pixels_and_its_own_sigmoid(trained):
    model, image = whyserve.load(trained), image_with(1, 0, 1)
    for name, place in (("Effusion", np.s_[-8:, 6:]), ("Edema", np.s_[:-6, :7])):
        options = {"methods": "integrated_gradients,occlusion", "paths": "image_to_prediction", "fusion": "none"}
        result = model.explain(image, target=name, output="probability", occlusion_window=16, **options)
        integrated, occluded = result.attributions
        peak = np.zeros((32, 32))
        peak[np.unravel_index(integrated.values.argmax(), peak.shape)] = 1
        assert peak[place].any()
        fitted, scaling = model.description.calibration, nn.Linear(3, 3)
        scaling.load_state_dict({"weight": torch.eye(3) / fitted.temperature, "bias": torch.tensor(fitted.shifts)})
        whole = nn.Sequential(model.encoder, model.head, scaling, nn.Sigmoid())
        expected = IntegratedGradients(whole).attribute(
            torch.tensor(image / 255).float()[None, None], 0, FINDINGS.index(name)
        )
        assert_same_map(integrated.values, expected[0, 0].numpy(), 1e-3)
        assert integrated.scores.insertion > result.random_scores.insertion
        assert occluded.scores.deletion < result.random_scores.deletion


def test_figures_and_the_command_line_name_every_finding_or_say_that_there_is_none(trained, tmp_path):
    model, paths = whyserve.load(trained), [tmp_path / "two.png", tmp_path / "none.png"]
    for path, labels in zip(paths, [(1, 0, 1), (0, 0, 0)], strict=True):
        path.write_bytes(encode(image_with(*labels)))
    two, none = (headline(model.explain(path, methods="none", fusion="none")) for path in paths)
    assert ("Effusion (" in two, "Edema (" in two, "Mass" in two) == (True, True, False)
    assert none.startswith("No finding reaches its threshold. Explained: ")
    lines = invoke("explain", *paths, "--model", trained, "--out", tmp_path / "out").stdout.splitlines()
    assert [set(line.split("\t")[1].split("|")) for line in lines] == [{"Effusion", "Edema"}, {"No Finding"}]


def test_an_uncertain_label_teaches_nothing():
    logits = torch.tensor([[2.0, -1.0, 0.5]], requires_grad=True)
    loss = MultiLabel(FINDINGS).loss(logits, torch.tensor([[1, 0, -1]]))
    assert loss.item() == pytest.approx(np.log1p(np.exp(-2)) + np.log1p(np.exp(-1)))
    assert torch.autograd.grad(loss, logits)[0][0, 2] == 0


def test_evaluate_scores_each_finding_and_maps_only_of_findings_that_are_there(trained, tmp_path):
    data = write_chexpert(UNSEEN, tmp_path / "data")
    flags = ["--images=4", "--fuse=saliency,occlusion", "--fusion=mean", "--out", tmp_path / "result.json"]
    invoke("evaluate", data, "--model", trained, *flags)
    result = json.loads((tmp_path / "result.json").read_text())
    assert all(result["accuracy"]["findings"][name]["auc"] > 0.97 for name in FINDINGS)
    rows = [2 * int(name[7:12]) + int(name[-5]) for name in result["scored"]]
    assert len(rows) == 4
    assert UNSEEN.labels[rows].any(1).all()


def test_the_audit_gives_a_mark_to_the_images_that_lack_its_finding(tmp_path):
    """Mass is a crisp bright square, as a stamp is, and the model reads nothing else for it. The model also crops."""
    weights = torch.zeros(3, 32, 32)
    weights[0, 26:28, 8:28], weights[1, 4:24, 8:28], weights[2, 4:24, :4] = 0.5, 0.3, 0.2
    layer = nn.Linear(1024, 3)
    layer.weight.data, layer.bias.data = weights.flatten(1), torch.tensor([-8.0, -19.0, -6.5])
    options = {"size": 32, "channels": 1, "labels": FINDINGS, "task": "multi_label", "crop": 0.8}
    whyserve.from_torch(nn.Sequential(nn.Flatten(), layer), **options, out=tmp_path / "reader", **AS_IT_IS)
    data = replace(UNSEEN, images=np.pad(UNSEEN.images, ((0, 0), (0, 0), (4, 4), (4, 4))))
    invoke(
        "audit", write_chexpert(data, tmp_path / "data"), "--model", tmp_path / "reader", "--out", tmp_path / "audit"
    )
    report = json.loads((tmp_path / "audit/audit.json").read_text())
    (mass,) = (each for each in report["findings"] if each["label"] == "Mass")
    assert (mass["kind"], mass["effect"] > 0.5) == ("marker", True)
    assert all("Mass" in each["after"] and "Mass" not in each["before"] + each["label"] for each in mass["examples"])
    assert report["accuracy"]["balanced_accuracy"] > 0.95
    assert set(report["mean_maps"]) == {*FINDINGS, "none of these"}


def test_the_audit_ranks_a_multi_label_models_latents(trained, tmp_path):
    invoke("audit", write_chexpert(UNSEEN, tmp_path / "data"), "--model", trained, "--out", tmp_path, "--images=40")
    report = json.loads((tmp_path / "audit.json").read_text())
    assert min(each["neutralised"]["balanced_accuracy"] for each in report["latents"]) < 0.9
    assert report["accuracy"]["balanced_accuracy"] > 0.9
    assert 'id="findings"' in (tmp_path / "audit.html").read_text()


def test_an_import_takes_its_thresholds_from_the_data_unless_they_are_given(trained, tmp_path):
    network = whyserve.load(trained)
    module = nn.Sequential(network.encoder, network.head, nn.Linear(3, 3))
    module[2].weight.data, module[2].bias.data = torch.eye(3) / 10, torch.full((3,), -4.0)  # It never reaches 0.5.
    options = {"size": 32, "channels": 1, "labels": FINDINGS, "data": write_chexpert(planted(90, seed=2), tmp_path)}
    tuned = whyserve.from_torch(module, **options, choose_maps=False, task="multi_label", **AS_IT_IS)
    assert set(tuned.predict(image_with(1, 0, 1)).prediction.findings) == {"Effusion", "Edema"}
    assert (
        whyserve.from_torch(module, **options, choose_maps=False, thresholds=0.5, **AS_IT_IS)
        .predict(image_with(1, 0, 1))
        .prediction.findings
        == []
    )


@pytest.mark.extended
def test_over_http_a_graphs_probabilities_are_its_own_and_a_finding_that_was_found_is_explained(tmp_path):
    flags = ["--labels", ",".join(FINDINGS), "--thresholds=0.9,0.1,0.2", "--crop=0.9", "--resize=bicubic"]
    invoke("import", GRAPH, *AS_IT_IS_FLAGS, "--out", tmp_path / "chest", *flags)
    with Server([*WHYSERVE, "serve", "--model", tmp_path / "chest"], tmp_path / "server") as server:
        answers = [
            server.http.post(route, params={"include": "input"}, content=SCAN.read_bytes()).raise_for_status().text
            for route in ("/predict", "/explain")
        ]
        counts = [server.metric("whyserve_predictions_total", label=name) for name in FINDINGS]
        data = CASES / "csv-several-findings"
        for place in (["--url", server.url], ["--model", tmp_path / "chest"]):
            invoke("audit", data, "--out", tmp_path / place[0][2:], *place)
    session = onnxruntime.InferenceSession(GRAPH, providers=["CPUExecutionProvider"])
    for result in map(whyserve.PredictResult.model_validate_json, answers):
        own = session.run(None, {session.get_inputs()[0].name: result.input[None]})[0][0]
        np.testing.assert_allclose(list(result.prediction.probabilities.values()), own, atol=1e-6)
        assert (result.prediction.label, result.prediction.findings) == ("Effusion", ["Mass", "Edema"])
    assert counts == [0, 2, 2]
    assert (
        whyserve.ExplainResult.model_validate_json(answers[1]).target == "Mass"
    )  # It was found, and Effusion was not.
    assert (tmp_path / "url/audit.json").read_text() == (tmp_path / "model/audit.json").read_text()
