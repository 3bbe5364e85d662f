"""3-D models, sequences and regression on a real server: its routes, and the node."""

import base64
import contextlib
import io

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import torch

import whyserve
from tests.extended.test_node_with_orthanc import ONE_SET, Orthanc
from tests.extended.test_real_files import dumped, faults
from tests.files import dicom, series, zipped
from tests.measured import write
from tests.pacs.nodes import Node
from tests.processes import WHYSERVE, Server, invoke
from tests.render.formats.test_dicom_results import MULTIPART, parts
from tests.support import assert_same_map, encode
from tests.test_3d_models import (
    LABELS,
    ct_series,
    import_ball_finder,
    multi_frame,
    pipeline,
    settled,
    small_densenet,
    small_resnet,
)
from tests.test_regression import IMAGES, train_area
from tests.test_sequences import FILES, NAMES, import_mr, study
from tests.volumetric import AFFINE, CENTRE, ball_finder, ct

SIZE = (32, 32, 20)


@pytest.fixture(scope="module")
def networks():
    torch.manual_seed(0)
    return {build.__name__: settled(build()[0], SIZE) for build in (small_densenet, small_resnet)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, networks):
    root = tmp_path_factory.mktemp("radiology")
    import_ball_finder(root)
    import_mr(root / "mr")
    train_area(root)
    arguments = {"channels": 1, "labels": LABELS}
    whyserve.from_torch(ball_finder(), size=(11, 32, 38), window=(50, 500), **arguments, out=root / "windowed")
    for name, network in networks.items():
        whyserve.from_torch(network, size=SIZE, preprocess=pipeline(SIZE), **arguments, out=root / name)
    return root


@pytest.fixture(scope="module")
def model(folder):
    return whyserve.load(folder / "ball")


@pytest.fixture(scope="module")
def served(folder):
    command = [*WHYSERVE, "serve", "--model", folder]
    with Server(command, folder / ".server", WHYSERVE_DEFAULT_MODEL="ball") as running:
        yield running


def test_monais_networks_are_served_with_their_own_probabilities(networks, served, tmp_path):
    path = write(ct(), AFFINE, tmp_path, "nii.gz")
    for name, network in networks.items():
        expected = network(pipeline(SIZE)(path).as_tensor()[None]).softmax(1)[0].tolist()
        for route in (f"/predict?model={name}", f"/explain?model={name}&preset=quick"):
            answer = served.http.post(route, content=path.read_bytes()).json()
            assert list(answer["prediction"]["probabilities"].values()) == pytest.approx(expected, abs=1e-3)
        assert answer["attributions"][0]["values"]["shape"] == list(SIZE)


def test_over_http_the_answer_and_the_nifti_are_pythons(model, served, tmp_path):
    data = write(ct(), AFFINE, tmp_path, "nii.gz").read_bytes()
    (expected := model.explain(data, preset="quick")).save(tmp_path / "map.nii.gz")
    assert served.http.post("/predict", content=data).json()["prediction"]["logits"] == pytest.approx(
        expected.prediction.logits
    )
    response = served.http.post("/explain?preset=quick", content=data, headers={"accept": "application/x-nifti"})
    (tmp_path / "served.nii.gz").write_bytes(response.raise_for_status().content)
    assert_same_map(*(nibabel.load(tmp_path / f"{name}.nii.gz").get_fdata() for name in ("served", "map")))
    invoke("explain", tmp_path / "scan.nii.gz", "--preset=quick", "--url", served.url, "--out", tmp_path / "out")
    assert {"map.nii.gz", "report.png"} <= {each.name for each in (tmp_path / "out").glob("*/*")}


def test_open_inference_takes_files_and_tensors_of_five_axes(model, served):
    data = zipped(list(map(dicom, ct_series())))
    expected = model.predict(data, include="input")
    tensor = {"name": "image", "datatype": "FP32", "shape": [1, 1, 24, 24, 16], "data": expected.input.ravel().tolist()}
    file = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(data).decode()]}
    for request in ({"inputs": [file]}, {"inputs": [tensor], "parameters": {"preprocess": "none"}}):
        outputs = served.http.post("/v2/models/ball/infer", json=request).raise_for_status().json()["outputs"]
        assert outputs[1]["data"] == pytest.approx(expected.prediction.logits)


