"""The protocol, written out by hand. The second tier has the standard clients."""

import base64
import json

import numpy as np
import pytest

from tests.files import dicom
from tests.support import EXAMPLES, spotted_volume

FILES = [path.read_bytes() for path in EXAMPLES]
INFER = "/v2/models/digits/infer"


def as_json(files, **more):
    data = [base64.b64encode(each).decode() for each in files]
    return {"json": {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [len(files)], "data": data}], **more}}


def as_binary(raw, datatype, shape, **more):
    given = {"name": "image", "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": len(raw)}}
    header = json.dumps({"inputs": [given], **more}).encode()
    return {"content": header + raw, "headers": {"inference-header-content-length": str(len(header))}}


def joined(files):
    return b"".join(len(each).to_bytes(4, "little") + each for each in files)


def test_files_and_pixels_in_json_and_binary_give_the_librarys_answer(server, digits):
    expected = digits.predict(FILES * 7, include="input")
    pixels = np.stack([each.input for each in expected])
    nested = {"name": "image", "datatype": "FP32", "shape": pixels.shape, "data": pixels.tolist()}
    for request in (
        as_json(FILES * 7),
        as_binary(joined(FILES * 7), "BYTES", [21]),
        as_binary(pixels.tobytes(), "FP32", pixels.shape),
        {"json": {"inputs": [nested]}},
    ):
        answer = server.http.post(INFER, **request).raise_for_status().json()
        outputs = {each["name"]: np.reshape(each["data"], each["shape"]) for each in answer["outputs"]}
        assert (answer["model_version"], outputs["label"].tolist()) == (digits.version, ["2", "3", "7"] * 7)
        np.testing.assert_allclose(outputs["logits"], [each.prediction.logits for each in expected], atol=1e-4)
        np.testing.assert_allclose(outputs["probabilities"].sum(1), 1, atol=1e-5)


def test_outputs_are_chosen_and_binary_by_request_and_warnings_are_kept(server, digits):
    outputs = [{"name": "label"}, {"name": "logits", "parameters": {"binary_data": False}}]
    request = as_binary(
        bytes(4 * 81), "FP32", [1, 1, 9, 9], id="a", outputs=outputs, parameters={"binary_data_output": True}
    )
    response = server.http.post(f"/v2/models/digits/versions/{digits.version[:5]}/infer", **request)
    length = int(response.headers["inference-header-content-length"])
    answer, expected = json.loads(response.content[:length]), digits.predict(np.zeros((9, 9), np.uint8))
    assert (answer["id"], ["data" in each for each in answer["outputs"]]) == ("a", [False, True])
    assert response.content[length:] == joined([expected.prediction.label.encode()])
    assert "blank_image" in json.loads(answer["parameters"]["warnings"])[0]


def test_a_parameter_makes_each_file_a_volume(spots_server):
    volumes = [dicom(spotted_volume(labels)) for labels in ([0, 0, 1, 1, 1, 0], [0, 0, 1, 0, 0, 0])]
    request = as_json(volumes, parameters={"frame": "all"}, outputs=[{"name": "label"}])
    assert spots_server.http.post("/v2/models/spots/infer", **request).json()["outputs"][0]["data"] == [
        "bright",
        "none",
    ]


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"content": b"{"}, 400, "JSON"),
        ({"json": {"inputs": []}}, 400, "inputs"),
        ({"content": b"{}", "headers": {"inference-header-content-length": "9"}}, 400, "Length"),
        (as_json([FILES[0], b"Jane"]), 415, "Image 1 of the batch"),
        (as_json(FILES, outputs=[{"name": "Jane"}]), 400, "outputs.name"),
        (as_json(FILES, parameters={"frames": "all"}), 422, "'frames'"),
        (as_binary(joined(FILES)[:-1], "BYTES", [3]), 400, "N whole files"),
        (as_binary(joined(FILES), "BYTES", [2]), 400, "N whole files"),
        (as_binary(bytes(15), "FP32", [1, 1, 2, 2]), 400, "as many numbers"),
        (as_binary(bytes(16), "FP32", [1, 2, 2]), 400, "[N, C, H, W]"),
        (as_binary(np.float32([0, 1, 255, 0]).tobytes(), "FP32", [1, 1, 2, 2]), 400, "[0, 1]"),
        (as_binary(np.float32([0, 1, np.nan, 0]).tobytes(), "FP32", [1, 1, 2, 2]), 400, "[0, 1]"),
        (as_binary(bytes(4), "UINT8", [1, 1, 2, 2]), 400, "BYTES or FP32"),
    ],
)
def test_a_bad_request_gets_the_protocols_error(server, request_, status, cause):
    response = server.http.post(INFER, **request_)
    assert (response.status_code, cause in response.json()["error"], "Jane" in response.text) == (status, True, False)


def test_health_and_metadata(server, digits):
    for path in (
        "health/live",
        "health/ready",
        "models/digits/ready",
        f"models/digits/versions/{digits.version}/ready",
    ):
        assert server.http.get(f"/v2/{path}").status_code == 200
    assert server.http.get("/v2/models/digits/versions/zz/ready").status_code == 404
    model = server.http.get("/v2/models/digits").json()
    assert (model["versions"], model["outputs"][0]["shape"]) == ([digits.version], [-1, 10])
