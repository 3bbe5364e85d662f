"""Files of kinds that other readers have got wrong, each beside a plain twin that holds the right pictures."""

import json

import numpy as np
import pytest

from tests.support import CASES
from whyserve.core.errors import WhyserveError

TWINNED = sorted(path.parent for path in CASES.glob("*/twin.*") if not path.parent.match("onnx-*"))
TWINNED.remove(CASES / "dicom-video")


def inputs(model, path, options):
    """Each frame's, in spatial order."""
    result = model.predict(path, include="input", **options)
    if not result.frames:
        return result.input[None]
    return np.stack([model.predict(path, include="input", frame=each.index).input for each in result.frames])


@pytest.mark.parametrize("case", TWINNED, ids=lambda path: path.name)
def test_a_case_gives_its_twins_input(tiny, case):
    given = json.loads((case / "case.json").read_text()) if (case / "case.json").exists() else {}
    found = inputs(tiny, next(case.glob("input*")), given.get("options", {}))
    expected = inputs(tiny, next(case.glob("twin.*")), given.get("twin_options", {}))
    assert found.shape == expected.shape
    assert np.abs(found - expected).mean((1, 2, 3)).max() < (0.02 if "jpeg" in case.name else 0.003)


def test_a_video_is_refused_as_one(tiny):
    with pytest.raises(WhyserveError, match="video"):
        tiny.predict(CASES / "dicom-video/input.dcm")
