import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from captum.attr import IntegratedGradients

import whyserve
from tests.backbones import backbone_flags, backbone_recipe, saved_backbone
from tests.processes import invoke
from tests.support import find, planted, spotted, write_npz
from whyserve.core.errors import BadOptionError, ConfigurationError
from whyserve.core.results import main_map
from whyserve.workflows.evaluation.overlap import hits
from whyserve.workflows.training.pipeline import train

UNSEEN = spotted(30, seed=9)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return saved_backbone(tmp_path_factory.mktemp("private") / "backbone")


@pytest.fixture(scope="module")
def trained(backbone, tmp_path_factory):
    root, data = tmp_path_factory.mktemp("trained"), spotted(180)
    flags = [f"--set={each}" for each in backbone_flags(backbone, concepts=4)]
    done = invoke("train", write_npz(data, root / "spots.npz", masks=data.masks), "--out", root / "spots", *flags)
    return root, done.stdout


@pytest.fixture(scope="module")
def model(trained):
    return whyserve.load(trained[0] / "spots")


def test_it_classifies_unseen_patients_and_its_main_map_lies_on_their_lesions(model):
    results = [model.explain(image, include="none", concepts=0) for image in UNSEEN.images[:, 0]]
    assert np.mean([each.prediction.index for each in results] == UNSEEN.labels) >= 0.9
    assert {main_map(each).method for each in results} == {"attention"}
    found = [hits(main_map(each).values, mask) for each, mask in zip(results, UNSEEN.masks, strict=True) if mask.any()]
    assert np.mean(found) >= 0.9


def test_cross_validation_calibrates_it_and_gives_the_verdict(trained, model):
    root, said = trained
    manifest = json.loads(text := (root / "spots/manifest.json").read_text())
    assert manifest["calibration"]["images"] == manifest["metrics"]["cross-validation"]["images"] == 144
    assert "Verdict: clearly better than guessing." in said
    assert "By cross-validation, with 144 images of unseen patients" in said
    assert "always answering the commonest class, none, gets 0.33" in said
    assert "Verdict: clearly" in (root / "spots/MODEL_CARD.md").read_text()
    assert "private" not in text + (root / "spots/MODEL_CARD.md").read_text()
    assert not (root / "spots.checkpoint").exists()
    stripes = np.tile(np.uint8([0, 255]), (48, 24))
    assert "out_of_distribution" in [each.code for each in model.predict(stripes).warnings]


@pytest.mark.parametrize("output", ["logit", "probability"])
def test_all_three_paths_add_up_to_what_the_graphs_answer(model, output):
    result = model.explain(UNSEEN.images[2, 0], output=output)
    prediction, whole = result.prediction, find(result, "image_to_prediction", "attention")
    wanted = np.array(prediction.logits if output == "logit" else list(prediction.probabilities.values()))
    assert whole.values.sum() + whole.base_values[0] == pytest.approx(wanted[prediction.index], abs=1e-3)
    steps = find(result, "latent_to_prediction", "attention")
    np.testing.assert_allclose(steps.values.sum(1) + steps.base_values, wanted, atol=1e-3)
    by_latent = np.array([find(result, "image_to_latent", "attention", at).values for at in range(4)])
    np.testing.assert_allclose(by_latent.sum((1, 2)), prediction.latent, atol=1e-3)
    # The direct path is the other two, chained.
    slopes = steps.values[prediction.index] / prediction.latent
    np.testing.assert_allclose(np.tensordot(slopes, by_latent, 1), whole.values, atol=1e-4)
    assert len(result.concepts.items) == 3


def test_the_latents_path_is_captums_integrated_gradients(model):
    result = model.explain(UNSEEN.images[4, 0], paths="latent_to_prediction", methods="attention,occlusion")
    expected = IntegratedGradients(model.head).attribute(torch.tensor([result.prediction.latent]), target=2)
    for found in result.attributions:  # On a linear head, these are all the same.
        np.testing.assert_allclose(found.values[2], expected[0].detach(), atol=1e-4)


def test_the_other_methods_and_the_report_work_and_traversals_are_refused(model, tiny, tmp_path):
    methods = "grad_cam,layer_cam:2,saliency,expected_gradients,occlusion"
    result = model.explain(UNSEEN.images[2, 0], methods=methods, samples=4, latents=0, include="input")
    assert all(each.values.any() for each in result.attributions if each.latent is None)
    model.explain(UNSEEN.images[2, 0]).save(tmp_path / "report.png")
    with pytest.raises(BadOptionError, match="no decoder of images"):
        model.explain(UNSEEN.images[2, 0], include="traversals")
    with pytest.raises(BadOptionError, match="pools patches by attention"):
        tiny.explain(UNSEEN.images[2, 0], methods="attention")


