"""Published ImageNet weights, a foreign ONNX file and the paper's full-size recipes, on a real server."""

import shutil

import numpy as np
import pytest
from skimage import data as photographs

import whyserve
from tests.processes import WHYSERVE, Server, invoke
from tests.support import AS_IT_IS_FLAGS, ROOT, assert_same_map, bars, encode, write_folders
from whyserve.model.nets.pretrained import read_weights

CAT = encode(photographs.chelsea())
IMAGENET_CATS = range(281, 286)
QUICK = {"samples": 2, "occlusion_window": 128, "occlusion_stride": 128, "include": "none"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    invoke("import", "timm/resnet18.a1_in1k", "--out", folder / "imagenet")
    # To the importer, a bundle's encoder is one more ONNX file with an image in and scores out.
    graph = shutil.copy(ROOT / "models/digits/encoder.onnx", folder / "foreign.onnx")
    invoke("import", graph, *AS_IT_IS_FLAGS, "--out", folder / "graph")
    data = write_folders(bars(9, 256, 1), folder / "data")
    steps = ["--set=max_steps=3", "--set=batch_size=2", "--set=reference_count=3"]
    invoke("train", data, "--recipe=paper-oct", "--out", folder / "full", *steps)
    models = [f"--model={folder / name}" for name in ("imagenet", "graph", "full")]
    with Server([*WHYSERVE, "serve", *models], folder / "server") as server:
        yield server


def post(server, route, **options):
    return server.http.post(route, params=options, content=CAT)


def test_an_imagenet_resnet_sees_a_cat_and_explains_it(served):
    assert post(served, "/predict", model="imagenet").json()["prediction"]["index"] in IMAGENET_CATS
    result = post(served, "/explain", model="imagenet", fuse="saliency,deeplift,guided_backprop", **QUICK).json()
    assert [each["method"] for each in result["attributions"]] == [
        "expected_gradients",
        "occlusion",
        "layer_cam",
        "rbm",
    ]
    plain = whyserve.ExplainResult(**post(served, "/explain", model="imagenet").json())
    assert [each.method for each in plain.attributions] == ["layer_cam", "rbm"]
    assert plain.attributions[plain.main].scores.beats(plain.random_scores)
    assert served.http.get("/models/imagenet").json()["offers"]["paths"] == ["image_to_prediction"]
    refused = post(served, "/explain", model="imagenet", paths="image_to_latent")
    assert (refused.status_code, "no latent space" in refused.json()["detail"]) == (422, True)


def test_an_onnx_file_answers_both_routes(served, digits):
    logits = post(served, "/predict", model="graph").json()["prediction"]["logits"]
    np.testing.assert_allclose(logits, digits.predict(CAT).prediction.latent, atol=1e-4)
    maps = post(served, "/explain", model="graph").json()["attributions"]
    assert [each["method"] for each in maps] == ["expected_gradients", "occlusion", "layer_cam", "rbm"]
    lifted = whyserve.ExplainResult(**post(served, "/explain", model="graph", methods="saliency", target=3).json())
    native = digits.explain(CAT, methods="saliency", paths="image_to_latent", latents=3, fusion="none")
    assert_same_map(lifted.attributions[0].values, native.attributions[0].values)


def test_the_full_size_resnet_50_recipe_trains_exports_and_serves(served):
    assert len(post(served, "/predict", model="full").json()["prediction"]["latent"]) == 10
    result = post(
        served, "/explain", model="full", latents=0, fusion="none", **{**QUICK, "include": "traversals"}
    ).json()
    assert len({each["path"] for each in result["attributions"]}) == 3
    assert result["traversals"][0]["images"]["shape"] == [7, 1, 256, 256]


def test_imagenet_weights_start_an_encoder_with_latents(tmp_path):
    data = write_folders(bars(9, 32), tmp_path / "data")
    changes = ["encoder=resnet18", "pretrained=timm/resnet18.a1_in1k", "size=32", "max_steps=1", "learning_rate=1e-6"]
    invoke("train", data, "--out", tmp_path / "out", *(f"--set={change}" for change in changes))
    trained = whyserve.load(tmp_path / "out").encoder.backbone.conv1.weight
    np.testing.assert_allclose(trained, read_weights("timm/resnet18.a1_in1k")["conv1.weight"], atol=1e-4)
