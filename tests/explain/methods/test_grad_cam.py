import numpy as np
import pytest
import torch
from captum.attr import LayerAttribution, LayerGradCam
from torch import nn

from tests.support import assert_same_map, find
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
