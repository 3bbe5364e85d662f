"""The releases' records, and the comparison of an answer with a recorded one."""

import base64
import tarfile
from pathlib import Path

import numpy as np
import pytest

BUNDLES = sorted(Path(__file__).parent.glob("*/bundle-*.tar.xz"))
SPOOLS = sorted(Path(__file__).parent.glob("*/spool.tar.xz"))

# The series in a recorded spool, by the state that the node was stopped in.
SPOOLED = {
    "delivered": "1.2.71",
    "results made": "1.2.72",
    "due": "1.2.73",
    "one view": "1.2.74",
    "arriving": "1.2.75",
    "cut off": "1.2.76",
}
SPOOL_RULES = """
quiet_seconds = {quiet}
incomplete_seconds = {quiet}
destination = {{host = "127.0.0.1", port = {port}, ae_title = "PACS"}}
[[rule]]
model = "spots"
options = {{methods = ["grad_cam"], fusion = [], include = "none"}}
"""

# Processors round differently. That can tip a ReLU, or swap two pixels in a ranking, so these keys get more room.
_ROOM = {"scores": 0.02, "random_scores": 0.02, "weights": 0.02, "completeness_error": 0.01}
_MAP_ROOM = 0.01  # of the peak
_FREE_TO_CHANGE = {"timings", "versions", "device", "message"}


def unpack(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder


def array_of(encoded):
    return np.frombuffer(base64.b64decode(encoded["data"]), "<f4").reshape(encoded["shape"])


def assert_holds(answer, recorded, where="answer", room=1e-4):
    """All of the recorded JSON is in the answer, which may have gained keys and warnings."""
    if isinstance(recorded, dict) and "dtype" in recorded:
        expected = array_of(recorded)
        assert answer["shape"] == recorded["shape"], where
        np.testing.assert_allclose(array_of(answer), expected, atol=_MAP_ROOM * np.abs(expected).max(), err_msg=where)
    elif isinstance(recorded, dict):
        for key in recorded.keys() - _FREE_TO_CHANGE:
            assert key in answer, f"{where}.{key} is gone"
            assert_holds(answer[key], recorded[key], f"{where}.{key}", _ROOM.get(key, room))
    elif where.endswith(".warnings"):
        assert {each["code"] for each in recorded} <= {each["code"] for each in answer}, where
    elif where.endswith(".offers.methods"):
        assert set(recorded) <= set(answer), where
    elif isinstance(recorded, list):
        assert len(answer) == len(recorded), where
        for at, (found, expected) in enumerate(zip(answer, recorded, strict=True)):
            assert_holds(found, expected, f"{where}[{at}]", room)
    else:
        assert answer == (pytest.approx(recorded, abs=room, rel=1e-4) if type(recorded) is float else recorded), where
