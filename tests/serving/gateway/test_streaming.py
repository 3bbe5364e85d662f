import json

from tests.files import dicom
from tests.processes import wait_until
from tests.support import EXAMPLES, spotted_volume

IMAGE, NDJSON = EXAMPLES[0].read_bytes(), {"accept": "application/x-ndjson"}


def lines(server, query, image=IMAGE):
    found = map(json.loads, server.http.post(f"/explain?{query}", content=image, headers=NDJSON).text.splitlines())
    return [each for each in found if "progress" not in each]


def test_maps_come_cheapest_first_and_the_fused_one_last_and_only_on_request(server):
    query = "model=tiny&methods=expected_gradients,saliency,occlusion&paths=image_to_prediction&samples=99&fusion=rbm"
    (first, *parts, result), (plain,) = lines(server, f"{query}&stream=maps"), lines(server, query)
    assert {key: first["partial"][key] for key in ("prediction", "concepts")} == {
        key: plain[key] for key in ("prediction", "concepts")
    }
    streamed = {each["attribution"]["method"]: each["attribution"]["values"] for each in parts}
    assert list(streamed) == ["saliency", "occlusion", "expected_gradients", "rbm"]
    assert streamed == {each["method"]: each["values"] for each in plain["attributions"]}
    assert result["attributions"] == plain["attributions"]
    assert "Accept" in server.http.post("/explain?model=tiny&stream=maps", content=IMAGE).json()["detail"]


def test_the_first_part_of_a_volumes_answer_is_the_volumes(spots_server):
    first, _, result = lines(spots_server, "frame=all&preset=quick&stream=maps", dicom(spotted_volume([0, 1, 1, 1, 0])))
    assert (first["partial"]["prediction"], len(first["partial"]["frames"])) == (result["prediction"], 5)


def test_a_quick_explanation_ends_while_a_full_one_is_running(server):
    def running():
        return server.metric("whyserve_work", role="explainer", state="running")

    with server.http.stream("POST", "/explain?model=digits&samples=6000", content=IMAGE, headers=NDJSON):
        wait_until(running)
        assert server.http.post("/explain?model=tiny&preset=quick", content=IMAGE).is_success
        assert running()
    wait_until(lambda: not running())
