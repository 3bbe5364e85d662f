"""A real node and a real gateway. The archive is pynetdicom's."""

import numpy as np
import pytest

from tests.files import instance, series
from tests.pacs.nodes import Node, archive
from tests.processes import free_port, wait_until
from tests.support import spotted_volume

FRAMES = spotted_volume([0, 0, 1, 1, 1, 0])
RULES = """
allowed_callers = ["PACS"]
quiet_seconds = 0.5
incomplete_seconds = 3
spool_bytes = 100_000
destination = {{host = "127.0.0.1", port = {port}, ae_title = "PACS"}}
[[rule]]
modality = ["OT", "DX"]
model = "spots"
options = {{methods = ["grad_cam"], fusion = [], include = "none"}}
"""


@pytest.fixture(scope="module")
def running(spots_server, tmp_path_factory):
    port = free_port()
    with (
        archive(port) as stored,
        Node(tmp_path_factory.mktemp("node"), spots_server.url, RULES.format(port=port)) as node,
    ):
        yield node, stored
        assert "Jane" not in node.log
        assert "1.2." not in node.log


@pytest.fixture
def node(running):
    return running[0]


@pytest.fixture
def results(running):
    """What the archive has got since the last call, once the spool is empty."""

    def results():
        running[0].wait_until_empty()
        found, running[1][:] = list(running[1]), []
        return found

    return results


def said(report):
    return " ".join(
        str(element.value) for element in report.iterall() if element.keyword in ("TextValue", "CodeMeaning")
    )


def test_only_an_allowed_caller_gets_an_echo(node):
    association = node.associate()
    assert association.send_c_echo().Status == 0
    association.release()
    assert node.associate("OTHER").is_rejected


def test_a_series_gets_one_set_however_often_it_or_the_set_is_sent(node, results):
    assert node.send(series(FRAMES, "1.2.1")) == {0}
    capture, report, _ = found = results()
    assert [each.Modality for each in found] == ["OT", "SR", "SEG"]
    assert "Prediction: bright" in capture.DerivationDescription
    assert found[2].SOPInstanceUID in {element.value for element in report.iterall() if element.VR == "UI"}
    assert not [path for path in node.folder.glob("spool/**/*") if path.is_file() and b"Jane" in path.read_bytes()]
    assert node.send([*series(FRAMES, "1.2.1"), *found, instance(FRAMES[0], Modality="CT")]) == {0}
    assert results() == []
    assert [node.metric("instances_total", outcome) for outcome in ("own_result", "no_rule")] == [3, 1]
    for record in node.folder.glob("spool/delivered/*"):
        record.unlink()
    node.send(series(FRAMES, "1.2.1"))
    assert [each.SOPInstanceUID for each in results()] == [each.SOPInstanceUID for each in found]


def test_a_transfer_that_breaks_off_waits_for_the_rest(node, results):
    node.send(series(FRAMES, "1.2.2")[3:], release=False)
    node.send(series(FRAMES, "1.2.2")[:3])
    assert ["of 6" in each.DerivationDescription for each in results() if each.Modality == "OT"] == [True]


def test_views_are_assessed_one_by_one(node, results):
    node.send(series(FRAMES[1:3], "1.2.3", Modality="DX"))
    assert sorted("bright" in each.DerivationDescription for each in results()[::3]) == [False, True]


@pytest.mark.parametrize("reason", ["unlike the model", "corrupt", "broke off", "came after"])
def test_a_scan_with_no_sound_answer_is_filed_with_no_class(node, results, reason):
    frames = np.random.default_rng(0).choice(np.uint8([0, 255]), FRAMES.shape) if "unlike" in reason else FRAMES
    slices = series(frames, f"1.2.4.{len(reason)}.{ord(reason[0])}")
    if reason == "corrupt":
        slices[2].PixelData = slices[2].PixelData[:100]
    if reason == "came after":
        node.send([slices.pop() for _ in range(5)])
        assert len(results()) == 3
    node.send(slices, release=reason != "broke off")
    capture, report = results()
    assert {each.StudyInstanceUID for each in (capture, report)} == {slices[0].StudyInstanceUID}
    for text in (capture.DerivationDescription, said(report)):
        assert ("Not assessed" in text, reason in text) == (True, True)
        assert not {"bright", "dark", "none", "Probability"} & set(text.split())


def test_a_full_spool_refuses_and_what_it_has_of_that_series_is_not_assessed(node, results):
    assert node.send(series(np.tile(FRAMES, (8, 1, 1)), "1.2.5")) == {0, 0xA700}
    assert "Not assessed" in results()[0].DerivationDescription


def test_what_was_acknowledged_outlives_a_kill_and_an_archive_that_is_down(spots_server, tmp_path):
    node = Node(tmp_path, spots_server.url, RULES.format(port=(port := free_port())))
    with node:
        assert node.send(series(FRAMES)) == {0}
        wait_until(lambda: node.metric("retries_total", "destination"))
    assert len(node.spooled) == 6
    with archive(port) as stored, node:
        node.wait_until_empty()
    assert len(stored) == 3
