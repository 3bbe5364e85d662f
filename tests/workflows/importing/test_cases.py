"""Ordinary models that were once misread. Each case.json has the flags of the import, and the right answer."""

import json

import numpy as np
import pytest

import whyserve
from tests.processes import invoke
from tests.support import CASES, assert_same_map
from whyserve.core.errors import WhyserveError


@pytest.fixture
def imported(tmp_path, monkeypatch):
    def imported(name, *more, flags=None):
        monkeypatch.chdir(CASES / name)
        case, (source,) = json.loads((CASES / name / "case.json").read_text()), (CASES / name).glob("input*")
        invoke("import", source, "--out", tmp_path / "mine", *(case["flags"] if flags is None else flags), *more)
        return whyserve.load(tmp_path / "mine"), case

    return imported


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("labels-with-indices", []),
        ("onnx-numbered-folders", []),
        ("onnx-rescaling-inside", []),
        ("onnx-single-logit-negative", []),
        ("onnx-ultralytics", []),
        ("vit-8-registers", []),
        ("weights-loss-buffer", []),
        # These follow their refusals' advice.
        ("weights-ema", ["--checkpoint-key=model_ema"]),
        ("onnx-mean-in-255", ["--mean=0.48502,0.457957,0.407604", "--std=0.00392157"]),
        ("onnx-wants-1024", ["--mean=0.5", "--std=0.000488281"]),
    ],
)
def test_the_answer_is_the_models_own(imported, name, more):
    model, case = imported(name, *more)
    result = model.explain("image.png", preset="quick")
    assert list(result.prediction.probabilities) == list(case["probabilities"])
    assert result.prediction.probabilities == pytest.approx(case["probabilities"], abs=0.005)
    if "grad_cam" in case:
        assert_same_map(result.attributions[0].values, np.load(case["grad_cam"]), 1e-3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("onnx-mean-in-255", "0 to 255.*--mean 0.48502,0.457957,0.407604 --std 0.00392157"),
        ("onnx-wants-1024", "(?s)hardly vary.*-1024 to 1024: --mean 0.5 --std 0.000488281"),
        ("weights-ema", "'model', 'model_ema'.*--checkpoint-key.*EMA"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(imported, tmp_path, name, message):
    with pytest.raises(WhyserveError, match=message):
        imported(name)
    assert not (tmp_path / "mine").exists()


def test_a_hub_regression_gives_its_own_value(imported):
    model, case = imported("hub-regression")
    assert list(model.predict("image.png").prediction.values.values()) == pytest.approx([case["own_output"]], abs=0.005)


def test_a_graph_that_divides_by_255_is_not_given_small_values(imported):
    with pytest.raises(WhyserveError, match="takes pixels of 0 to 255"):
        imported("onnx-rescaling-inside", "--mean=0", "--std=1")
