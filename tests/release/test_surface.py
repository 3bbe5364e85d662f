import sys

import pytest

from tests.processes import run
from tests.release.records import RELEASES
from tests.release.surface import breaks, surface
from tests.support import ROOT


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_all_that_a_release_offered_is_still_offered(release, server):
    released = set((release / "surface.txt").read_text(encoding="utf-8").splitlines())
    assert breaks(released, surface(server.http.get("/openapi.json").json())) == []


def test_a_loss_and_a_new_demand_are_breaks_and_growth_is_not():
    released = {"train", "train --seed takes a value", "train requires --out"}
    assert breaks(released, {"train", "train --seed takes a value", "listen", "listen requires --url"}) == []
    assert breaks(released, {"train", "train requires --name"}) == [
        "gone: train --seed takes a value",
        "new: train requires --name",
    ]


def test_a_limit_may_rise_but_not_fall():
    low, high = ({f"WHYSERVE_MAX_PIXELS defaults to {value}"} for value in (9, 10))
    assert (breaks(low, high), len(breaks(high, low))) == ([], 1)


def test_the_entry_points_that_manifests_name_are_services():
    script = """
import bentoml, importlib
for name in ("Gateway", "Predictor", "Explainer"):
    for module in ("service.bento", f"whyserve.serving.{name.lower()}"):
        service = getattr(importlib.import_module(module), name)
        print(isinstance(service, bentoml.Service) and service.name)
"""
    assert run([sys.executable, "-c", script], ROOT).stdout.split() == [
        name for name in ("Gateway", "Predictor", "Explainer") for _ in range(2)
    ]
