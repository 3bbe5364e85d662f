import numpy as np
import pytest
import torch

import whyserve
from tests.decoding import sample_of
from tests.support import AS_IT_IS, bars, channels_last, write_folders
from tests.workflows.importing.networks import SIZE, build
from whyserve.model.drift.probe import Probe


@pytest.mark.parametrize("family", ["spots", "densenet", "vit", "swin"])
def test_the_predictors_concepts_are_those_of_the_explainer(request, tmp_path, family):
    data = bars(102, SIZE)
    if family == "spots":
        model = request.getfixturevalue(family)
    else:
        given = {"labels": data.classes, "data": write_folders(data, tmp_path), "concepts": 4, "choose_maps": False}
        model = whyserve.from_torch(build(family), size=SIZE, channels=3, **given, **AS_IT_IS)
    sample, network = sample_of(channels_last(data.images[0]), model.preprocessing), model._modules
    ((result, measured),) = Probe(model._bundle, "cpu", model._bundle.manifest.baseline.concept_tensor)([sample])
    with torch.no_grad():
        codes = network.concepts.dictionary.encode(network.cut.features(torch.tensor(sample.values[None])))
    expected = codes.flatten(2).mean(2)[0].numpy()
    found = [measured.values["concept", at] for at in range(len(expected))]
    np.testing.assert_allclose(found, expected, atol=1e-3 * expected.max())
    assert result.prediction.logits == pytest.approx(
        model.predict(channels_last(data.images[0])).prediction.logits, abs=1e-4
    )
