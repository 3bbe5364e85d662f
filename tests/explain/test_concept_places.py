import numpy as np
import pytest
import torch
from torch import nn

import whyserve
from tests.support import AS_IT_IS, spotted, write_npz
from whyserve.render.figures.patches import peak_of

SHIFT = 14


@pytest.fixture(scope="module")
def looking_aside(tmp_path_factory):
    """Its cells respond to a bright spot that lies `SHIFT` pixels to their right."""
    finder, shifter = nn.Conv2d(1, 1, 1), nn.Conv2d(1, 2, (1, 2 * SHIFT + 1), padding=(0, SHIFT), bias=False)
    head = nn.Linear(2, 2, bias=False)
    with torch.no_grad():
        finder.weight.fill_(1), finder.bias.fill_(-0.6), head.weight.copy_(torch.tensor([[-99.0, 0], [99, 0]]))
        shifter.weight.zero_()[0, 0, 0, -1] = 1
    layers = finder, nn.ReLU(), shifter, nn.AvgPool2d(8), nn.Conv2d(2, 2, 1, groups=2, bias=False), nn.ReLU()
    nn.init.ones_(layers[4].weight)
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    data = write_npz(spotted(90), tmp_path_factory.mktemp("data") / "spots.npz")
    options = {"labels": ["a", "b"], "data": data, "concepts": 2, "choose_maps": False}
    return whyserve.from_torch(module, size=48, channels=1, **options, **AS_IT_IS)


@pytest.mark.parametrize("spot", [(10, 36), (27, 22), (40, 41)])
def test_a_concept_peaks_on_its_cause_and_in_quick_on_its_cell(looking_aside, spot):
    image = np.full((48, 48), 100, np.uint8)
    image[spot[0] - 2 : spot[0] + 3, spot[1] - 2 : spot[1] + 3] = 255
    traced, coarse = (
        looking_aside.explain(image, preset=each, methods="none", fusion="none").concepts.items[0]
        for each in ("standard", "quick")
    )
    assert np.hypot(*np.subtract(peak_of(traced.values), spot)) <= 2
    assert np.hypot(*np.subtract(peak_of(coarse.values), spot)) >= SHIFT - 5
    assert traced.contribution == coarse.contribution
    assert traced.values.sum() == pytest.approx(traced.contribution, rel=1e-4)


def test_a_flat_image_has_no_contrast_to_trace_and_its_concepts_still_add_up(spots):
    for item in spots.explain(np.zeros((48, 48), np.uint8), methods="none", fusion="none", concepts=6).concepts.items:
        assert item.values.sum() == pytest.approx(item.contribution, abs=1e-4)
