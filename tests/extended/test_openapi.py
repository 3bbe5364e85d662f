"""schemathesis, against the server's own OpenAPI document."""

import base64
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from tests.processes import run
from tests.support import EXAMPLES

IMAGE = EXAMPLES[0].read_bytes()


def test_schemathesis_finds_no_fault(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", "all"]
    # No schema can say which bytes are an image, so most of the generated requests are rightly refused.
    command += ["--exclude-checks", "positive_data_acceptance", "--max-examples", 30, "--seed", 0, "--no-color"]
    done = run(command, tmp_path, no_proxy="127.0.0.1")
    assert done.returncode == 0, done.stdout[-6000:]
    assert "Tested: 5" in done.stdout


@pytest.mark.parametrize(
    ("route", "include"), [("/predict", ["input"]), ("/explain", ["input", "scores", "sources", "traversals"])]
)
def test_a_real_request_and_its_answer_fit_the_document(server, route, include):
    document = server.http.get("/openapi.json").json()
    operation = document["paths"][route]["post"]
    request = {"image": base64.b64encode(IMAGE).decode(), "model": "tiny", "window": "auto", "include": include}
    answer = server.http.post(route, json=request).raise_for_status().json()
    for part, value in ((operation["requestBody"], request), (operation["responses"]["200"], answer)):
        schema = {**part["content"]["application/json"]["schema"], "components": document["components"]}
        assert jsonschema_rs.is_valid(schema, value)
        assert not jsonschema_rs.is_valid(schema, {**value, "model": 7})
