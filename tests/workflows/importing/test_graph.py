import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from scipy.special import expit, softmax
from torch import nn

import whyserve
from tests.processes import invoke
from tests.support import AS_IT_IS_FLAGS, CASES, find
from tests.workflows.importing.networks import export
from whyserve.core.errors import BadOptionError, WhyserveError

IMAGE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
PLANES = IMAGE.transpose(2, 0, 1)[None] / 255


def classifier(path, shape=("n", 3, 16, 16), element=TensorProto.FLOAT, classes=3, last="Identity", opset=13, **quirks):
    """A linear classifier, written node by node. Returns its weights."""
    size = int(np.prod([16 if isinstance(side, str) else side for side in shape[1:]]))
    weights = np.random.default_rng(1).normal(0, 0.1, (size, classes)).astype(np.float32)
    weights /= 255 if element == TensorProto.UINT8 else 1
    rows = np.array([1 if quirks.get("reshapes_to_one") else -1, size])
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Reshape", ["floats", "rows"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["scores"]),
        helper.make_node(last, ["scores"], ["y"]),
    ]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, [shape[0], classes])]
    if quirks.get("two_outputs"):
        outputs.insert(0, helper.make_tensor_value_info("flat", TensorProto.FLOAT, [shape[0], size]))
    constants = [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(rows, "rows")]
    graph = helper.make_graph(nodes, "linear", [helper.make_tensor_value_info("x", element, shape)], outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
    onnx.save(model, path, save_as_external_data=quirks.get("external", False), location="weights.data")
    return weights


def imported(tmp_path, *flags, scaling=AS_IT_IS_FLAGS):
    invoke("import", tmp_path / "model.onnx", "--out", tmp_path / "mine", *scaling, *flags)
    return whyserve.load(tmp_path / "mine")


NARROW = np.stack(
    [Image.fromarray(plane).resize((8, 16), Image.Resampling.BILINEAR) for plane in np.float32(PLANES[0])]
)
GRAPHS = {
    "plain": ({}, [], PLANES),
    "softmax": ({"last": "Softmax"}, [], PLANES),
    "opset 7": ({"opset": 7}, [], PLANES),
    "external weights": ({"external": True}, [], PLANES),
    "batch of one": ({"shape": (1, 3, 16, 16)}, [], PLANES),
    "batch of four": ({"shape": (4, 3, 16, 16)}, [], PLANES.repeat(4, 0)),
    "batch free in name only": ({"reshapes_to_one": True}, [], PLANES),
    "free size": ({"shape": ("n", 3, "h", "w")}, ["--size=16"], PLANES),
    "not square": ({"shape": ("n", 3, 16, 8)}, ["--resize=bilinear"], NARROW[None]),
    "channels last, uint8": ({"shape": ("n", 16, 16, 3), "element": TensorProto.UINT8}, [], IMAGE[None]),
    "float16": ({"element": TensorProto.FLOAT16}, [], PLANES),
    "two outputs": ({"two_outputs": True}, ["--output-name=y"], PLANES),
    "scaled, blue first": (
        {},
        ["--mean=0.1,0.2,0.3", "--std=0.5", "--bgr"],
        ((PLANES - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) / 0.5)[:, ::-1],
    ),
    "one logit": ({"classes": 1}, [], PLANES),
    "one probability": ({"classes": 1, "last": "Sigmoid"}, [], PLANES),
}


@pytest.mark.parametrize("case", GRAPHS)
def test_an_imported_graph_gives_its_own_probabilities_and_can_be_occluded(tmp_path, case):
    form, flags, fed = GRAPHS[case]
    classifier(tmp_path / "model.onnx", **form)
    dtype = helper.tensor_dtype_to_np_dtype(form.get("element", TensorProto.FLOAT))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    expected = session.run(["y"], {"x": fed.astype(dtype)})[0][0]
    if "last" not in form:
        expected = softmax(expected) if len(expected) > 1 else expit(expected)
    expected = expected if len(expected) > 1 else [1 - expected[0], expected[0]]
    model = imported(tmp_path, *flags, scaling=() if "uint8" in case else AS_IT_IS_FLAGS)
    result = model.explain(IMAGE, fusion="none", include="none", occlusion_window=6)
    np.testing.assert_allclose(
        list(result.prediction.probabilities.values()),
        expected,
        atol=1e-3 if case in ("float16", "not square") else 1e-5,
    )
    assert find(result, "image_to_prediction", "occlusion").values.shape == (16, 8 if case == "not square" else 16)
    assert ("deeplift" in model.description.offers.methods) == ("uint8" not in case)
    if "uint8" not in case:  # The scores are linear in the image, so the map adds up exactly.
        assert find(result, "image_to_prediction", "expected_gradients").completeness_error < 0.01


def test_a_graph_that_passes_no_gradient_stays_a_black_box_and_says_why(tmp_path):
    weights = classifier(tmp_path / "model.onnx", shape=(4, 3, 16, 16), element=TensorProto.UINT8) * 255
    done = invoke("import", tmp_path / "model.onnx", "--out", tmp_path / "mine", "--labels=a,b,c")
    assert "black box" in done.stderr
    assert "no gradient passes the operator Cast" in done.stderr
    model = whyserve.load(tmp_path / "mine")
    result = model.explain(IMAGE, target="b", occlusion_window=1, occlusion_baseline=0.6, include="sources")
    assert [each.method for each in result.attributions] == ["occlusion", "lime", "rbm"]
    closed_form = (weights[:, 1].reshape(3, 16, 16) * (PLANES[0] - 0.6)).sum(0)
    np.testing.assert_allclose(result.attributions[0].values, closed_form, atol=1e-4)
    assert (model.description.offers.methods, result.prediction.latent) == (["occlusion", "lime"], [])
    for options, cause in [
        ({"methods": "saliency"}, "needs gradients"),
        ({"fuse": "lime,deeplift"}, "needs gradients"),
        ({"paths": "image_to_latent"}, "no latent space"),
        ({"include": "traversals"}, "no latent space"),
        ({"latents": 0}, "no latent space"),
    ]:
        with pytest.raises(BadOptionError, match=cause):
            model.explain(IMAGE, **options)


@pytest.mark.parametrize(
    ("form", "flags", "cause"),
    [
        ({"shape": ("n", 3, "h", "w")}, [], "Pass --size"),
        ({"shape": ("n", 3, "h", "w")}, ["--size=17"], "cannot run"),
        ({}, ["--size=32"], "fixes it at 16"),
        ({"shape": ("n", 768)}, [], "not an image"),
        ({"shape": ("n", 65, 70, 70)}, [], "65 channels"),
        ({"two_outputs": True}, [], "--output-name.*flat, y"),
        ({"last": "HardSigmoid"}, [], "--output-kind"),
        ({"last": "Sigmoid"}, ["--task=single_label"], "its task is multi_label"),
        ({"last": "Softmax"}, ["--task=multi_label"], "its task is single_label"),
        ({"last": "Sigmoid"}, ["--thresholds=0.1,0.2"], "2 thresholds for 3 findings"),
        ({}, ["--output-kind=probabilities"], "not probabilities"),
        ({"shape": ("n", 1, 16, 16, 16)}, ["--size=16,16"], "takes 3-D images"),
        ({}, ["--crop=1.2"], "'crop.*less than or equal to 1"),
        ({}, ["--resize=sharp"], "'resize'.*bicubic"),
        ({}, ["--layer=scores"], "names no spatial feature map"),
        ({}, ["--labels=a,b"], "3 classes, but 2 labels"),
        ({}, ["--labels=a,b,a"], "stands twice"),
        ({}, ["--mean=0.1,0.2"], "--mean has 2 values"),
        ({}, ["--std=0"], "'std'"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_the_remedy(tmp_path, form, flags, cause):
    classifier(tmp_path / "model.onnx", **form)
    with pytest.raises(WhyserveError, match=cause):
        imported(tmp_path, *flags)
    assert not (tmp_path / "mine").exists()


def test_a_file_that_is_not_onnx_is_refused(tmp_path):
    (tmp_path / "model.onnx").write_text("hello there")
    with pytest.raises(WhyserveError, match="cannot be read as ONNX"):
        imported(tmp_path)


def own_scores(path, result):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: result.input[None]})[0][0]


@pytest.mark.parametrize("flags", [[], ["--output-kind=probabilities"], ["--output-kind=logits"]])
def test_a_sigmoids_probabilities_are_the_graphs_own(tmp_path, flags):
    path = shutil.copy(CASES / "onnx-multi-label-sigmoid/input.onnx", tmp_path / "model.onnx")
    result = imported(tmp_path, *flags).predict(CASES / "csv-several-findings/images/02.png", include="input")
    found = list(result.prediction.probabilities.values())
    np.testing.assert_allclose(found, own_scores(path, result), atol=1e-6)
    np.testing.assert_allclose(found, [0.73, 0.60, 0.47], atol=0.006)
    assert (result.prediction.label, result.prediction.findings) == ("0", ["0", "1"])


@pytest.mark.parametrize(
    ("last", "flags", "expected"),
    [
        ("Identity", ["--task=multi_label"], expit),
        ("Identity", ["--thresholds=0.3"], expit),
        ("HardSigmoid", ["--output-kind=probabilities"], lambda own: own),
    ],
)
def test_logits_and_other_probabilities_can_be_declared_independent(tmp_path, last, flags, expected):
    classifier(tmp_path / "model.onnx", last=last)
    result = imported(tmp_path, *flags).explain(IMAGE, include="input", fusion="none", samples=2)
    own = expected(own_scores(tmp_path / "model.onnx", result))
    np.testing.assert_allclose(list(result.prediction.probabilities.values()), own, atol=1e-6)


def test_one_score_with_one_label_is_one_finding(tmp_path):
    classifier(tmp_path / "model.onnx", classes=1, last="Sigmoid")
    result = imported(tmp_path, "--labels=pneumonia").explain(IMAGE, include="input,scores", samples=2)
    assert result.prediction.probabilities == {
        "pneumonia": pytest.approx(own_scores(tmp_path / "model.onnx", result)[0])
    }


def test_a_graph_in_training_mode_is_refused_and_its_twin_is_not(tmp_path):
    shutil.copy(CASES / "onnx-train-mode/input.onnx", tmp_path / "model.onnx")
    with pytest.raises(WhyserveError, match="training mode"):
        imported(tmp_path)
    shutil.copy(CASES / "onnx-train-mode/twin.onnx", tmp_path / "model.onnx")
    prediction = imported(tmp_path).predict(CASES / "csv-several-findings/images/02.png").prediction
    assert max(prediction.probabilities.values()) == pytest.approx(0.85, abs=0.006)


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("layer", [nn.BatchNorm2d(3), nn.Dropout(0.2), Noisy()], ids=["batch norm", "dropout", "noise"])
def test_each_kind_of_training_layer_is_refused(tmp_path, layer, opset):
    network = nn.Sequential(layer, nn.Flatten(), nn.Linear(768, 2))
    mode = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False, "opset_version": opset}
    export(network, tmp_path / "model.onnx", (2, 3, 16, 16), **mode)
    with pytest.raises(WhyserveError, match="training mode"):
        imported(tmp_path)
