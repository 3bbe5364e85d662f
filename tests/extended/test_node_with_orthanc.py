"""The node between a real archive and a real gateway."""

import contextlib
import json
import ssl
from collections import Counter

import httpx
import numpy as np
import pytest

from tests.files import dicom, series
from tests.pacs.nodes import Node, archive
from tests.processes import PATIENCE, WHYSERVE, Server, background, free_port, is_alive, program, run, wait_until
from tests.support import spotted_volume

FRAMES = np.tile(spotted_volume([0, 0, 1, 1, 1, 0]), (8, 1, 1))
RULE = '[[rule]]\nmodel = "spots"\noptions = {samples = 3000, methods = "expected_gradients", fusion = "none"}'


class Orthanc:
    """It can be started again on the same store and ports."""

    def __init__(self, folder):
        self.folder, self.port, self.dicom_port = folder, free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=PATIENCE)

    def start(self, stack, node):
        settings = {"HttpPort": self.port, "HttpBindAddresses": ["127.0.0.1"], "DicomPort": self.dicom_port}
        settings |= {"DicomAet": "PACS", "DicomModalities": {"node": ["WHYSERVE", "127.0.0.1", node.port]}}
        settings |= {"Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"], "StorageDirectory": "store"}
        (self.folder / "orthanc.json").write_text(json.dumps(settings))
        self.process = stack.enter_context(
            background([program("Orthanc"), "orthanc.json"], self.port, self.folder / "orthanc.log")
        )

    def store(self, name):
        stored = [self.http.post("/instances", content=dicom(each)).json() for each in series(FRAMES, name)]
        return stored[0]["ParentStudy"]

    def send(self, study, wait=True):
        self.http.post("/modalities/node/store", json={"Resources": [study], "Synchronous": wait}).raise_for_status()

    def results(self, study):
        found = self.http.get(f"/studies/{study}/series").json()
        named = ((each["MainDicomTags"].get("SeriesDescription"), len(each["Instances"])) for each in found)
        return Counter(name.split()[1] for name, count in named if name for _ in range(count))


ONE_SET = {"explanation,": 1, "report,": 1, "evidence,": 1}


def test_every_study_gets_one_set_whichever_of_the_three_is_killed(spots_folder, tmp_path):
    pacs, command = Orthanc(tmp_path), [*WHYSERVE, "serve", "--model", spots_folder]
    with contextlib.ExitStack() as stack:
        gateway = stack.enter_context(Server(command, tmp_path / "gateway"))
        destination = f'destination = {{host = "127.0.0.1", port = {pacs.dicom_port}, ae_title = "PACS"}}'
        node = stack.enter_context(Node(tmp_path, gateway.url, f"quiet_seconds = 1\n{destination}\n{RULE}"))
        pacs.start(stack, node)
        assert pacs.http.post("/modalities/node/echo", content="{}").is_success
        studies = [pacs.store(f"1.2.{number}") for number in range(1, 7)]

        def settle(study):
            node.wait_until_empty()
            assert pacs.results(study) == ONE_SET

        def until_explaining(study):
            pacs.send(study)
            wait_until(lambda: gateway.metric("whyserve_work", role="explainer", state="running"))

        def until_partly_sent(study):
            pacs.send(study, wait=False)
            wait_until(lambda: node.spooled)

        def restart_node():
            node.__exit__()
            node.__enter__()

        def restart_orthanc(once=lambda: True):
            pacs.process.kill()
            pacs.process.wait()
            wait_until(once)
            pacs.start(stack, node)

        pacs.send(studies[0])
        settle(studies[0])
        for study, restart in zip(studies[1:3], (restart_node, restart_orthanc), strict=True):
            until_partly_sent(study)
            restart()
            assert len(node.spooled) < len(FRAMES)
            pacs.send(study)  # as the sender of a failed transfer does
            settle(study)
        until_explaining(studies[3])
        restart_node()
        settle(studies[3])
        until_explaining(studies[4])
        restart_orthanc(once=lambda: node.metric("retries_total", "destination"))
        settle(studies[4])
        until_explaining(studies[5])
        for process in filter(is_alive, gateway.processes()):
            process.kill()
        wait_until(lambda: node.metric("retries_total", "gateway"))
        stack.enter_context(Server(command, tmp_path / "gateway", port=gateway.port))
        settle(studies[5])
        for study in studies:  # now with their results
            pacs.send(study)
        node.wait_until_empty()
        assert [pacs.results(study) for study in studies] == [ONE_SET] * 6
        assert node.metric("instances_total", "own_result") == 18


def test_results_return_by_stow_rs(spots_server, tmp_path):
    pacs = Orthanc(tmp_path)
    rules = f'quiet_seconds = 1\ndestination.stow_url = "{pacs.url}/dicom-web/studies"\n{RULE}'
    with contextlib.ExitStack() as stack:
        pacs.start(stack, node := stack.enter_context(Node(tmp_path, spots_server.url, rules)))
        pacs.send(study := pacs.store("1.2.1"))
        node.wait_until_empty()
        assert pacs.results(study) == ONE_SET


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_with_tls_only_a_certified_caller_gets_in_and_the_results_go_out_encrypted(spots_server, tmp_path):
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    assert run([program("openssl"), *request, "-keyout", "key.pem", "-out", "cert.pem"], tmp_path).returncode == 0
    rules = f'destination = {{host = "127.0.0.1", port = {(port := free_port())}, tls = true}}\n'
    rules += 'tls = {certificate = "cert.pem", key = "key.pem", authority = "cert.pem"}\n'
    secure = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    secure.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    (tmp_path / "scan.dcm").write_bytes(dicom(FRAMES))
    with archive(port, ssl_context=secure) as stored, Node(tmp_path, spots_server.url, rules + RULE) as node:
        program("dcmdump")  # pynetdicom installs a storescu too, and this must be dcmtk's.
        send = ["/usr/bin/storescu", "-aec", "WHYSERVE", "127.0.0.1", node.port, "scan.dcm"]
        for flags in ([], ["+tla", "+cf", "cert.pem"]):
            assert run([*send, *flags], tmp_path).returncode != 0
        assert run([*send, "+tls", "key.pem", "cert.pem", "+cf", "cert.pem"], tmp_path).returncode == 0
        wait_until(lambda: len(stored) == 3)
