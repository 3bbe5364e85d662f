"""Standard clients, each run as a program against a real server."""

import re
import sys
from pathlib import Path

import pytest

from tests.manual import example
from tests.processes import run
from tests.support import EXAMPLES, ROOT

PROGRAMS = Path(__file__).with_name("clients")


def succeed(*command, **variables):
    done = run(command, no_proxy="127.0.0.1", **variables)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    succeed(sys.executable, "-m", "venv", folder)
    succeed(folder / "bin/pip", "install", "--no-compile", "pytest", "-r", PROGRAMS / "requirements.txt")
    return folder / "bin"


@pytest.mark.parametrize("name", ["triton", "kserve"])
def test_an_open_inference_client_predicts_and_sees_our_errors(programs, server, name):
    succeed(programs / "python", PROGRAMS / f"by_{name}.py", server.url, *EXAMPLES)


def test_the_manuals_example_of_tritons_client(programs, server):
    script = example("api", "Open Inference Protocol").replace("localhost:3000", f"127.0.0.1:{server.port}")
    assert run([programs / "python", "-c", script], ROOT, no_proxy="127.0.0.1").stdout == "[b'7']\n"


def test_a_generated_client_predicts_and_knows_every_error(programs, server, tmp_path):
    (tmp_path / "openapi.json").write_bytes((document := server.http.get("/openapi.json")).content)
    flags = ["--path", tmp_path / "openapi.json", "--meta", "none", "--output-path", tmp_path / "generated"]
    succeed(programs / "openapi-python-client", "generate", *flags, PATH=programs)
    succeed(programs / "python", PROGRAMS / "by_generated.py", server.url, *EXAMPLES, PYTHONPATH=tmp_path)
    for operation in (each for path in document.json()["paths"].values() for each in path.values()):
        source = (tmp_path / f"generated/api/default/{re.sub('_+', '_', operation['operationId'])}.py").read_text()
        assert set(re.findall(r"status_code == (\d+)", source)) == operation["responses"].keys()
