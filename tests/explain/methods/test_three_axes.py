"""The methods do not count their input's axes: on a volume, each gives Captum's map."""

import numpy as np
import pytest
import torch
from captum import attr

from tests.explain import toys
from tests.support import assert_same_map
from whyserve.explain.faithfulness import Scorer
from whyserve.explain.methods import METHODS

SHAPE = (2, 5, 6, 7)
PLAN = toys.plan(occlusion_window=3, occlusion_stride=2, occlusion_baseline=0.25, samples=8)
CAPTUM = {
    "saliency": (attr.Saliency, {}),
    "guided_backprop": (attr.GuidedBackprop, {}),
    "deeplift": (attr.DeepLift, {"baselines": 0.25}),
    "occlusion": (attr.Occlusion, {"sliding_window_shapes": (2, 3, 3, 3), "strides": 2, "baselines": 0.25}),
}


@pytest.mark.parametrize("name", CAPTUM)
def test_a_volumes_map_is_captums(name):
    toy, (method, arguments) = toys.explicand(SHAPE, latents=()), CAPTUM[name]
    x = torch.tensor(toy.x)[None].requires_grad_()
    expected = method(toys.module_of(toy)).attribute(x, target=0, **arguments)[0].detach().numpy()
    found = METHODS[name].attribute(toy, PLAN).values[0]
    assert_same_map(found, expected[0] if name == "occlusion" else expected.sum(0))


def test_a_linear_models_integrated_gradients_are_exact_on_a_volume_and_beat_their_opposite():
    toy = toys.explicand(SHAPE, linear=True, latents=())
    (found,) = METHODS["integrated_gradients"].attribute(toy, PLAN).values
    assert_same_map(found, (toys.linear_weights(toy)[0] * (toy.x - toy.baseline)).sum(0))
    scorer = Scorer(lambda images: toy.evaluate(np.array(images))[:, 0], toy.x, baseline=toy.baseline)
    assert scorer.scores(found).insertion > scorer.scores(-found).insertion


@pytest.mark.parametrize("name", ["lime", "smoothgrad", "gradient_shap", "expected_gradients", "image"])
def test_the_other_methods_give_a_value_for_each_voxel(name):
    values = METHODS[name].attribute(toys.explicand(SHAPE, latents=()), PLAN).values
    assert (values.shape, np.ptp(values) > 0) == ((1, *SHAPE[1:]), True)
