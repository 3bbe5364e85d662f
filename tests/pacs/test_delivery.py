"""A real node before archives that refuse, and beside a gateway that does."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import whyserve
from tests.files import series
from tests.pacs.nodes import Node, archive
from tests.processes import WHYSERVE, Server, free_port, run, wait_until
from tests.support import spotted_volume

pytestmark = pytest.mark.extended  # These wait for the node's timers.

FRAMES = spotted_volume([0, 0, 1, 1, 1, 0])
RULE = 'quiet_seconds = 0.3\n[[rule]]\nmodel = "spots"\noptions = {preset = "quick"}\n'


def to_port(port):
    return f'destination = {{host = "127.0.0.1", port = {port}}}\n{RULE}'


@contextlib.contextmanager
def stow_archive(status, reason):
    """Every object gets this status and this Failure Reason. Yields the rules, and the sizes of the requests."""
    sizes = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sizes.append(len(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(status)
            self.end_headers()
            failed = {"00081197": {"vr": "US", "Value": [reason]}}
            self.wfile.write(json.dumps({"00081198": {"vr": "SQ", "Value": [failed]}}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f'destination.stow_url = "http://127.0.0.1:{server.server_port}/studies"\n{RULE}', sizes
        server.shutdown()


def test_an_object_that_is_always_refused_is_given_up_and_the_others_are_sent_once(spots_server, tmp_path):
    refused, port = {"SEG"}, free_port()
    with (
        archive(port, lambda dataset: 0xC000 * (dataset.Modality in refused)) as sent,
        Node(tmp_path, spots_server.url, to_port(port)) as node,
    ):
        node.send(series(FRAMES))
        node.wait_until_empty()
        assert [each.Modality for each in sent] == ["OT", "SR", "SEG", "SEG", "SEG"]
        assert node.metric("refused_results_total", "segmentation") == 1
        assert (
            "refuses the segmentation (status C000). Let it store that, or leave it out of destination.results"
            in node.log
        )
        refused.clear()
        node.send(series(FRAMES))
        node.wait_until_empty()
    assert [each.SOPInstanceUID for each in sent[5:]] == [each.SOPInstanceUID for each in sent[:3]]


def test_results_count_against_the_spool_and_a_scan_stays_while_the_archive_has_none(spots_server, tmp_path):
    status, port = [0xC000], free_port()
    with (
        archive(port, lambda dataset: status[0]) as sent,
        Node(tmp_path, spots_server.url, f"spool_bytes = 200_000\n{to_port(port)}") as node,
    ):
        node.send([*series(FRAMES, "1.2.1"), *series(FRAMES, "1.2.2")])
        wait_until(lambda: len(sent) >= 12)
        assert len(list(tmp_path.glob("spool/working/*/results-*"))) == 1
        assert node.metric("spool_bytes") == sum(
            each.stat().st_size for each in tmp_path.glob("spool/**/*") if each.is_file()
        )
        assert node.send(series(FRAMES, "1.2.3")[:1]) == {0xA700}
        status[0] = 0
        wait_until(lambda: not node.spooled)
    assert len({each.SOPInstanceUID for each in sent}) == 6


@pytest.mark.parametrize(("reason", "is_stored"), [(273, True), (45070, True), (0xA700, False)])
def test_a_409_for_a_duplicate_counts_as_stored(spots_server, tmp_path, reason, is_stored):
    with stow_archive(409, reason) as (rules, sizes), Node(tmp_path, spots_server.url, rules) as node:
        node.send(series(FRAMES))
        wait_until(lambda: not node.spooled or len(sizes) > 3)
        assert (not node.spooled, node.metric("retries_total") == 0) == (is_stored, is_stored)


def test_a_small_series_does_not_wait_for_a_large_one(spots_server, tmp_path):
    """The archive holds the large one's first result until it has the small one's."""
    small_is_in, port = threading.Event(), free_port()

    def status(dataset):
        small_is_in.set() if dataset.StudyInstanceUID == "1.2.2.0" else small_is_in.wait(50)
        return 0

    with archive(port, status) as sent, Node(tmp_path, spots_server.url, to_port(port)) as node:
        node.send(series(np.tile(FRAMES, (10, 1, 1)), "1.2.1"))
        wait_until(lambda: sent)
        node.send(series(FRAMES, "1.2.2"))
        node.wait_until_empty()
    assert [each.StudyInstanceUID for each in sent[:2]] == ["1.2.1.0", "1.2.2.0"]


def test_a_wrong_key_or_an_unknown_model_is_named_at_the_start(spots_folder, tmp_path):
    def start(model, key):
        (tmp_path / "rules.toml").write_text(to_port(104).replace("spots", model))
        done = run(
            [*WHYSERVE, "listen", "--url", server.url, "--rules=rules.toml", "--port=0"], tmp_path, WHYSERVE_API_KEY=key
        )
        assert (done.returncode, (tmp_path / "whyserve-spool").exists()) == (1, False)
        return done.stderr

    with Server(
        [*WHYSERVE, "serve", "--model", spots_folder], tmp_path / "server", WHYSERVE_API_KEYS="right"
    ) as server:
        assert "needs a valid key" in start("spots", "wrong")
        assert "no model 'sports'. Choose one of: spots" in start("sports", "right")
        assert whyserve.connect(server.url, key="right").name == "spots"
    with Node(tmp_path, server.url, to_port(104)) as node:  # A gateway that is down may yet come up.
        assert "not checked" in node.log
