import numpy as np
import pytest
import torch
from captum.attr import InputXGradient, LayerActivation, LayerAttribution, LayerGradCam, LayerGradientXActivation
from torch import nn

import whyserve
from tests.support import AS_IT_IS, assert_same_map, find
from whyserve.core.errors import BadOptionError


@pytest.mark.parametrize("output", ["logit", "probability"])
def test_a_class_and_each_latent_get_captums_map(tiny, bar, output):
    result = tiny.explain(bar, methods="grad_cam", fusion="none", include="input", output=output)
    layer = [each for each in tiny.encoder.backbone if isinstance(each, nn.ReLU)][-1]
    whole = nn.Sequential(tiny.encoder, tiny.head, *[nn.Softmax(1)] * (output == "probability"))
    assert [each.latent for each in result.attributions] == [None, 0, 1, 2, 3]
    for found in result.attributions:
        module, target = (whole, result.prediction.index) if found.latent is None else (tiny.encoder, found.latent)
        x = torch.tensor(result.input)[None].requires_grad_()
        coarse = LayerGradCam(module, layer).attribute(x, target, relu_attributions=True).detach()
        expected = LayerAttribution.interpolate(coarse, (33, 33), "bilinear")[0, 0].numpy()
        np.testing.assert_allclose(found.values, expected, atol=1e-3 * expected.max())
    assert sum(each.values.any() for each in result.attributions) >= 3


def test_it_is_a_fusion_source(tiny, bar):
    result = tiny.explain(bar, methods="grad_cam", fuse="grad_cam", fusion="mean", include="none")
    alone = find(result, "image_to_prediction", "grad_cam").values
    assert_same_map(
        find(result, "image_to_prediction", "mean").values, (alone - alone.min()) / (alone - alone.min()).max()
    )


def test_a_blank_map_is_warned_of(tiny, bar):
    results = [tiny.explain(bar, methods="grad_cam", fusion="none", include="none", target=at) for at in range(3)]
    blank = [not result.attributions[0].values.any() for result in results]
    assert [any(each.code == "constant_map" for each in result.warnings) for result in results] == blank
    assert any(blank)


def test_it_is_refused_where_no_path_starts_from_the_image(tiny, bar):
    with pytest.raises(BadOptionError, match="grad_cam explains by pixels"):
        tiny.explain(bar, methods="grad_cam", paths="latent_to_prediction")


@pytest.mark.parametrize(("depth", "relu"), [(1, -1), (2, -2), (3, -3)])
def test_each_depth_reads_an_earlier_layer_as_captum_does(tiny, bar, depth, relu):
    names = f"grad_cam:{depth},layer_cam:{depth}"
    result = tiny.explain(bar, methods=names, include="input", paths="image_to_prediction")
    layer = [each for each in tiny.encoder.backbone if isinstance(each, nn.ReLU)][relu]
    whole, target = nn.Sequential(tiny.encoder, tiny.head), result.prediction.index
    x = torch.tensor(result.input)[None].requires_grad_()
    gradient = LayerGradientXActivation(whole, layer, multiply_by_inputs=False).attribute(x, target)
    layer_cam = (gradient.relu() * LayerActivation(whole, layer).attribute(x)).sum(1, keepdim=True)
    grad_cam = LayerGradCam(whole, layer).attribute(x, target, relu_attributions=True)
    for found, coarse in zip(result.attributions, (grad_cam, layer_cam), strict=True):
        expected = LayerAttribution.interpolate(coarse.detach(), (33, 33), "bilinear")[0, 0].numpy()
        np.testing.assert_allclose(found.values, expected, atol=1e-3 * expected.max())
    assert result.attributions[1].values.any()


def test_an_imported_graph_has_the_same_depths_as_its_network(tiny, bar):
    module = nn.Sequential(tiny.encoder, tiny.head)
    imported = whyserve.from_torch(module, size=33, channels=3, labels=tiny.labels, **AS_IT_IS)
    options = {"methods": "layer_cam,layer_cam:2,layer_cam:3", "paths": "image_to_prediction", "include": "none"}
    for ours, theirs in zip(*(each.explain(bar, **options).attributions for each in (imported, tiny)), strict=True):
        assert ours.parameters["grid"] == theirs.parameters["grid"]
        assert_same_map(ours.values, theirs.values, 1e-3)


def test_gradient_x_input_is_captums_of_the_centred_image(tiny, bar):
    result = tiny.explain(bar, methods="gradient_x_input", include="input", paths="image_to_prediction")
    x = torch.tensor(result.input)[None]
    mean = x.mean((2, 3), keepdim=True)
    method = InputXGradient(lambda centred: tiny.head(tiny.encoder(centred + mean)))
    expected = method.attribute((x - mean).requires_grad_(), result.prediction.index)[0].sum(0).detach().numpy()
    assert_same_map(result.attributions[0].values, expected)
