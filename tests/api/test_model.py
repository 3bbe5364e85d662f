import base64
import json
import shutil
import sys
from contextlib import suppress

import numpy as np
import pytest
import torch
from pydantic import BaseModel, ValidationError

import whyserve
from tests.processes import run
from tests.support import EXAMPLES, spotted
from whyserve.core.errors import ConfigurationError
from whyserve.model.nets.device import torch_device


def test_the_graphs_predict_what_the_torch_modules_do(digits):
    for path in EXAMPLES:
        result = digits.predict(path, include="input")
        latent = digits.encoder(torch.tensor(result.input)[None])
        logits = digits.head(latent)[0]
        assert result.prediction.label == path.stem[-1]
        np.testing.assert_allclose(result.prediction.latent, latent[0], atol=1e-4)
        np.testing.assert_allclose(result.prediction.logits, logits, atol=1e-4)
        expected = (logits / digits.description.calibration.temperature).softmax(0)
        np.testing.assert_allclose(list(result.prediction.probabilities.values()), expected, atol=1e-5)


def test_an_array_travels_as_little_endian_float32_and_only_on_request(digits):
    result = digits.predict(EXAMPLES[0], include="input")
    sent = json.loads(result.model_dump_json())["input"]
    assert (sent["shape"], sent["dtype"]) == ([1, 32, 32], "float32")
    np.testing.assert_array_equal(np.frombuffer(base64.b64decode(sent["data"]), "<f4"), result.input.ravel())
    np.testing.assert_array_equal(
        whyserve.PredictResult.model_validate_json(result.model_dump_json()).input, result.input
    )
    assert "input" not in json.loads(digits.predict(EXAMPLES[0]).model_dump_json())


def test_changing_the_public_modules_leaves_explanations_alone(tiny_folder, bar):
    model = whyserve.load(tiny_folder)
    before = model.explain(bar, fusion="none").attributions[0].values
    model.encoder.train().mean.weight.zero_()
    np.testing.assert_array_equal(model.explain(bar, fusion="none").attributions[0].values, before)


def overwrite(value):
    """Change, in place, all that can be changed of a result."""
    if isinstance(value, np.ndarray):
        value[...] = 7
    elif isinstance(value, BaseModel):
        for name, field in list(value):
            overwrite(field)
            with suppress(ValidationError):
                setattr(value, name, None)
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            overwrite(each)
        value.clear()


def test_changing_a_result_leaves_later_ones_alone(tiny_folder):
    model, blank = whyserve.load(tiny_folder), np.zeros((33, 33), np.uint8)

    def answers():
        return model.description, model.predict(blank), model.explain(blank, include="input,sources,traversals")

    def as_json(found):
        return [each.model_dump_json(exclude={"provenance": {"timings"}}) for each in found]

    before = as_json(first := answers())
    assert "blank_image" in before[1]
    overwrite(list(first))
    assert as_json(answers()) == before


def test_predicting_does_not_import_torch():
    script = (
        f"import sys, whyserve; whyserve.load('digits').predict({str(EXAMPLES[0])!r}); print('torch' in sys.modules)"
    )
    assert run([sys.executable, "-c", script]).stdout.strip() == "False"


@pytest.mark.no_gpu
def test_cuda_without_a_gpu_fails_in_both_runtimes_and_auto_takes_the_cpu(monkeypatch):
    monkeypatch.setenv("WHYSERVE_DEVICE", "cuda")
    with pytest.raises(ConfigurationError, match="ONNX Runtime cannot use a GPU"):
        whyserve.load("digits")
    with pytest.raises(ConfigurationError, match="PyTorch cannot use a GPU"):
        torch_device("cuda")
    assert torch_device("auto").type == "cpu"


def test_a_wrong_setting_is_named(monkeypatch):
    monkeypatch.setenv("WHYSERVE_DEVICE", "gpu")
    with pytest.raises(whyserve.WhyserveError, match=r"WHYSERVE_DEVICE.*'cuda'"):
        whyserve.load("digits")


def test_a_loaded_model_outlives_the_replacement_of_its_folder(spots_folder, tiny_folder, tmp_path):
    model, scan = whyserve.load(shutil.copytree(spots_folder, tmp_path / "mine")), spotted(3).images[2]
    shutil.rmtree(tmp_path / "mine")
    shutil.copytree(tiny_folder, tmp_path / "mine")
    found, expected = (
        each.explain(scan, fusion="none", include="none") for each in (model, whyserve.load(spots_folder))
    )
    np.testing.assert_array_equal(found.attributions[0].values, expected.attributions[0].values)
    assert (len(model.references), found.model) == (12, expected.model)
