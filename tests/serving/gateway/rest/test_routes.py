import base64
import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import whyserve
from tests.files import dicom
from tests.support import EXAMPLES, assert_same_map, encode

PNG = EXAMPLES[1].read_bytes()
JPEG = encode(Image.open(EXAMPLES[1]), "JPEG", quality=95)
DICOM = dicom(np.asarray(Image.open(EXAMPLES[1])))
FORM = {"content-type": "multipart/form-data; boundary=b"}
GZIP = {"content-encoding": "gzip"}
JSON = {"content-type": "application/json"}


def b64(data):
    return base64.b64encode(data).decode()


def assert_same_logits(answers, expected):
    """Up to rounding: some processors sum in another order at another batch size."""
    for answer, other in zip(answers, expected, strict=True):
        np.testing.assert_allclose(answer["prediction"]["logits"], other["prediction"]["logits"], atol=1e-5)


@pytest.mark.parametrize("image", [PNG, JPEG, DICOM], ids=["png", "jpeg", "dicom"])
@pytest.mark.parametrize("route", ["/predict", "/explain"])
def test_all_three_forms_give_the_librarys_answer(server, digits, image, route):
    options = {"model": "digits", "include": "input"}
    if route == "/explain":
        options |= {"methods": "saliency", "fusion": "none"}
    responses = [
        server.http.post(route, params=options, content=image),
        server.http.post(route, params=options, content=image, headers=JSON),
        server.http.post(
            route, params=options, content=gzip.compress(image[:99]) + gzip.compress(image[99:]), headers=GZIP
        ),
        server.http.post(route, params=options, content=zlib.compress(image), headers={"content-encoding": "Deflate"}),
        server.http.post(route, data=options, files={"image": ("wrong.txt", image, "text/plain")}),
        server.http.post(route, json={**options, "include": ["input"], "image": b64(image)}),
        server.http.post(route, params=options, json={"image": "data:image/png;base64," + b64(image)}),
    ]
    expected = json.loads(digits.predict(image, include="input").model_dump_json())
    assert expected["prediction"]["label"] == "3"
    for response in responses:
        assert {key: response.json()[key] for key in expected} == expected


def test_a_default_explanation_is_the_librarys(server, digits):
    served = whyserve.ExplainResult.model_validate_json(server.http.post("/explain?model=digits", content=PNG).content)
    assert "rbm" in {each.method for each in served.attributions}
    for remote, local in zip(served.attributions, digits.explain(PNG).attributions, strict=True):
        assert (remote.path, remote.method, remote.latent) == (local.path, local.method, local.latent)
        assert_same_map(remote.values, local.values)


def test_parallel_requests_return_what_they_return_alone(server, bar):
    jobs = [
        ("digits", EXAMPLES[n % 3].read_bytes()) if n % 2 else ("tiny", encode(np.roll(bar, n, 1))) for n in range(8)
    ]

    def ask(route, number):
        model, image = jobs[number]
        options = {"seed": number, "samples": 20, "include": "sources,scores"} if route == "/explain" else {}
        answer = server.http.post(route, params={"model": model, **options}, content=image).raise_for_status().json()
        answer.get("provenance", {}).pop("timings", None)
        return answer

    with ThreadPoolExecutor(8) as pool:
        predicted, explained = (list(pool.map(ask, [route] * 8, range(8))) for route in ("/predict", "/explain"))
    assert explained == [ask("/explain", number) for number in range(8)]
    assert_same_logits(predicted, [ask("/predict", number) for number in range(8)])
    assert_same_logits(predicted, explained)


BAD_REQUESTS = {
    "empty": ({"content": b""}, 400, "malformed_input", "empty"),
    "truncated png": ({"content": PNG[:120]}, 400, "malformed_input", "truncated"),
    "truncated jpeg": ({"content": JPEG[:400]}, 400, "malformed_input", "truncated"),
    "not an image": ({"content": b"Jane Doe"}, 415, "not_an_image", "DICOM, NIfTI, NRRD"),
    "too large": ({"content": PNG + bytes(2**20)}, 413, "too_large", "1,048,576 bytes"),
    "bad json": ({"content": b'{"image": ', "headers": JSON}, 400, "malformed_input", "JSON"),
    "deep json": ({"content": b"[" * 100_000, "headers": JSON}, 400, "malformed_input", "JSON"),
    "json without image": ({"json": [1]}, 400, "malformed_input", "no image"),
    "url for image": ({"json": {"image": "file:Jane-Doe.png"}}, 400, "malformed_input", "never fetched"),
    "form without image": ({"files": {"scan": ("Jane Doe.png", PNG)}}, 400, "malformed_input", "'image'"),
    "two images": ({"files": [("image", PNG), ("image", PNG)]}, 400, "malformed_input", "one image at a time"),
    "cut form": (
        {"content": b"--b\r\nContent-Disposition: form-data", "headers": FORM},
        400,
        "malformed_input",
        "form",
    ),
    "wrong boundary": ({"content": b"Jane Doe", "headers": FORM}, 400, "malformed_input", "boundary"),
    "unknown option": ({"json": {"image": b64(PNG), "patient": "Jane Doe"}}, 422, "bad_option", "'patient'"),
    "bad value": ({"json": {"image": b64(PNG), "include": "all"}}, 422, "bad_option", "'include'"),
    "bad window": ({"json": {"image": b64(PNG), "window": "40,0"}}, 422, "bad_option", "width"),
    "absent frame": ({"json": {"image": b64(PNG), "frame": 1}}, 422, "bad_option", "only frame 0"),
    "truncated dicom": ({"content": DICOM[:-99]}, 400, "malformed_input", "DICOM data is truncated"),
    "dicom without pixels": ({"content": DICOM[: DICOM.index(b"\xe0\x7f")]}, 415, "not_an_image", "no pixels"),
    "conflict": ({"json": {"image": b64(PNG), "model": "tiny"}}, 422, "bad_option", "twice"),
    "brotli": ({"content": PNG, "headers": {"content-encoding": "br"}}, 415, "unsupported_encoding", "'br'"),
    "cut gzip": ({"content": gzip.compress(PNG)[:-4], "headers": GZIP}, 400, "malformed_input", "gzip"),
    "gzip over the limit": ({"content": gzip.compress(bytes(2**22)), "headers": GZIP}, 413, "too_large", "1,048,576"),
    "unknown version": ({"content": PNG, "params": {"model": "digits@zz"}}, 404, "unknown_model", "no version"),
    "no model": ({"content": PNG, "params": {}}, 422, "bad_option", "digits, tiny"),
    "unknown model": ({"content": PNG, "params": {"model": "../digits"}}, 404, "unknown_model", "digits, tiny"),
}


