import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from scipy.special import expit, softmax

import whyserve
from tests.processes import invoke
from tests.support import find
from whyserve.errors import BadOptionError, WhyserveError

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


def imported(tmp_path, *flags):
    invoke("import", tmp_path / "model.onnx", "--out", tmp_path / "mine", *flags)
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
    "not square": ({"shape": ("n", 3, 16, 8)}, [], NARROW[None]),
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
    result = imported(tmp_path, *flags).explain(IMAGE, fusion="none", include="none", occlusion_window=6)
    np.testing.assert_allclose(
        list(result.prediction.probabilities.values()), expected, atol=1e-3 if case == "float16" else 1e-5
    )
    assert find(result, "image_to_prediction", "occlusion").values.shape == (16, 16)


def test_an_imported_graph_offers_occlusion_lime_and_their_fusion_and_says_why_no_more(tmp_path):
    weights = classifier(tmp_path / "model.onnx", shape=(4, 3, 16, 16))
    model = imported(tmp_path, "--labels=a,b,c")
    result = model.explain(IMAGE, target="b", occlusion_window=1, include="sources")
    assert [each.method for each in result.attributions] == ["occlusion", "lime", "rbm"]
    closed_form = (weights[:, 1].reshape(3, 16, 16) * (PLANES[0] - 0.5)).sum(0)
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
        ({"shape": ("n", 5, 16, 16)}, [], "5 channels"),
        ({"two_outputs": True}, [], "--output-name.*flat, y"),
        ({"last": "Sigmoid"}, [], "--output-kind"),
        ({}, ["--labels=a,b"], "3 classes, but 2 labels"),
        ({}, ["--labels=a,b,a"], "stands twice"),
        ({}, ["--mean=1,2"], "--mean has 2 values"),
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
