"""A release's own command line, with --url, against today's server."""

import json
import sys

import pytest

from tests.processes import invoke, run
from tests.release.records import RELEASES, assert_holds, unpack
from tests.support import EXAMPLES, bars, write_folders


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def released(request, server, tmp_path_factory):
    folder = unpack(request.param / "package.tar.xz", tmp_path_factory.mktemp("release"))
    home = run([sys.executable, "-c", "import whyserve; print(whyserve.__file__)"], folder).stdout
    assert home.startswith(str(folder.resolve()))
    return lambda *arguments: run([sys.executable, "-m", "whyserve", *arguments, "--url", server.url], folder)


def test_predict_gets_todays_answer_and_goes_on_past_a_bad_file(released, digits, tmp_path):
    (tmp_path / "text.png").write_text("hello")
    done = released("predict", tmp_path / "text.png", EXAMPLES[2], "--model=digits", "--json")
    today = {"file": str(EXAMPLES[2]), **digits.predict(EXAMPLES[2]).model_dump(mode="json")}
    assert_holds(today, json.loads(done.stdout))
    assert (done.returncode, "text.png: The data is not a DICOM" in done.stderr) == (1, True)


def test_explain_gets_three_paths_and_the_rbm_map_and_writes_its_files(released, digits, tmp_path):
    done = released("explain", EXAMPLES[1], "--model=digits", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    saved = json.loads((tmp_path / "digit-3/result.json").read_text())
    assert_holds(digits.explain(EXAMPLES[1], include="scores,traversals").model_dump(mode="json"), saved)
    assert len({each["path"] for each in saved["attributions"]}) == 3
    files = {path.name for path in tmp_path.rglob("*.*")}
    assert {"report.png", "arrays.npz", "traversals.gif", "image_to_prediction-rbm.png"} < files


def test_audit_finds_what_todays_does(released, tiny_folder, tmp_path):
    flags = [write_folders(bars(9, seed=2), tmp_path / "data"), "--out"]
    done = released("audit", *flags, tmp_path / "released", "--model=tiny")
    assert done.returncode == 0, done.stderr
    invoke("audit", *flags, tmp_path / "today", "--model", tiny_folder)
    assert_holds(*(json.loads((tmp_path / name / "audit.json").read_text()) for name in ("today", "released")))