def test_quick_gives_that_same_map_unless_another_is_named(model):
    image = UNSEEN.images[2, 0]
    (found,) = model.explain(image, preset="quick").attributions
    np.testing.assert_allclose(found.values, main_map(model.explain(image)).values, atol=1e-7)
    assert main_map(model.explain(image, preset="quick", methods="grad_cam")).method == "grad_cam"


def test_evaluate_holds_out_the_same_patients(trained):
    root, _ = trained
    flags = ["--model", root / "spots", "--part=test", "--images=0", "--out", root / "test.json"]
    invoke("evaluate", root / "spots.npz", *flags)
    measured = json.loads((root / "spots/manifest.json").read_text())["metrics"]["test"]
    assert json.loads((root / "test.json").read_text())["accuracy"] == measured


@pytest.mark.extended
def test_it_can_be_audited_and_can_choose_a_main_map_by_trial(trained):
    root, _ = trained
    flags = [root / "spots.npz", "--model", root / "spots"]
    invoke("audit", *flags, "--images=24", "--out", root / "audit")
    assert len(json.loads((root / "audit/audit.json").read_text())["latents"]) == 4
    invoke("choose-maps", *flags, "--part=test", "--out", root / "chosen")
    chosen = whyserve.load(root / "chosen").description.maps
    assert chosen.quality.faithfulness > chosen.quality.random_faithfulness
    assert chosen.quality.randomised_similarity < 0.5


def test_labels_that_only_a_patients_own_scans_give_away_are_not_called_learnt(backbone, tmp_path):
    rng = np.random.default_rng(0)
    shades = np.repeat(rng.integers(0, 200, (40, 1, 6, 6)), 3, 0)
    images = (np.tile(shades, (8, 8)) + rng.integers(0, 9, (120, 1, 48, 48))).astype(np.uint8)
    data = replace(spotted(120), images=images, masks=None, labels=np.arange(120) // 3 % 2, classes=("a", "b"))
    recipe = backbone_recipe(backbone, views=1, test_fraction=0, join_copies="false", latents=0)
    by_patient, by_scan = (
        train(replace(data, groups=groups), recipe, tmp_path / name, name).manifest.metrics["assessment"]
        for name, groups in (("a", (np.arange(120) // 3).astype(str)), ("b", None))
    )
    assert "not shown to be better than guessing" in by_patient[0]
    assert "clearly better" in by_scan[0]
    assert "if a patient has several scans, this figure is too high" in by_scan[1]


def test_findings_get_thresholds_from_the_folds(backbone, tmp_path):
    bundle = train(planted(200, 48), backbone_recipe(backbone, latents=2), tmp_path / "out", "out")
    assert (len(bundle.manifest.latents), len(set(bundle.manifest.thresholds))) == (3, 3)
    assert min(each["auc"] for each in bundle.manifest.metrics["test"]["findings"].values()) > 0.9


def test_fine_tuning_learns_a_quantity_in_its_own_units_and_changes_only_the_last_blocks(backbone, tmp_path):
    data = spotted(320)
    data = replace(data, labels=np.array([[1000.0], [1050], [980]])[data.labels], classes=("volume",))
    recipe = backbone_recipe(backbone, tuned_blocks=1, tuning_learning_rate=0.003)
    bundle = train(data, recipe, tmp_path / "out", "out")
    assert bundle.manifest.metrics["test"]["values"]["volume"]["r_squared"] > 0.8
    assert bundle.manifest.calibration.images == bundle.manifest.metrics["validation"]["images"]
    graph = bundle.read("encoder.onnx")
    weights = safetensors.numpy.load_file(f"{backbone}/model.safetensors")
    kept = {key.split(".")[2]: each.T.tobytes() in graph for key, each in weights.items() if key.endswith("fc1.weight")}
    assert kept == {"0": True, "1": False, "2": False}


def test_a_stopped_run_encodes_nothing_twice_and_ends_as_an_unbroken_one(backbone, tmp_path):
    data, encoded = spotted(60), []
    data = replace(data, labels=data.masks.sum((1, 2))[:, None] + 500.0, classes=("area",))
    recipe = backbone_recipe(backbone, max_steps=20)

    def stop(stage, done, total):
        if stage == "Encoding" and done >= 56:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(data, recipe, tmp_path / "broken", "same", progress=stop)
    features = tmp_path / "broken.checkpoint/features.bin"
    assert features.stat().st_mode & 0o077 == 0
    with features.open("ab") as file:
        file.write(b"half a batch")
    with pytest.raises(ConfigurationError, match="other data or another recipe"):
        train(data, backbone_recipe(backbone, max_steps=20, zoom=0.3), tmp_path / "broken", "same")
    resumed = train(data, recipe, tmp_path / "broken", "same", progress=lambda *step: encoded.append(step))
    assert encoded[0][0] == "Encoding"
    assert encoded[0][1] >= 56
    assert resumed.version == train(data, recipe, tmp_path / "whole", "same").version
    assert resumed.manifest.metrics["cross-validation"]["values"]["area"]["mean_absolute_error"] < 30
