"""Nothing reports its use. Each process here ends before ONNX Runtime loads, so even a failure sends nothing."""

import sys

import pytest
import yaml

from tests.processes import run
from tests.support import EXAMPLES, ROOT

WATCH = """
import os, runpy, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "0"
class Watch:
    def find_spec(name, *_):
        if name == "onnxruntime":
            print(os.environ["ORT_DISABLE_TELEMETRY"], flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watch)
"""
ENTRY_POINTS = {
    "python": "import whyserve; whyserve.load",
    "command": f"sys.argv[1:] = ['predict', {str(EXAMPLES[0])!r}]; runpy.run_module('whyserve', run_name='__main__')",
    "predictor": "from whyserve.serving.predictor import Predictor; Predictor.inner()",
    "bento": "from service.bento import Predictor; Predictor.inner()",
}


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_onnx_runtimes_telemetry_is_off_before_its_import(entry):
    done = run([sys.executable, "-c", WATCH + ENTRY_POINTS[entry]], ROOT)
    assert done.stdout == "1\n", done.stderr


def test_the_image_turns_both_libraries_reports_off():
    variables = {each["name"]: each["value"] for each in yaml.safe_load((ROOT / "bentofile.yaml").read_text())["envs"]}
    assert variables.items() >= {("ORT_DISABLE_TELEMETRY", "1"), ("BENTOML_DO_NOT_TRACK", "True")}