@pytest.mark.parametrize("route", ["/predict", "/explain"])
@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_a_bad_request_gets_its_problem(server, route, case):
    request, status, code, cause = BAD_REQUESTS[case]
    response = server.http.post(route, **{"params": {"model": "digits"}, **request})
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert response.headers["content-type"] == "application/problem+json"
    assert cause in problem["detail"]
    assert "Jane" not in response.text


def test_a_chunked_body_is_cut_off_at_the_limit(server):
    assert server.http.post("/predict?model=digits", content=(bytes(2**16) for _ in range(18))).status_code == 413


def test_bad_requests_leave_the_good_ones_around_them_alone(server):
    def ask(request):
        return server.http.post("/predict", **{"params": {"model": "digits"}, **request})

    good = [{"content": EXAMPLES[number % 3].read_bytes()} for number in range(3 * len(BAD_REQUESTS))]
    bad = list(BAD_REQUESTS.values()) * 3
    before = server.metric("whyserve_batch_size_sum")
    with ThreadPoolExecutor(16) as pool:
        mixed = list(
            pool.map(ask, [request for pair in zip(good, bad, strict=True) for request in (pair[0], pair[1][0])])
        )
    assert server.metric("whyserve_batch_size_sum") - before == len(good)
    assert_same_logits(
        [each.json() for each in mixed[::2]], [ask(request).json() for request in good[:3]] * len(BAD_REQUESTS)
    )
    assert [each.status_code for each in mixed[1::2]] == [status for _, status, _, _ in bad]


def test_no_name_reaches_the_log_or_the_metrics(server):
    server.http.post("/predict?model=digits", files={"image": ("Jane-Doe.png", PNG[:99])})
    assert server.http.post("/predict/Jane-Doe.png", content=PNG).json()["code"] == "not_found"
    assert server.http.get("/models/Jane-Doe").status_code == 404
    assert "Jane" not in server.log + server.http.get("/metrics").text
    assert server.metric("whyserve_requests_total", route="/models/{name}", status="404") >= 1


def test_models_are_described(server, tiny):
    listing = server.http.get("/models").json()
    assert ([each["name"] for each in listing["models"]], listing["default"]) == (["digits", "tiny"], None)
    described = server.http.get("/models/tiny").json()
    assert (described["version"], described["labels"]) == (tiny.version, list(tiny.labels))
    assert len(described["offers"]["paths"]) == 3


def test_the_front_page_and_the_openapi_document_are_our_own(server):
    assert "not a medical device" in server.http.get("/").text
    operation = server.http.get("/openapi.json").json()["paths"]["/explain"]["post"]
    assert {"application/dicom", "multipart/form-data", "application/json"} < operation["requestBody"]["content"].keys()
    assert len(operation["responses"]["200"]["content"]) == 7
    assert "occlusion_window" in {parameter["name"] for parameter in operation["parameters"]}
    assert server.http.get("/predict").status_code == 405
    assert server.http.get("/livez").status_code == 200


@pytest.mark.parametrize("path", ["/", "/viewer/main.js", "/models", "/models/none", "/openapi.json", "/readyz", "/v2"])
def test_head_is_get_without_the_body(server, path):
    head, get = server.http.head(path), server.http.get(path)
    assert (head.status_code, head.content, head.headers["content-length"]) == (
        get.status_code,
        b"",
        str(len(get.content)),
    )


def test_only_the_explainer_loads_torch(server):
    def loads_torch(service):
        return any("libtorch" in mapping.path for mapping in server.worker(service).memory_maps())

    if not hasattr(server.worker("Gateway"), "memory_maps"):
        pytest.skip("this system does not list a process's libraries")
    assert [loads_torch(service) for service in ("Gateway", "Predictor", "Explainer")] == [False, False, True]
