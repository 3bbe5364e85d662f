"""Scans of the sizes that hospitals have, with the default settings."""

import io

import psutil
import pydicom
import pytest

import whyserve
from loadtest import large_scans
from loadtest.cluster.manifests import memory_limit
from loadtest.memory import peak_resident
from tests.extended.cluster import container_of
from tests.pacs.nodes import Node, archive
from tests.processes import WHYSERVE, Server, free_port
from tests.volumetric import CT_STEPS, ball_finder
from whyserve.core.settings import Settings

MIB = 2**20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    steps = [CT_STEPS[0], CT_STEPS[2], CT_STEPS[1], CT_STEPS[3]]  # The scaling comes first, on every voxel.
    shape = {"size": (24, 24, 16), "channels": 1, "preprocess": steps}
    whyserve.from_torch(ball_finder(), **shape, labels=["none", "ball"], unchecked=True, out=folder / "ct")
    with Server([*WHYSERVE, "serve", "--model=retina", "--model", folder / "ct"], folder / "server") as running:
        running.http.post("/predict?model=retina", content=large_scans.zipped_ct(0.01)).raise_for_status()
        yield running


def test_the_manifests_give_the_gateway_the_default_memory():
    assert memory_limit(container_of("gateway")) == Settings().memory_bytes


@pytest.mark.parametrize(
    ("make", "frames"),
    [(large_scans.zipped_ct, 600), (large_scans.cine, 200), (large_scans.tomosynthesis, 60), (large_scans.nifti, 512)],
)
def test_a_large_scan_is_assessed_and_held_once(server, make, frames):
    file = io.BytesIO(data := make(1))
    body = {"files": {"image": file}} if make is large_scans.cine else {"content": file}
    with peak_resident(server.worker("Gateway")) as peak:
        answer = server.http.post("/predict?model=retina", **body).json()
    assert len(answer["frames"]) == frames
    assert peak.rise < len(data) + 128 * MIB


def test_a_3d_model_takes_the_ct_within_the_budget(server):
    with peak_resident(server.worker("Gateway")) as peak:
        answer = server.http.post("/predict?model=ct", content=io.BytesIO(large_scans.zipped_ct(1))).json()
    assert answer["geometry"]["original"] == {"width": 512, "height": 512, "depth": 600}
    assert peak.most < Settings().memory_bytes / 2


def test_the_node_takes_a_tomosynthesis(server, tmp_path):
    scan, port = pydicom.dcmread(io.BytesIO(large_scans.tomosynthesis(1))), free_port()
    rules = f'destination = {{host = "127.0.0.1", port = {port}}}\n[[rule]]\nmodel = "retina"\n'
    with (
        archive(port) as stored,
        Node(tmp_path, server.url, rules) as node,
        peak_resident(psutil.Process(node.process.pid)) as peak,
    ):
        association = node.associate()
        assert association.send_c_store(scan).Status == 0
        association.release()
        node.wait_until_empty()
    assert ([each.Modality for each in stored], "of 60" in stored[0].DerivationDescription) == (
        ["OT", "SR", "SEG"],
        True,
    )
    assert peak.rise < 1.3 * len(scan.PixelData)
