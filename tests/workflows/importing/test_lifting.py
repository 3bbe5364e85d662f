"""Lifted graphs against Captum on the network that they were exported from."""

import math

import numpy as np
import onnx
import pytest
import torch
from captum import attr
from torch import nn

import whyserve
from tests.processes import invoke
from tests.support import AS_IT_IS, AS_IT_IS_FLAGS, assert_same_map, bars, find
from tests.workflows.importing.networks import FAMILIES, SIZE, Logits, build, export
from whyserve.core.errors import BadOptionError, WhyserveError
from whyserve.images.geometry import on_original
from whyserve.model.nets.lifted import LiftedGraph

IMAGE = bars(3, SIZE, seed=4).images[2]
X = torch.tensor(IMAGE / 255).float()[None]
BARE = {"fusion": "none", "include": "none"}


class AsGrid(nn.Module):
    """Passes a layer's output through `grid` as [N, C, h, w], which is all that Captum's Grad-CAM takes."""

    def __init__(self):
        super().__init__()
        self.grid = nn.Identity()

    def forward(self, x):
        if x.ndim == 4:
            return self.grid(x).clone()
        side = math.isqrt(x.shape[1])
        patches = self.grid(x[:, -side * side :].transpose(1, 2).unflatten(2, (side, side)))
        return torch.cat([x[:, : -side * side], patches.flatten(2).transpose(1, 2)], 1)


def captum_grad_cams(function, layer, classes=3):
    through = AsGrid()
    with layer.register_forward_hook(lambda _, __, output: through(output)):
        method, x = attr.LayerGradCam(function, through.grid), X.clone().requires_grad_()
        maps = torch.cat([method.attribute(x, target, relu_attributions=True) for target in range(classes)])
    return attr.LayerAttribution.interpolate(maps, (SIZE, SIZE), "bilinear")[:, 0].detach().numpy()


def by_onnx(network, folder, *flags, batch=1):
    export(network, folder / "model.onnx", (batch, 3, SIZE, SIZE))
    said = invoke("import", folder / "model.onnx", *AS_IT_IS_FLAGS, "--out", folder / "mine", *flags).stderr
    return whyserve.load(folder / "mine"), said


