"""Whole volumes, by Python, the command line and HTTP."""

import base64
import io
import json
from unittest.mock import patch

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image

from tests.files import dicom, series, tiff, zipped
from tests.processes import invoke
from tests.support import EXAMPLES, encode, spotted_volume
from whyserve.core.errors import BadOptionError, DataError, MalformedInputError
from whyserve.images.preprocessing import Preprocessing
from whyserve.render.figures.captions import frames_line

FRAMES = spotted_volume([0] * 17 + [1] * 4 + [0] * 3)
SLICES = [dicom(each) for each in series(FRAMES)][::-1]
CHEAP = {"methods": "grad_cam", "fusion": "none", "include": "input"}


def test_a_few_frames_decide_and_each_has_the_result_that_it_has_alone(spots):
    result = spots.predict(dicom(FRAMES), frame="all", include="input")
    assert (result.prediction.label, result.frame_count, result.frame in range(17, 21)) == ("bright", 24, True)
    np.testing.assert_allclose(result.input[0] * 255, FRAMES[result.frame], atol=1e-3)
    for frame, alone in zip(result.frames, spots.predict(FRAMES[:, None]), strict=True):
        assert frame.probabilities == pytest.approx(alone.prediction.probabilities, abs=1e-5)
    assert spots.predict(dicom(FRAMES[:18]), frame="all").prediction.label == "none"
    assert spots.predict(dicom(FRAMES), frame="all", normal="bright").prediction.label == "none"
    with pytest.raises(BadOptionError, match="'normal'"):
        spots.predict(dicom(FRAMES), frame="all", normal="fine")


@pytest.mark.parametrize(("include", "again"), [("none", 0), ("input", 1)])
def test_a_prediction_prepares_its_key_frame_again_only_to_return_it(spots, include, again):
    with patch.object(Preprocessing, "__call__", autospec=True, side_effect=Preprocessing.__call__) as prepared:
        alone, whole = spots.predict([FRAMES[0], dicom(FRAMES)], include=include)
    assert (alone.prediction.label, whole.prediction.label) == ("none", "bright")
    assert prepared.call_count == 1 + len(FRAMES) + again


def test_an_explanation_is_of_the_key_frame_and_says_how_much_it_covers(spots):
    whole = spots.explain(zipped(SLICES), frame="all", **CHEAP)
    alone = spots.explain(zipped(SLICES), frame=whole.frame, **CHEAP)
    np.testing.assert_array_equal(whole.attributions[0].values, alone.attributions[0].values)
    assert [each.file for each in whole.frames] == list(range(23, -1, -1))
    assert frames_line(whole) == f"Key frame {whole.frame + 1} of 24. The answer is for all of them; 4 show bright."
    assert frames_line(alone) == f"Frame {whole.frame + 1} of 24 only. The others were not assessed."
    assert frames_line(spots.explain(FRAMES[0], **CHEAP)) == ""


def test_every_way_to_send_a_series_gives_pythons_answer(spots, spots_server):
    expected, http = spots.explain(zipped(SLICES), frame="all", **CHEAP), spots_server.http
    bodies = {"content": zipped(SLICES)}, {"files": [("image", each) for each in SLICES]}
    for body in (*bodies, {"json": {"image": [base64.b64encode(each).decode() for each in SLICES]}}):
        streamed = http.post("/explain", params=CHEAP, headers={"accept": "application/x-ndjson"}, **body)
        plain = http.post("/explain", params=CHEAP, **body).json()
        for answer in (
            http.post("/predict?include=input", **body).json(),
            plain,
            json.loads(streamed.text.splitlines()[-1]),
        ):
            assert answer["prediction"]["probabilities"] == pytest.approx(expected.prediction.probabilities, abs=1e-5)
            assert (answer["frame"], len(answer["frames"])) == (expected.frame, 24)
            assert base64.b64decode(answer["input"]["data"]) == expected.input.tobytes()


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_command_line_takes_a_folder(spots_folder, spots_server, tmp_path, is_remote):
    (folder := tmp_path / "series").mkdir()
    for at, data in enumerate(SLICES):
        (folder / str(at)).write_bytes(data)
    model = f"--url={spots_server.url}" if is_remote else f"--model={spots_folder}"
    assert "\tbright\t" in invoke("predict", folder, model).stdout
    assert invoke("explain", folder, model, "--methods=none", "--fusion=none", "--out", tmp_path / "out").exit_code == 0
    key = json.loads((tmp_path / "out/series/result.json").read_text())["frame"]
    capture = pydicom.dcmread(io.BytesIO((tmp_path / "out/series/capture.dcm").read_bytes()))
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == f"1.2.3.4.{key + 1}"


