"""A real node and a real gateway. The archive is pynetdicom's."""

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE

from tests.files import instance, series
from tests.pacs.nodes import Node, archive, replaced_by, said, store
from tests.processes import WHYSERVE, Server, free_port, wait_until
from tests.support import spotted_volume, variant

pytestmark = pytest.mark.extended  # Most of these wait for the node's timers.

FRAMES = spotted_volume([0, 0, 1, 1, 1, 0])
RULES = """
allowed_callers = ["PACS"]
quiet_seconds = 0.5
incomplete_seconds = 3
idle_seconds = 4
destination = {{host = "127.0.0.1", port = {port}, ae_title = "PACS"}}
[[rule]]
modality = "MR"
model = ["spots", "twin-of-spots"]
options = {{preset = "quick"}}
[[rule]]
modality = ["OT", "DX"]
model = "spots"
options = {{methods = ["grad_cam"], fusion = [], include = "none"}}
"""


@pytest.fixture(scope="module")
def spots_server(spots_folder, tmp_path_factory):
    variant(spots_folder, twin := tmp_path_factory.mktemp("models") / "twin", 2, name="twin-of-spots")
    command = [*WHYSERVE, "serve", "--model", spots_folder, "--model", twin]
    with Server(command, tmp_path_factory.mktemp("server")) as running:
        yield running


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


def numbered(name, **attributes):
    """Twenty slices in the order of their numbers, of which 13 to 18 show a finding."""
    return series(spotted_volume([0] * 2 + [1] * 6 + [0] * 12), name, **attributes)[::-1]


def assert_not_assessed(found, reason):
    assert [each.Modality for each in found] == ["OT", "SR"]
    assert ("Not assessed" in said(found[1]), reason in said(found[1])) == (True, True), said(found[1])


def test_a_series_without_its_diseased_slices_is_not_assessed(node, results):
    slices = numbered("1.2.10")
    node.send(slices[:12] + slices[18:])
    assert_not_assessed(results(), "skip 13 to 18")


def test_a_series_short_of_its_stated_count_is_not_assessed(node, results):
    node.send(numbered("1.2.11", ImagesInAcquisition=20)[:12])
    assert_not_assessed(results(), "12 of the 20")


def test_a_full_spool_refuses_and_what_it_has_of_that_series_is_not_assessed(spots_server, tmp_path):
    slices, rules = series(np.tile(FRAMES, (8, 1, 1)), "1.2.5")[::-1], RULES.format(port=(port := free_port()))
    with archive(port) as stored, Node(tmp_path, spots_server.url, f"spool_bytes = 100_000{rules}") as node:
        assert node.send(slices) == {0, 0xA700}
        assert node.send(slices[:1]) == {0}  # A later sender that ends in good order does not make up for those.
        node.wait_until_empty()
    assert_not_assessed(stored, "had to refuse")


@pytest.mark.parametrize("is_sent_again", [False, True])
def test_an_unreadable_last_slice_is_awaited(node, results, is_sent_again):
    slices = numbered(name := f"1.2.12.{int(is_sent_again)}")[:13]
    del slices[-1].SeriesInstanceUID
    assert node.send(slices) == {0, 0xC000}
    if is_sent_again:
        node.send(numbered(name)[12:])
        assert "Prediction: bright" in results()[0].DerivationDescription
    else:
        assert_not_assessed(results(), "had to refuse 1")


def test_each_later_report_names_those_that_it_replaces(node, results):
    slices, sets = numbered("1.2.13"), []
    for part in (slices[:12], slices[12:], slices):
        node.send(part)
        sets.append(results())
    early, late, whole = (each[1] for each in sets)
    assert ("Prediction: none" in said(early), "Prediction: bright" in said(whole)) == (True, True)
    assert_not_assessed(sets[1], "came after")
    uids = [early.SOPInstanceUID, late.SOPInstanceUID]
    assert [replaced_by(each) for each in (early, late, whole)] == [[], uids[:1], uids]
    assert ["replaces" in said(each) for each in (early, late, whole)] == [False, True, True]
    assert "replaces" in sets[2][0].ImageComments


def test_the_start_of_a_series_whose_end_came_first_is_not_assessed(node, results):
    node.send(numbered("1.2.14")[12:])
    assert_not_assessed(results(), "start at 13")
    node.send(numbered("1.2.14")[:12])
    assert_not_assessed(results(), "came after")


def test_each_of_a_rules_models_gets_a_set_with_uids_of_its_own(node, results):
    node.send(series(FRAMES, "1.2.15", Modality="MR"))
    found = results()
    assert [each.ManufacturerModelName for each in found] == ["spots"] * 3 + ["twin-of-spots"] * 3
    assert len({each.SOPInstanceUID for each in found} | {each.SeriesInstanceUID for each in found}) == 12
    assert replaced_by(found[4]) == []


def test_a_second_node_with_another_model_does_not_reuse_the_uids(node, results, spots_server, tmp_path):
    node.send(series(FRAMES, "1.2.16"))
    rules = RULES.format(port=(port := free_port())).replace('model = "spots"', 'model = "twin-of-spots"')
    with archive(port) as stored, Node(tmp_path, spots_server.url, rules) as other:
        other.send(series(FRAMES, "1.2.16"))
        other.wait_until_empty()
    assert len({each.SOPInstanceUID for each in (*results(), *stored)}) == 6


@pytest.mark.parametrize("echoes", [False, True])
def test_a_series_is_assessed_though_its_association_is_never_released(node, results, echoes):
    store(association := node.associate(), series(FRAMES, f"1.2.17.{int(echoes)}"))
    wait_until(lambda: (echoes and association.send_c_echo().Status) or not node.spooled)
    assert association.is_established == echoes
    association.abort()
    assert "Prediction: bright" in results()[0].DerivationDescription


def test_a_series_that_is_sent_again_under_another_patient_is_filed_under_that_one(node, results):
    reports = []
    for patient in ("wrong", "right", "wrong"):
        node.send(series(FRAMES, "1.2.18", PatientID=patient))
        found = results()
        assert [each.PatientID for each in found] == [patient] * 3
        assert replaced_by(found[1]) == reports
        reports.append(found[1].SOPInstanceUID)
    assert len(set(reports)) == 3


@pytest.mark.parametrize("lossless", [uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless, uid.HTJ2KLossless])
def test_of_the_syntaxes_on_offer_a_lossless_one_is_taken(node, lossless):
    lossy = [uid.JPEGLSNearLossless, uid.JPEGBaseline8Bit, uid.JPEG2000]
    (entity := AE("PACS")).add_requested_context(uid.CTImageStorage, [*lossy, lossless])
    association = entity.associate("127.0.0.1", node.port, ae_title="WHYSERVE")
    assert association.accepted_contexts[0].transfer_syntax == [lossless]
    association.release()


def test_what_was_acknowledged_outlives_a_kill_and_an_archive_that_is_down(spots_server, tmp_path):
    node = Node(tmp_path, spots_server.url, RULES.format(port=(port := free_port())))
    with node:
        assert node.send(series(FRAMES)) == {0}
        wait_until(lambda: node.metric("retries_total", "destination"))
    assert len(node.spooled) == 6
    with archive(port) as stored, node:
        node.wait_until_empty()
    assert len(stored) == 3
