"""Files of kinds that other readers have got wrong, each beside a plain PNG of the right picture."""

import json

import numpy as np
import pytest

from tests.support import CASES


@pytest.mark.parametrize(
    "case", [*sorted(CASES.glob("dicom-*")), *sorted(CASES.glob("tiff-*"))], ids=lambda path: path.name
)
def test_a_case_gives_its_twins_input(tiny, case):
    options = json.loads((case / "case.json").read_text()) if (case / "case.json").exists() else {}
    found = tiny.predict(next(case.glob("input.*")), include="input", **options.get("options", options)).input
    expected = tiny.predict(case / "twin.png", include="input").input
    assert np.abs(found - expected).mean() < (0.02 if "jpeg" in case.name else 0.003)