def assert_on_the_ball(evidence, datasets):
    """The Segmentation has a frame for each slice, and marks the ball on its own."""
    assert evidence.NumberOfFrames == len(datasets)
    masks = evidence.get_pixels_by_source_instance([each.SOPInstanceUID for each in datasets])[..., 0]
    assert np.argwhere(masks).mean(0)[::-1] == pytest.approx(CENTRE, abs=0.5)
    assert masks.any((1, 2)).sum() > 1
    assert (ct().T[masks > 0] > 100).mean() > 0.9
    by_uid = {each.SOPInstanceUID: each for each in datasets}
    for groups in evidence.PerFrameFunctionalGroupsSequence:
        source = by_uid[groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
        assert groups.PlanePositionSequence[0].ImagePositionPatient == source.ImagePositionPatient


def test_orthanc_gets_back_a_segmentation_of_the_whole_series(served, tmp_path):
    datasets = series(ct().T, PixelSpacing=[1.5, 1.25])
    for at, each in enumerate(datasets):
        each.ImagePositionPatient = [0, 0, 3 * at]
    pacs = Orthanc(tmp_path)
    rules = f'quiet_seconds = 1\ndestination = {{host = "127.0.0.1", port = {pacs.dicom_port}, ae_title = "PACS"}}\n'
    rules += '[[rule]]\nmodel = "ball"\noptions = {preset = "quick"}'
    with contextlib.ExitStack() as stack:
        pacs.start(stack, node := stack.enter_context(Node(tmp_path, served.url, rules)))
        sent = [pacs.http.post("/instances", content=dicom(each)).json() for each in datasets[::-1]]
        pacs.send(sent[0]["ParentStudy"])
        node.wait_until_empty()
        assert pacs.results(sent[0]["ParentStudy"]) == ONE_SET
        new = {*pacs.http.get("/instances").json()} - {each["ID"] for each in sent}
        stored = [pydicom.dcmread(io.BytesIO(pacs.http.get(f"/instances/{each}/file").content)) for each in new]
    capture, report, evidence = sorted(stored, key=lambda each: each.SeriesNumber)
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == datasets[CENTRE[2]].SOPInstanceUID
    assert "PixelSpacing" not in capture
    listed = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert sorted(len(each.ReferencedSOPSequence) for each in listed) == [1, len(datasets)]
    assert_on_the_ball(highdicom.seg.Segmentation.from_dataset(evidence), datasets)


def test_a_volume_that_is_no_dicom_has_its_segmentation_on_the_capture(served, tmp_path):
    data = write(ct(), AFFINE, tmp_path, "nii").read_bytes()
    response = served.http.post("/explain?preset=quick", content=data, headers=MULTIPART)
    capture, _, evidence = (pydicom.dcmread(io.BytesIO(each)) for each in parts(response))
    assert evidence.pixel_array.shape == capture.pixel_array.shape[:2]
    assert capture.pixel_array[evidence.pixel_array > 0][:, 0].mean() > 200


def test_over_http_sequences_come_by_field_by_file_name_by_key_or_in_order(folder, served):
    expected = whyserve.load(folder / "mr").predict(FILES).prediction.logits
    for request, warnings in [
        ({"files": dict(reversed(FILES.items()))}, []),
        ({"files": [("image", (f"p1_{name}.nii", FILES[name])) for name in NAMES[::-1]]}, []),
        ({"files": [("image", ("scan.nii", data)) for data in FILES.values()]}, ["order_assumed"]),
        ({"json": {"image": {name: base64.b64encode(data).decode() for name, data in FILES.items()}}}, []),
    ]:
        answer = served.http.post("/predict?model=mr", **request).raise_for_status().json()
        assert answer["prediction"]["logits"] == pytest.approx(expected)
        assert [each["code"] for each in answer["warnings"]] == warnings
    doubled = served.http.post("/predict?model=mr", files=[*FILES.items(), ("t2", FILES["t2"])]).json()
    assert (doubled["code"], "t2: It is doubled" in doubled["detail"]) == ("unsuitable_image", True)
    answer = served.http.post("/explain?model=mr&preset=quick", files=FILES).json()
    assert list(answer["sequences"]["contributions"]) == NAMES
    figure = served.http.post(
        "/explain?model=mr&preset=quick", content=study(), headers={"accept": "multipart/related"}
    )
    assert b"Contribution of the sequence flair" in figure.raise_for_status().content


def test_a_regression_is_served_as_json_as_tensors_and_as_a_structured_report(folder, served):
    expected = whyserve.load(folder / "area").predict(IMAGES[0]).prediction
    numbers = [expected.values["area"], *expected.intervals["area"]]
    answer = served.http.post("/predict?model=area", content=encode(IMAGES[0])).json()
    assert answer["prediction"]["values"] == pytest.approx(expected.values)
    tensor = {"name": "image", "datatype": "FP32", "shape": [1, 1, 32, 32], "data": (IMAGES[0] / 255).tolist()}
    outputs = served.http.post("/v2/models/area/infer", json={"inputs": [tensor]}).json()["outputs"]
    assert [each["name"] for each in outputs] == [
        each["name"] for each in served.http.get("/v2/models/area").json()["outputs"]
    ]
    assert [each["data"][0] for each in outputs] == pytest.approx(numbers, rel=1e-4)
    _, report, _ = parts(
        served.http.post("/explain?model=area&preset=quick", content=dicom(IMAGES[0]), headers=MULTIPART)
    )
    (group,) = highdicom.sr.srread(io.BytesIO(report)).content.get_image_measurement_groups()
    assert [each.value for each in group.get_measurements()[:3]] == pytest.approx(numbers, rel=1e-4)
    assert (group.get_measurements()[0].name.meaning, group.finding_type) == ("area", None)


def test_dciodvfy_finds_no_error_of_ours_and_dcmtk_reads_the_reports(served, public_data, tmp_path):
    head = [path.read_bytes() for path in sorted((public_data / "dicom_volumes/ct_head").iterdir())]
    enhanced = (public_data / "dicom_volumes/enhanced_mr/siemens_xa10.dcm").read_bytes()
    for name, scan, source in [
        ("windowed", zipped(head), head[0]),
        ("windowed", enhanced, enhanced),
        ("windowed", multi_frame(), multi_frame()),
        ("mr", study(), dicom(ct_series()[0])),
        ("area", dicom(IMAGES[0]), dicom(IMAGES[0])),
    ]:
        made = parts(served.http.post(f"/explain?model={name}&preset=quick", content=scan, headers=MULTIPART))
        inherited = {line for line in faults(source, tmp_path)[1] if "Missing" not in line}
        assert [faults(data, tmp_path)[1] - inherited for data in made] == [set()] * 3, name
        assert '"Assessed")' in dumped(made[1], tmp_path)
