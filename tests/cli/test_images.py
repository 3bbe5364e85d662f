import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import whyserve
from tests.files import dicom
from tests.processes import WHYSERVE, free_port, invoke, run
from tests.support import EXAMPLES, assert_same_map, find


@pytest.fixture(params=["local", "remote"])
def where(request):
    url = ["--url", request.getfixturevalue("server").url] if request.param == "remote" else []
    return ["--model", "digits", *url]


def test_predict_goes_on_past_bad_files_and_fails_at_the_end(where, tmp_path):
    (tmp_path / "text.png").write_text("hello")
    result = invoke("predict", EXAMPLES[0], tmp_path / "text.png", tmp_path / "absent.png", EXAMPLES[1], *where)
    assert [line.split("\t")[1] for line in result.stdout.splitlines()] == ["2", "3"]
    assert "text.png: The data is not a DICOM" in result.stderr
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
        assert Image.open(tmp_path / "out" / folder / "report.png").width > 500


def test_explain_writes_every_format_of_the_chosen_frame_and_leaves_nothing_stale(where, tmp_path):
    frames = np.stack([np.asarray(Image.open(path).resize((40, 50))) for path in EXAMPLES])
    (scan := tmp_path / "scan.dcm").write_bytes(dicom(frames))
    command = ["explain", scan, "--out", tmp_path, "--frame=2", "--methods=lime:9", "--fusion=none", *where]

    def written(*more):
        assert invoke(*command, *more).stdout.split("\t")[1] == "7"
        return {path.relative_to(tmp_path / "scan").as_posix() for path in (tmp_path / "scan").rglob("*.*")}

    kept = {"result.json", "arrays.npz", "report.png", "overlays/image_to_prediction-lime_9.png"}
    kept |= {"capture.dcm", "report.dcm", "segmentation.dcm", "overlays/concepts.png"}
    assert written("--latents=4") == {*kept, "traversals.gif", "overlays/image_to_latent-lime_9-4.png"}
    assert written("--paths=image_to_prediction") == kept
    assert Image.open(tmp_path / "scan/overlays/image_to_prediction-lime_9.png").size == (40, 50)


def test_a_frame_that_one_file_lacks_does_not_stop_the_others(where, tmp_path):
    (scan := tmp_path / "scan.dcm").write_bytes(dicom(np.stack([np.asarray(Image.open(path)) for path in EXAMPLES])))
    result = invoke("predict", EXAMPLES[0], scan, "--frame=1", *where)
    assert (result.stdout.split("\t")[1], result.exit_code) == ("3", 1)
    assert "only frame 0" in result.stderr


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