def test_a_vote_that_no_class_wins_outright_is_uncertain(digits):
    for picks, is_uncertain in (((0, 1, 2), True), ((1, 1, 2), False)):
        volume = dicom(np.stack([np.asarray(Image.open(EXAMPLES[at])) for at in picks]))
        assert ("uncertain" in [each.code for each in digits.predict(volume, frame="all").warnings]) == is_uncertain


HALF = spotted_volume([0] * 4 + [1] * 4)
WHOLE_FILES = {
    "DICOM": dicom(HALF),
    "TIFF": tiff(HALF, photometric="minisblack"),
    "NIfTI": nibabel.Nifti1Image(HALF.T, np.diag([-1, -1, 1, 1])).to_bytes(),
    "animation": encode(HALF[0], save_all=True, append_images=list(map(Image.fromarray, HALF[1:]))),
    "numbered pictures": zipped({f"slice{at}.png": encode(frame) for at, frame in enumerate(HALF)}),
}


@pytest.mark.parametrize("kind", WHOLE_FILES)
def test_with_no_frame_a_finding_on_the_later_frames_is_found_by_every_route(
    spots, spots_folder, spots_server, tmp_path, kind
):
    (path := tmp_path / "scan").write_bytes(data := WHOLE_FILES[kind])
    assert spots.predict(data, frame=0).prediction.label == "none"
    answers = [spots.predict(path).model_dump(), spots.explain(data, preset="quick").model_dump()]
    answers += [spots_server.http.post(route, content=data).json() for route in ("/predict", "/explain?preset=quick")]
    invoke("explain", path, "--model", spots_folder, "--preset=quick", "--out", tmp_path / "out")
    answers.append(json.loads((tmp_path / "out/scan/result.json").read_text()))
    assert {(each["prediction"]["label"], len(each["frames"]), each["frame"] > 3) for each in answers} == {
        ("bright", 8, True)
    }
    files = [base64.b64encode(each).decode() for each in (data, encode(HALF[0]), data)]
    request = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [3], "data": files}]}
    answer = spots_server.http.post("/v2/models/spots/infer", json=request).json()
    assert answer["outputs"][2]["data"] == ["bright", "none", "bright"]


def test_what_may_or_may_not_be_one_volume_is_refused_until_the_caller_says(spots):
    pictures = zipped({f"{name}.png": encode(frame) for name, frame in zip("abc", HALF[-3:], strict=True)})
    with pytest.raises(MalformedInputError, match="'frame' to all"):
        spots.predict(pictures)
    assert spots.predict(pictures, frame="all").prediction.label == "bright"
    with pytest.raises(BadOptionError, match="several frames"):
        spots.predict(opened := Image.open(io.BytesIO(WHOLE_FILES["TIFF"])))
    assert spots.predict(opened, frame=0).prediction.label == "none"


def test_a_data_set_refuses_a_volume(tmp_path):
    for name in ("a/1.tif", "b/2.tif"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(WHOLE_FILES["TIFF"] if "a" in name else tiff(HALF[0]))
    with pytest.raises(DataError, match=r"a/1\.tif: It is a volume of 8 frames"):
        invoke("train", tmp_path, "--out", tmp_path / "out")
