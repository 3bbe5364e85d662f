"""frame=all, by Python, the command line and HTTP."""

import base64
import io
import json

import numpy as np
import pydicom
import pytest
from PIL import Image

from tests.files import dicom, series, zipped
from tests.processes import invoke
from tests.support import EXAMPLES, spotted_volume
from whyserve.errors import BadOptionError
from whyserve.figures.captions import frames_line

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
        streamed = http.post(
            "/explain", params={"frame": "all", **CHEAP}, headers={"accept": "application/x-ndjson"}, **body
        )
        plain = http.post("/explain", params={"frame": "all", **CHEAP}, **body).json()
        for answer in (
            http.post("/predict?frame=all&include=input", **body).json(),
            plain,
            json.loads(streamed.text.splitlines()[-1]),
        ):
            assert answer["prediction"]["probabilities"] == pytest.approx(expected.prediction.probabilities, abs=1e-5)
            assert (answer["frame"], len(answer["frames"])) == (expected.frame, 24)
            assert base64.b64decode(answer["input"]["data"]) == expected.input.tobytes()
        refused = http.post("/predict", **body)
        assert (refused.status_code, "'frame' to all" in refused.text) == (400, True)


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_command_line_takes_a_folder(spots_folder, spots_server, tmp_path, is_remote):
    (folder := tmp_path / "series").mkdir()
    for at, data in enumerate(SLICES):
        (folder / str(at)).write_bytes(data)
    model = f"--url={spots_server.url}" if is_remote else f"--model={spots_folder}"
    assert "\tbright\t" in invoke("predict", folder, "--frame=all", model).stdout
    assert (
        invoke(
            "explain", folder, "--frame=all", model, "--methods=none", "--fusion=none", "--out", tmp_path / "out"
        ).exit_code
        == 0
    )
    key = json.loads((tmp_path / "out/series/result.json").read_text())["frame"]
    capture = pydicom.dcmread(io.BytesIO((tmp_path / "out/series/capture.dcm").read_bytes()))
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == f"1.2.3.4.{key + 1}"


def test_a_vote_that_no_class_wins_outright_is_uncertain(digits):
    for picks, is_uncertain in (((0, 1, 2), True), ((1, 1, 2), False)):
        volume = dicom(np.stack([np.asarray(Image.open(EXAMPLES[at])) for at in picks]))
        assert ("uncertain" in [each.code for each in digits.predict(volume, frame="all").warnings]) == is_uncertain
