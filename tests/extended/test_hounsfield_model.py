"""A model of Hounsfield units on a real head CT, whose files ask for a narrow brain window."""

import numpy as np
import pydicom
import pytest
import torch
from monai import transforms as mt
from pydicom.pixels import apply_modality_lut
from pynetdicom import AE
from torch import nn

import whyserve
from tests.files import zipped
from tests.pacs.nodes import Node, archive
from tests.processes import WHYSERVE, Server, free_port, wait_until

RULES = """
quiet_seconds = 1
destination = {{host = "127.0.0.1", port = {port}, ae_title = "PACS"}}
[[rule]]
model = "{model}"
"""
COMPOSE = mt.Compose(
    [mt.LoadImage(), mt.EnsureChannelFirst(), mt.ScaleIntensityRange(-1000, 1000, 0, 1, clip=True), mt.Resize((64, 48))]
)


def windowed(path):
    scan = pydicom.dcmread(path)
    return torch.tensor((apply_modality_lut(scan.pixel_array, scan) / 2000 + 0.5).clip(0, 1)[None], dtype=torch.float32)


@pytest.fixture(scope="module")
def paths(public_data):
    found = sorted((public_data / "dicom_volumes/ct_head").iterdir())
    assert len(found) == 28
    return found


@pytest.fixture(scope="module", params=["window", "steps"])
def served(request, paths, tmp_path_factory):
    """The server, and the module's own probabilities. They are spread out, so that a wrong input would show."""
    is_windowed, folder = request.param == "window", tmp_path_factory.mktemp("ct")
    inputs = torch.stack([windowed(path) if is_windowed else COMPOSE(path).as_tensor() for path in paths])
    torch.manual_seed(0)
    # Two short means, not one long one: the batch norm magnifies a float32 sum's rounding some 2,000 times.
    pooling = nn.AvgPool2d(7 if is_windowed else 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    layers = nn.Conv2d(1, 8, 5, 4), nn.ReLU(), nn.Conv2d(8, 8, 3, 2), nn.ReLU(), *pooling
    module = nn.Sequential(*layers, nn.Linear(8, 2), nn.BatchNorm1d(2, eps=1e-12, momentum=1)).requires_grad_(False)
    module(inputs)
    module[-1].weight[0] = -1 if torch.corrcoef(module(inputs).T)[0, 1] > 0 else 1
    expected = module.eval()(inputs).softmax(1).numpy()
    assert np.ptp(expected[:, 0]) > 0.7
    how = {"window": (0, 2000)} if is_windowed else {"preprocess": COMPOSE}
    whyserve.from_torch(module, size=inputs.shape[2:], channels=1, labels=["normal", "other"], out=folder / "ct", **how)
    with Server([*WHYSERVE, "serve", "--model", folder / "ct"], folder / "server") as server:
        yield server, expected


def test_over_http_each_slice_and_the_series_get_the_modules_own_probabilities(served, paths):
    server, expected = served
    alone = [server.http.post("/predict", content=path.read_bytes()).json()["prediction"] for path in paths]
    together = server.http.post("/predict", content=zipped([path.read_bytes() for path in paths])).json()["frames"]
    for answers in (alone, together):
        found = [list(each["probabilities"].values()) for each in answers]
        print(f"largest difference: {np.abs(found - expected).max():.1e}")
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_through_the_node_each_slice_gets_them_too(served, paths, tmp_path):
    (server, expected), port, scans = served, free_port(), list(map(pydicom.dcmread, paths))
    for at, scan in enumerate(scans):  # A report gives one image's probabilities, so each is a series of its own.
        scan.SeriesInstanceUID, scan.InstanceNumber = f"1.2.9.{at + 1}", 1
    rules = RULES.format(port=port, model="ct") + 'options = {preset = "quick"}'
    with archive(port) as stored, Node(tmp_path, server.url, rules) as node:
        (entity := AE("PACS")).add_requested_context(scans[0].SOPClassUID, scans[0].file_meta.TransferSyntaxUID)
        association = entity.associate("127.0.0.1", node.port, ae_title="WHYSERVE")
        assert {association.send_c_store(scan).Status for scan in scans} == {0}
        association.release()
        wait_until(lambda: sum(each.Modality == "SR" for each in stored) == 28)
    found = {}
    for report in (each for each in stored if each.Modality == "SR"):
        source = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
        (number,) = (int(each.SeriesInstanceUID[6:]) for each in source if each.SeriesInstanceUID.startswith("1.2.9."))
        found[number - 1] = [float(each.value) for each in report.iterall() if each.keyword == "NumericValue"][:2]
    reported = [found[at] for at in range(28)]
    print(f"largest difference: {np.abs(reported - np.sort(expected)[:, ::-1]).max():.1e}")
    np.testing.assert_allclose(reported, np.sort(expected)[:, ::-1], atol=1e-4)
