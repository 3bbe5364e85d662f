"""The steps for extending whyserve in docs/internals.md, followed to the letter on a copy of the package."""

import csv
import json
import re
import shutil
import sys

import numpy as np
import pytest
import torch
from captum.attr import InputXGradient
from torch import nn

import whyserve
from tests.processes import WHYSERVE, Server, run
from tests.support import EXAMPLES, ROOT, assert_same_map, find

STEPS = r"Write `(\S+)`:\s+```python\n(.*?)```\s+Add the line `(\S+)` to `_MODULES` in `(\S+)`"
OPTIONS = {"methods": "input_x_gradient", "fuse": "input_x_gradient,image", "latents": "0"}


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The variables under which a process finds the copy."""
    root = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(ROOT / "service/whyserve", root / "service/whyserve")
    (root / "models").symlink_to(ROOT / "models")
    steps = re.findall(STEPS, (ROOT / "docs/internals.md").read_text(), re.DOTALL)
    assert len(steps) == 2
    for filename, source, line, table in steps:
        (package / filename).write_text(source)
        (package / table).write_text((package / table).read_text().replace(",\n)\n", f",\n    {line}\n)\n", 1))
    return {"PYTHONPATH": root / "service"}


def assert_right(digits, result, table):
    result, predicted = whyserve.ExplainResult.model_validate_json(result), digits.predict(EXAMPLES[0], include="input")
    x = torch.tensor(predicted.input)[None].requires_grad_()
    expected = InputXGradient(nn.Sequential(digits.encoder, digits.head)).attribute(x, 2)[0, 0].detach().numpy()
    assert_same_map(find(result, "image_to_prediction", "input_x_gradient").values, expected)
    assert len({each.path for each in result.attributions}) == 3
    assert list(find(result, "image_to_prediction", "rbm").weights) == ["input_x_gradient", "image"]
    values = [float(row["probability"]) for row in csv.DictReader(table.splitlines())]
    np.testing.assert_allclose(values, list(predicted.prediction.probabilities.values()), atol=1e-6)


@pytest.mark.extended
def test_over_http(extended, digits, tmp_path):
    with Server([*WHYSERVE, "serve", "--model=digits"], tmp_path, **extended) as server:
        answers = [
            server.http.post("/explain", params=OPTIONS, content=EXAMPLES[0].read_bytes(), headers={"accept": accept})
            for accept in ("application/json", "text/csv")
        ]
        assert "input_x_gradient" in server.http.get("/models/digits").json()["offers"]["methods"]
        assert "text/csv" in server.http.get("/openapi.json").text
    assert_right(digits, *(answer.raise_for_status().text for answer in answers))


def test_on_the_command_line(extended, digits, tmp_path):
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    done = run([*WHYSERVE, "explain", EXAMPLES[0], "--model=digits", "--out", tmp_path, *flags], tmp_path, **extended)
    assert done.returncode == 0, done.stderr
    assert_right(digits, *((tmp_path / "digit-2" / name).read_text() for name in ("result.json", "probabilities.csv")))


def test_in_python(extended, digits, tmp_path):
    script = f"""
import json, whyserve
model, image, options = whyserve.load("digits"), {str(EXAMPLES[0])!r}, {OPTIONS}
result = model.explain(image, **options)
result.save("table.csv")
print(json.dumps([result.model_dump_json(), open("table.csv").read()]))
"""
    done = run([sys.executable, "-c", script], tmp_path, **extended)
    assert done.returncode == 0, done.stderr
    assert_right(digits, *json.loads(done.stdout))