@pytest.mark.parametrize("way", ["onnx", "from_torch"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_captums_maps(family, way, tmp_path):
    network = build(family)
    if way == "onnx":
        model = by_onnx(Logits(network).eval(), tmp_path, "--mean=0.25", "--std=0.5")[0]
    else:
        model = whyserve.from_torch(
            network, size=SIZE, channels=3, labels=["a", "b", "c"], mean=0.25, std=0.5, unchecked=True
        )

    def function(x):
        return Logits(network)((x - 0.25) / 0.5)

    cams = captum_grad_cams(function, network.get_submodule(FAMILIES[family][1]))
    target, x = int(cams.max((1, 2)).argmax()), X.clone().requires_grad_()
    expected = {
        "saliency": attr.Saliency(function).attribute(x, target)[0].sum(0),
        "integrated_gradients": attr.IntegratedGradients(function).attribute(x, 0.5, target)[0].sum(0),
        "occlusion": attr.Occlusion(function).attribute(x, (3, 24, 24), (3, 16, 16), 0.5, target)[0, 0],
        "grad_cam": torch.tensor(cams[target]),
    }
    result = model.explain(IMAGE, methods=[*expected], target=target, occlusion_window=24, occlusion_stride=16, **BARE)
    for found in result.attributions:
        assert_same_map(found.values, expected.pop(found.method).detach().numpy(), 1e-3)
    assert not expected
    assert ("deeplift" in model.description.offers.methods) == (family in ("resnet", "densenet"))


class Residual(nn.Module):
    def __init__(self, activations):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.fc = nn.Conv2d(3, 6, 4, 4), nn.Conv2d(6, 6, 3, padding=1), nn.Linear(6 * 64, 3)
        self.activations, self.pool = activations, nn.MaxPool2d(2)

    def forward(self, x):
        x = self.pool(self.activations[0](self.first(x)))
        return self.fc(self.activations[1](x + self.second(x)).reshape(len(x), -1))


def test_deeplift_and_guided_backprop_are_right_where_captum_alone_would_miss_the_relus(tmp_path):
    model = by_onnx(Residual([torch.relu, torch.relu]), tmp_path)[0]
    twin, x = Residual(nn.ModuleList([nn.ReLU(), nn.ReLU()])), X.clone().requires_grad_()
    result = model.explain(IMAGE, methods="deeplift,guided_backprop", target=1, **BARE)
    expected = attr.DeepLift(twin).attribute(x, 0.5, 1), attr.GuidedBackprop(twin).attribute(x, 1)
    for found, values in zip(result.attributions, expected, strict=True):
        assert_same_map(found.values, values[0].sum(0).detach().numpy())
    assert result.attributions[0].completeness_error < 1e-5
    torch.testing.assert_close(model.head(model.encoder(X)), twin(X))


@pytest.mark.parametrize(
    ("activation", "operator"), [(torch.tanh, "Tanh"), (nn.ReLU6(), "Clip"), (lambda x: x * x.relu(), "Mul")]
)
def test_with_another_activation_they_are_not_offered_and_the_fusion_does_without(tmp_path, activation, operator):
    model, said = by_onnx(Residual([torch.relu, activation]), tmp_path)
    assert f"not offered, because it has {operator}" in said
    with pytest.raises(BadOptionError, match="only activation is ReLU"):
        model.explain(IMAGE, methods="guided_backprop")
    fused = model.explain(IMAGE, preset="full", methods="none", include="none").attributions[0]
    assert set(fused.weights) == {"gradient_shap", "lime", "saliency", "smoothgrad", "integrated_gradients", "image"}


@pytest.mark.parametrize("batch", [1, 3])
def test_a_graph_that_takes_one_batch_size_only_still_has_gradients(tmp_path, batch):
    network = Residual([torch.relu, lambda x: x.relu().reshape(batch * 6, 8, 8).reshape(batch, 6, 8, 8)])
    model, said = by_onnx(network, tmp_path, batch=batch)
    assert "its batch size is fixed" in said
    twin = Residual(nn.ModuleList([nn.ReLU(), nn.ReLU()]))
    cams = captum_grad_cams(twin, twin.activations[1])
    target = int(cams.max((1, 2)).argmax())
    integrated, cam = model.explain(IMAGE, methods="integrated_gradients,grad_cam", target=target, **BARE).attributions
    assert_same_map(integrated.values, attr.IntegratedGradients(twin).attribute(X, 0.5, target)[0].sum(0).numpy(), 1e-3)
    assert_same_map(cam.values, cams[target])


def test_a_rounding_that_hides_part_of_the_gradient_is_named(tmp_path):
    model, said = by_onnx(Residual([torch.relu, lambda x: x + x.round()]), tmp_path)
    assert "no gradient passes the operator Round" in said
    assert model.description.offers.methods == ["occlusion", "lime"]


@pytest.mark.parametrize("share", [0.5, 1.5])
def test_right_values_with_a_wrong_gradient_are_found_by_finite_differences(tmp_path, monkeypatch, share):
    from onnx2fx import graph_builder

    def wrong_tanh(builder, node):
        def tanh(x):
            return share * x.tanh() + (1 - share) * x.tanh().detach()

        return builder.call_function(tanh, args=(builder.get_value(node.input[0]),))

    usual = graph_builder.get_handler
    monkeypatch.setattr(
        graph_builder, "get_handler", lambda name, *more: wrong_tanh if name == "Tanh" else usual(name, *more)
    )
    assert "gradients do not match finite differences" in by_onnx(Residual([torch.relu, torch.tanh]), tmp_path)[1]


def test_a_gradient_that_is_tiny_beside_the_scores_is_not_taken_for_a_wrong_one(tmp_path):
    model = by_onnx(Residual([torch.relu, lambda x: 1e-8 * x.relu()]), tmp_path)[0]
    assert "saliency" in model.description.offers.methods


def test_an_operator_with_no_pytorch_form_is_named(tmp_path):
    graph = onnx.load(export(Residual([torch.relu, torch.tanh]), tmp_path / "model.onnx", (1, 3, SIZE, SIZE)))
    (node,) = (node for node in graph.graph.node if node.op_type == "Tanh")
    node.op_type, node.domain = "QuickGelu", "com.microsoft"
    graph.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(graph, tmp_path / "model.onnx")
    said = invoke("import", tmp_path / "model.onnx", *AS_IT_IS_FLAGS, "--out", tmp_path / "mine").stderr
    assert "the operator QuickGelu has no PyTorch form" in said
    assert whyserve.load(tmp_path / "mine").explain(IMAGE, **BARE).attributions[0].method == "occlusion"


def test_an_operator_that_the_converter_gets_wrong_is_named(tmp_path, monkeypatch):
    from onnx2fx import graph_builder

    usual = graph_builder.get_handler
    monkeypatch.setattr(graph_builder, "get_handler", lambda name, *more: usual({"Tanh": "Sin"}.get(name, name), *more))
    model, said = by_onnx(Residual([torch.relu, torch.tanh]), tmp_path)
    assert "the operator Tanh gives other values in PyTorch" in said
    assert "saliency" not in model.description.offers.methods


def test_no_name_in_a_graph_reaches_the_generated_source(tmp_path):
    network = Residual([torch.relu, torch.tanh])
    graph = onnx.load(export(network, tmp_path / "model.onnx", (1, 3, SIZE, SIZE)))
    names = {}
    for each in (*graph.graph.input, *graph.graph.output, *graph.graph.initializer, *graph.graph.node):
        # They differ only in what an identifier cannot hold, too.
        for name in (each.name, *getattr(each, "input", ()), *getattr(each, "output", ())):
            names.setdefault(name, f'");planted(){bin(len(names))[2:].replace("0", "-").replace("1", "+")}\n')
        each.name = names[each.name]
    for node in graph.graph.node:
        node.input[:], node.output[:] = [names[name] for name in node.input], [names[name] for name in node.output]
    lifted = LiftedGraph(graph.SerializeToString())
    assert "planted" not in lifted.graph.code
    torch.testing.assert_close(lifted(X), network(X))


@pytest.mark.parametrize("layer", ["stem", "stem.0", "dense.1.1", "/module/transition/transition.0/Conv"])
def test_another_layer_can_be_chosen_by_module_or_node(layer, capsys):
    network = build("densenet")
    model = whyserve.from_torch(network, size=SIZE, channels=3, labels=["a", "b", "c"], layer=layer, **AS_IT_IS)
    module = "transition.0" if "/" in layer else layer
    assert f"Feature layer for Grad-CAM and concepts: {module}" in capsys.readouterr().err
    cams = captum_grad_cams(network, network.get_submodule(module))
    target = int(cams.max((1, 2)).argmax())
    assert_same_map(
        model.explain(IMAGE, methods="grad_cam", target=target, **BARE).attributions[0].values, cams[target]
    )


@pytest.mark.parametrize("layer", ["nowhere", "classifier", "vit.layers.1"])
def test_a_layer_that_would_give_no_map_is_refused_with_some_that_would(layer):
    with pytest.raises(WhyserveError, match=r"no spatial feature map.*vit\.layers\.0"):
        whyserve.from_torch(build("vit"), size=SIZE, channels=3, labels=["a", "b", "c"], layer=layer, **AS_IT_IS)


def test_a_channels_last_graph_that_is_not_square_has_its_map_where_the_evidence_is(tmp_path):
    class Brightness(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Linear(3, 5, bias=False)
            nn.init.ones_(self.mix.weight)

        def forward(self, x):
            total = self.mix(x).relu().mean((1, 2)).sum(1, keepdim=True)
            return torch.cat([total, -total], 1)

    export(Brightness(), tmp_path / "model.onnx", (1, 32, 16, 3))
    invoke("import", tmp_path / "model.onnx", *AS_IT_IS_FLAGS, "--out", tmp_path / "mine")
    image = np.zeros((32, 32, 3), np.uint8)
    image[4:7, 24:27] = 255
    result = whyserve.load(tmp_path / "mine").explain(image, methods="grad_cam", **BARE)
    found = find(result, "image_to_prediction", "grad_cam")
    assert found.parameters["grid"] == [32, 16]
    assert image[np.unravel_index(on_original(found.values, result.geometry).argmax(), (32, 32))].all()


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_gives_the_cpus_maps(family, tmp_path, monkeypatch):
    whyserve.from_torch(build(family), size=SIZE, channels=3, labels=["a", "b", "c"], out=tmp_path / "mine", **AS_IT_IS)
    maps = []
    for device in ("cpu", "cuda"):
        monkeypatch.setenv("WHYSERVE_DEVICE", device)
        maps.append(whyserve.load(tmp_path / "mine").explain(IMAGE, methods="saliency", **BARE).attributions[0].values)
    assert_same_map(*maps, 1e-2)
