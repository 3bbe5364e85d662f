import io
import json

import numpy as np
import pydicom
import pytest
from PIL import Image

import whyserve
from tests.serving.gateway.rest.test_routes import DICOM, PNG
from tests.support import find
from whyserve.core.errors import NotAcceptableError
from whyserve.serving.gateway.rest.negotiation import choose_media_type

QUICK = {"model": "digits", "methods": "occlusion", "fuse": "saliency,image"}


def ask(server, accept, image=PNG, **options):
    return server.http.post("/explain", params={**QUICK, **options}, content=image, headers={"accept": accept})


@pytest.mark.parametrize(
    ("accept", "media_type"),
    [
        ("", "application/json"),
        ("text/html, */*;q=0.8", "application/json"),
        ("*/*, IMAGE/PNG", "image/png"),
        ("image/*", "image/png"),
        ("text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2", "application/json"),  # Java's default
        ("application/x-npz, application/json", "application/x-npz"),
        ("application/json;q=0.5, application/dicom; transfer-syntax=*", "application/dicom"),
        ("application/json;q=0, application/*", "application/dicom"),
    ],
)
def test_accept_picks_the_format(accept, media_type):
    assert choose_media_type(accept) == media_type


def test_an_unknown_format_is_refused(server):
    with pytest.raises(NotAcceptableError):
        choose_media_type("image/png;q=0")
    assert ask(server, "image/jpeg").json()["status"] == 406


def test_each_format_holds_the_json_answer(server):
    plain = whyserve.ExplainResult.model_validate_json(ask(server, "*/*").content)
    expected = find(plain, "image_to_prediction", "rbm").values
    formats = ("application/x-npz", "application/x-ndjson", "application/dicom", "image/png")
    npz, ndjson, capture, figure = answers = [ask(server, each, DICOM) for each in formats]
    assert tuple(answer.headers["content-type"] for answer in answers) == formats
    np.testing.assert_array_equal(np.load(io.BytesIO(npz.content))["image_to_prediction/rbm"], expected)
    *progress, result = ndjson.text.splitlines()
    assert {tuple(json.loads(line)["progress"]) for line in progress} == {("stage", "done", "total")}
    streamed = whyserve.ExplainResult.model_validate_json(result)
    np.testing.assert_array_equal(find(streamed, "image_to_prediction", "rbm").values, expected)
    saved = pydicom.dcmread(io.BytesIO(capture.content))
    assert (saved.StudyInstanceUID, "Map of 3 by rbm" in saved.DerivationDescription) == ("1.2.3", True)
    without_traversals = ask(server, "image/png", include="scores")
    assert Image.open(io.BytesIO(figure.content)).format == "PNG"
    assert len(figure.content) > len(without_traversals.content)


@pytest.mark.parametrize("accept", ["application/x-ndjson", "image/png"])
def test_a_refusal_is_a_problem_in_every_format(server, accept):
    response = ask(server, accept, PNG[:99])
    assert (response.status_code, response.headers["content-type"]) == (400, "application/problem+json")


def test_a_capture_needs_a_map(server):
    assert "give none" in ask(server, "application/dicom", paths="latent_to_prediction", concepts=0).json()["detail"]


def test_only_listed_origins_may_call_from_a_browser(server):
    def allowed(origin):
        asked = {"origin": origin, "access-control-request-method": "POST"}
        preflight = server.http.options(
            "/explain", headers={**asked, "access-control-request-headers": "authorization"}
        )
        refusal = server.http.post("/predict", headers={"origin": origin})
        return [each.headers.get("access-control-allow-origin") for each in (preflight, refusal)]

    assert allowed("https://pacs.example") == ["https://pacs.example"] * 2
    assert allowed("https://other.example") == [None] * 2
