import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import whyserve
from tests.support import EXAMPLES, WHYSERVE, assert_same_map, find, free_port, invoke, run


@pytest.fixture(params=["local", "remote"])
def where(request):
    url = ["--url", request.getfixturevalue("server").url] if request.param == "remote" else []
    return ["--model", "digits", *url]


def test_predict_goes_on_past_bad_files_and_fails_at_the_end(where, tmp_path):
    (tmp_path / "text.png").write_text("hello")
    result = invoke("predict", EXAMPLES[0], tmp_path / "text.png", tmp_path / "absent.png", EXAMPLES[1], *where)
    assert [line.split("\t")[1] for line in result.stdout.splitlines()] == ["2", "3"]
    assert "text.png: The data is not a PNG" in result.stderr
    assert "absent.png: No such file" in result.stderr
    assert result.exit_code == 1


def test_predict_prints_the_librarys_json(where, digits):
    printed = json.loads(invoke("predict", EXAMPLES[2], "--json", *where).stdout)
    assert printed == {"file": str(EXAMPLES[2]), **json.loads(digits.predict(EXAMPLES[2]).model_dump_json())}


def test_explain_writes_the_librarys_result_and_keeps_namesakes_apart(where, digits, tmp_path):
    namesake = shutil.copy(EXAMPLES[1], tmp_path / EXAMPLES[0].name)
    options = {"methods": "occlusion", "occlusion_stride": 4, "latents": "1,3", "include": "traversals", "fuse": "lime"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert invoke("explain", EXAMPLES[0], namesake, "--out", tmp_path / "out", *where, *flags).exit_code == 0
    for folder, image in (("digit-2", EXAMPLES[0]), ("digit-2-2", namesake)):
        saved = whyserve.ExplainResult.model_validate_json((tmp_path / "out" / folder / "result.json").read_text())
        expected = digits.explain(image, **options)
        assert (saved.provenance.options, saved.input) == (expected.provenance.options, None)
        arrays = np.load(tmp_path / "out" / folder / "arrays.npz")
        assert_same_map(arrays["image_to_latent/occlusion/3"], find(expected, "image_to_latent", "occlusion", 3).values)
        assert Image.open(tmp_path / "out" / folder / "maps.png").width > 500


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", "--model", "digitz"], "no model digitz"),
        (["predict", "--url", f"http://127.0.0.1:{free_port()}"], "cannot be reached"),
        (["explain", "--model", "digits", "--out", "out", "--samples", "0"], "Bad option 'samples'"),
    ],
)
def test_a_mistake_gets_one_line_and_no_traceback(arguments, cause, tmp_path):
    result = run([*WHYSERVE, *arguments, EXAMPLES[0]], tmp_path)
    assert result.returncode == 1
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_help_carries_the_notice_and_loads_no_heavy_library():
    result = run([sys.executable, "-X", "importtime", "-m", "whyserve", "--help"], COLUMNS=200)
    assert "not a medical device" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "bentoml", "onnxruntime", "sklearn", "matplotlib"}
