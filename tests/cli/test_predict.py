"""`whyserve predict` on trees of scans."""

import csv
import os
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.files import dicom, series
from tests.processes import WHYSERVE, environment, invoke, wait_until
from tests.support import EXAMPLES, encode, variant
from whyserve.core.errors import ConfigurationError

TWO, THREE, SEVEN = (np.asarray(Image.open(each)) for each in EXAMPLES)


@pytest.fixture(params=["local", "remote"])
def where(request):
    return ["--model=digits", *(["--url", request.getfixturevalue("server").url] if request.param == "remote" else [])]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, data in files.items():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)  # noqa: PTH103, PTH120
        with open(name, "wb") as file:  # noqa: PTH123
            file.write(data)


def slices(folder, image, name, count=4, **attributes):
    return {f"{folder}{name}-{at}": dicom(each) for at, each in enumerate(series([image] * count, name, **attributes))}


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_each_scan_of_a_tree_is_one_row(where, digits, tmp_path):
    write({"in/img1.png": encode(TWO), "in/img2.png": encode(THREE), "in/notes.txt": b"hello", "in/.DS_Store": b"x"})
    write({"in/cut.png": encode(TWO)[:99], "in/deep/er/cine.dcm": dicom(np.stack([SEVEN] * 3))})
    write(slices("in/alone/", TWO, "1.1") | {"in/alone/report": b"no image"})
    write(slices("in/mixed/", THREE, "1.2") | slices("in/mixed/", SEVEN, "1.3"))
    write({f"in/views/{at}.dcm": dicom(each) for at, each in enumerate(series([TWO, SEVEN], Modality="MG"))})
    (tmp_path / "in/deep/loop").symlink_to(tmp_path / "in")
    result = invoke("predict", "in", "--out=results.csv", *where)
    found = {row["file"]: row for row in rows(tmp_path / "results.csv")}
    assert {name: row["label"] for name, row in found.items()} == {
        **{"in/img1.png": "2", "in/img2.png": "3", "in/cut.png": "", "in/deep/er/cine.dcm": "7", "in/alone": "2"},
        **{"in/mixed/1.2-0": "3", "in/mixed/1.3-0": "7", "in/views/0.dcm": "2", "in/views/1.dcm": "7"},
    }
    assert ("truncated" in found["in/cut.png"]["error"], result.exit_code) == (True, 1)
    expected = digits.predict(TWO).prediction.probabilities
    assert {each: float(found["in/img1.png"][f"p({each})"]) for each in expected} == pytest.approx(expected, rel=1e-4)
    assert "passed over: 2" in result.stderr
    assert [line.split("\t")[:2] for line in invoke("predict", "in/views", *where).stdout.splitlines()] == [
        ["in/views/0.dcm", "2"],
        ["in/views/1.dcm", "7"],
    ]


def test_a_series_that_has_lost_a_slice_is_not_scored_without_it(tmp_path):
    files = slices("in/", THREE, "1.2") | slices("in/", SEVEN, "1.3")
    write(files | {"in/1.2-1": files["in/1.2-1"][:300]})
    invoke("predict", "in", "--out=results.csv", "--model=digits")
    found = {row["file"]: (row["label"], bool(row["error"])) for row in rows(tmp_path / "results.csv")}
    assert found == {"in/1.2-0": ("", True), "in/1.2-1": ("", True), "in/1.3-0": ("7", False)}


def test_pictures_are_one_scan_only_when_asked():
    write({f"in/slice{at}.png": encode(TWO) for at in range(3)})
    assert len(invoke("predict", "in", "--model=digits").stdout.splitlines()) == 3
    assert invoke("predict", "in", "--model=digits", "--frame=all").stdout.split("\t")[:2] == ["in", "2"]


def test_names_and_labels_stay_text_in_a_spreadsheet(digits, tmp_path):
    names = ["=cmd|x.png", "-1+1", "@a;=b.png", "0012", 'quo"te,\n=x.png', "Müller.png", os.fsdecode(b"\xff.png")]
    write({name: encode(TWO) for name in names})
    variant(digits._bundle.folder, model := tmp_path / ".model", 1, labels=[f"=HYPERLINK({at})" for at in range(10)])
    for _ in range(2):
        invoke("predict", ".", "--out=results.csv", "--model", model)
    found = rows(tmp_path / "results.csv")
    assert len(found) == len(names) == len((tmp_path / "results.csv").read_bytes().splitlines()) - 1
    assert not [cell for row in found for cell in (*row, *row.values()) if cell.startswith(("=", "+", "-", "@"))]
    assert {"./0012", "./=cmd|x.png", "Müller.png"} <= {row["file"] for row in found}


def test_a_file_cut_at_any_byte_is_completed(tmp_path):
    write({f"in/{at}.png": encode(each) for at, each in enumerate([TWO, THREE, SEVEN])})
    invoke("predict", "in", "--out=results.csv", "--model=digits")
    whole = (out := tmp_path / "results.csv").read_bytes()
    for end in (0, 20, whole.index(b"\n") + 1, len(whole) // 2, len(whole) - 1, len(whole)):
        out.write_bytes(whole[:end])
        assert invoke("predict", "in", "--out=results.csv", "--model=digits").exit_code == 0
        assert out.read_bytes() == whole
    invoke("predict", tmp_path / "in", "--out=results.csv", "--model=digits")
    assert out.read_bytes() == whole


@pytest.mark.parametrize("change", ["--model=retina", "--window=auto", "another file"])
def test_the_file_of_another_run_is_left_alone(tmp_path, change):
    write({"in/a.png": encode(TWO)})
    invoke(*(command := ["predict", "in", "--out=results.csv", "--model=digits"]))
    if not change.startswith("--"):
        write({"results.csv": b"id,age\n1,2\n"})
    before, command = (tmp_path / "results.csv").read_bytes(), [*command, *[change] * change.startswith("--")]
    with pytest.raises(ConfigurationError, match="--overwrite"):
        invoke(*command)
    assert (tmp_path / "results.csv").read_bytes() == before
    invoke(*command, "--overwrite")
    assert [row["file"] for row in rows(tmp_path / "results.csv")] == ["in/a.png"]


@pytest.mark.extended
def test_ten_thousand_files_are_scored_across_kills_with_no_row_lost_or_doubled(tmp_path):
    images = list(map(encode, (TWO, THREE, SEVEN)))
    files = {f"in/p{at // 100}/s{at}.png": images[at % 3] if at % 1000 else b"bad" for at in range(10_000)}
    write(files)
    command, out = [*WHYSERVE, "predict", "in", "--out=results.csv", "--model=digits"], tmp_path / "results.csv"
    for lines in (1000, 5000):
        process = subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL)
        wait_until(lambda lines=lines: out.exists() and out.read_bytes().count(b"\n") > lines)
        process.kill()
        assert (process.wait(), len(rows(out)) < 10_000) == (-9, True)
    assert "10,000 rows, of which 10 with an error" in subprocess.run(command, capture_output=True, text=True).stderr
    expected = [(name, "237"[at % 3] if at % 1000 else "") for at, name in enumerate(files)]
    assert sorted((row["file"], row["label"]) for row in rows(out)) == sorted(expected)
