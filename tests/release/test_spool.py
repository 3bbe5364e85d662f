"""The spool that a release's node left behind, taken over by today's."""

import json

import pydicom
import pytest

from tests.files import series
from tests.pacs.nodes import Node, archive, replaced_by, said
from tests.processes import free_port
from tests.release.records import SPOOL_RULES, SPOOLED, SPOOLS, unpack
from tests.support import spotted_volume


@pytest.mark.parametrize("packed", SPOOLS, ids=lambda path: path.parent.name)
def test_every_waiting_scan_gets_its_results_and_a_delivered_one_is_still_known(packed, spots_server, tmp_path):
    unpack(packed, tmp_path)
    for record in tmp_path.glob("spool/delivered/*"):
        record.touch()  # The archive dates it to 1970, and a node forgets after 30 days.
    made = [pydicom.dcmread(path) for path in sorted(tmp_path.glob("spool/working/*/results*/*"))]
    rules = SPOOL_RULES.format(port=(port := free_port()), quiet=0.5)
    frames = spotted_volume([0, 0, 1, 1, 1, 0])

    def results_of(state):
        return [each for each in stored if each.StudyInstanceUID == f"{SPOOLED[state]}.0"]

    with archive(port) as stored, Node(tmp_path, spots_server.url, rules) as node:
        node.send(series(frames, SPOOLED["delivered"]))
        node.wait_until_empty()
        assert [each.SOPInstanceUID for each in results_of("results made")] == [each.SOPInstanceUID for each in made]
        for state in ("results made", "due", "one view", "arriving"):
            assert [each.Modality for each in results_of(state)] == ["OT", "SR", "SEG"]
            assert "Prediction: bright" in said(results_of(state)[1])
        assert "broke off" in said(results_of("cut off")[1])
        assert results_of("delivered") == []
        node.send(series([*frames, frames[0]], SPOOLED["delivered"]))
        node.wait_until_empty()
    assert replaced_by(results_of("delivered")[1]) == json.loads((tmp_path / "delivered.json").read_text())[1:2]
