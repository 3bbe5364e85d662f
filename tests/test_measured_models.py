"""Models that take real values: their preprocessing travels with them through every workflow."""

import json
from dataclasses import replace
from unittest.mock import patch

import monai.transforms as mt
import nibabel
import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from PIL import Image
from scipy.ndimage import center_of_mass
from torch import nn

import whyserve
from tests.files import dicom, zipped
from tests.measured import slices, write
from tests.processes import WHYSERVE, Server, invoke
from tests.support import assert_same_map, bars, encode, find, spotted, tiny_flags
from tests.workflows.importing.networks import export
from whyserve.core.errors import BadOptionError, ConfigurationError, UnsuitableImageError
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing
from whyserve.workflows.audit import page as audit_page
from whyserve.workflows.audit.run import audit

# Sagittal-looking in storage, with uneven pixels: nothing lines up by chance.
AFFINE = np.array([[0, -1.5, 0, 20], [0.8, 0, 0, -30], [0, 0, 4, 5], [0, 0, 0, 1]])
CT = np.random.default_rng(0).integers(-1100, 1400, (50, 30, 5)).astype("i2")
STEPS = [
    {"_target_": "LoadImage"},
    {"_target_": "EnsureChannelFirst"},
    {"_target_": "Orientation", "axcodes": "RA"},
    {"_target_": "Spacing", "pixdim": [1.25, 1]},
    {"_target_": "ScaleIntensityRange", "a_min": -1000, "a_max": 1000, "b_min": -2, "b_max": 2, "clip": True},
    {"_target_": "ResizeWithPadOrCrop", "spatial_size": [40, 32], "value": -2},
]
LABELS, BARE = ["a", "b"], {"fusion": "none", "include": "input"}


def network(channels=1, width=6):
    torch.manual_seed(0)
    layers = nn.Conv2d(channels, width, 3, 2), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(width, 2)
    return nn.Sequential(*layers).eval()


def chances(result):
    return list(result.prediction.probabilities.values())


def own(module, values):
    return module(torch.tensor(np.array(values), dtype=torch.float32)[None]).softmax(1)[0].detach().numpy()


@pytest.fixture(scope="module")
def stepped(tmp_path_factory):
    """From the command line, whose graph fixes the size."""
    folder = tmp_path_factory.mktemp("stepped")
    export(network(), folder / "model.onnx", (1, 1, 40, 32))
    (folder / "steps.json").write_text(json.dumps(STEPS))
    invoke("import", folder / "model.onnx", "--preprocess", folder / "steps.json", "--out", folder / "ct")
    return folder / "ct"


@pytest.mark.parametrize("kind", ["dicom", "nii.gz", "nrrd", "mha"])
def test_a_window_gives_the_module_its_floats_whatever_window_the_file_has(kind, tmp_path):
    model = whyserve.from_torch(module := network(), size=(30, 50), channels=1, labels=LABELS, window=(0, 2000))
    path = write(CT, np.diag([-1, -1, 4, 1]), tmp_path, kind)
    for frame in model.predict(path).frames:
        expected = own(module, [(CT[:, :, frame.index].T / 2000 + 0.5).clip(0, 1)])
        np.testing.assert_allclose(list(frame.probabilities.values()), expected, atol=1e-5)


def test_a_compose_and_its_json_give_monais_input_and_captums_map(stepped, tmp_path):
    path = write(CT[:, :, :1], AFFINE, tmp_path, "dicom")
    steps = [mt.LoadImage(), mt.EnsureChannelFirst(), mt.Orientation("RA"), mt.Spacing([1.25, 1])]
    compose = mt.Compose(
        [*steps, mt.ScaleIntensityRange(-1000, 1000, -2, 2, True), mt.ResizeWithPadOrCrop([40, 32], value=-2)]
    )
    expected, module = compose(path).as_tensor(), network()
    for model in (
        whyserve.load(stepped),
        whyserve.from_torch(module, size=(40, 32), channels=1, labels=LABELS, preprocess=compose),
    ):
        result = model.explain(path, methods="integrated_gradients", **BARE)
        np.testing.assert_allclose(result.input, expected, atol=4e-4)
        np.testing.assert_allclose(chances(result), own(module, expected), atol=1e-5)
        assert (model.description.input.range, model.description.defaults.occlusion_baseline) == ((-2, 2), 0)
        by_captum = IntegratedGradients(module).attribute(expected[None], 0, result.prediction.index, n_steps=400)
        assert_same_map(result.attributions[0].values, by_captum[0, 0].numpy(), 0.15)


@pytest.mark.parametrize("kind", ["dicom", "nii.gz", "nrrd"])
def test_a_marked_voxels_map_lands_on_that_voxel_in_the_nifti_and_the_overlay(kind, tmp_path):
    layer = nn.Linear(40 * 32, 2)
    layer.weight.data = torch.tensor([[0.1], [-0.1]]).expand(2, 40 * 32).clone()
    brightness = nn.Sequential(nn.ReLU(), nn.Flatten(), layer)
    model = whyserve.from_torch(brightness, size=(40, 32), channels=1, labels=LABELS, preprocess=STEPS)
    marked = np.full_like(CT, -1000)
    marked[31, 8, 3] = 9000
    path = write(marked, AFFINE, tmp_path, kind)
    frame = max(model.predict(path).frames, key=lambda each: each.probabilities["a"]).index
    result = model.explain(path, frame=frame, target="a", methods="occlusion", occlusion_window=1, **BARE)
    result.save(tmp_path / "map.nii.gz")
    saved = nibabel.load(tmp_path / "map.nii.gz")
    peak = np.unravel_index(saved.get_fdata().argmax(), saved.shape)
    assert saved.shape == CT.shape
    np.testing.assert_allclose(saved.affine @ [*peak, 1], AFFINE @ [31, 8, 3, 1], atol=1e-3)
    result.save(tmp_path / "all")
    drawn = np.asarray(Image.open(tmp_path / "all/overlays/image_to_prediction-occlusion.png")).astype(int)
    np.testing.assert_allclose(center_of_mass((drawn[..., 0] - drawn[..., 2]).clip(0)), (8, 31), atol=0.7)


def test_neighbours_fill_the_channels_in_spatial_order_and_repeat_at_the_ends(tmp_path):
    model = whyserve.from_torch(network(5), size=(30, 50), channels=5, labels=LABELS, window=(0, 4000), neighbours=5)
    files = [dicom(each) for each in slices(CT, np.diag([-1, -1, 4, 1]))]
    for frame, around in ((0, [0, 0, 0, 1, 2]), (2, [0, 1, 2, 3, 4]), (3, [1, 2, 3, 4, 4])):
        result = model.explain(zipped(files[::-1]), frame=frame, preset="quick", include="input")
        np.testing.assert_allclose(result.input, CT.T[around] / 4000 + 0.5, atol=1e-6)
    result.save(tmp_path)
    with pytest.raises(UnsuitableImageError, match="5 adjacent slices"):
        model.predict(files[0])


def test_the_audit_draws_the_middle_one_of_three_slices_and_not_their_colours(tmp_path):
    model = whyserve.from_torch(network(3), size=33, channels=3, labels=LABELS, mean=0, std=1, neighbours=3)
    data = replace(bars(8), labels=np.arange(8) % 2, classes=model.labels)
    data.images[:, 1, 20:] = 0
    with patch.object(audit_page, "picture", wraps=audit_page.picture) as drawn:
        audit(model, model.description, data, tmp_path)
    assert {(len(image), image[:, 20:].any()) for (image,), _ in drawn.call_args_list} == {(1, False)}


def test_a_pooled_tensor_is_not_taken_for_the_feature_map_of_an_oblong_input():
    (module := network(width=2))[0].weight.data.abs_()
    model = whyserve.from_torch(module, size=(20, 40), channels=1, labels=LABELS, window=(0, 9), unchecked=True)
    assert model.description.feature_layer.grid == (9, 19)


def test_a_picture_is_refused_by_a_model_that_needs_a_spacing_or_real_units(stepped):
    windowed = whyserve.from_torch(network(), size=32, channels=1, labels=LABELS, window=(40, 400))
    jpeg = encode(CT[:, :, 0].astype(np.uint8), "JPEG")
    for model, cause in ((whyserve.load(stepped), "needs a pixel spacing"), (windowed, "no real units")):
        with pytest.raises(UnsuitableImageError, match=cause):
            model.predict(jpeg)
    with pytest.raises(BadOptionError, match="own preprocessing"):
        windowed.predict(CT[:, :, 0], window="auto")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"preprocess": STEPS, "mean": 0.5, "std": 0.5}, "--mean cannot follow"),
        ({"preprocess": STEPS, "window": (0, 9)}, "window or preprocess"),
        ({"preprocess": STEPS, "size": 32}, "40 x 32 values"),
        ({"window": (0, 0)}, "window"),
        ({"neighbours": 3}, "a channel for each"),
        ({"size": (8, 8, 8)}, "fails on images of 1 x 8 x 8 x 8"),
    ],
)
def test_choices_that_clash_are_refused(given, cause):
    with pytest.raises(ConfigurationError, match=cause):
        whyserve.from_torch(network(), **{"size": (40, 32), "channels": 1, "labels": LABELS, **given})


@pytest.fixture(scope="module")
def hounsfield(tmp_path_factory):
    """Class folders of NIfTI slices and their masks, and a model that was trained on them with MONAI's steps."""
    root, data = tmp_path_factory.mktemp("hounsfield"), spotted(150)
    for (image,), mask, label, name in zip(data.images, data.masks, data.labels, data.names, strict=True):
        (folder := root / "data" / data.classes[label]).mkdir(parents=True, exist_ok=True)
        for values, end in ((8 * image.astype("i2") - 1000, ""), (mask.astype("u1"), "_mask")):
            nibabel.Nifti1Image(values[:, 4:44, None], AFFINE).to_filename(folder / f"{name}{end}.nii.gz")
    steps = [STEPS[2], {"_target_": "Resize", "spatial_size": [36, 44]}]
    (root / "steps.json").write_text(json.dumps(steps))
    flags = [
        each for each in tiny_flags(concepts=4, pooling="average", widths=[8, 12], epochs=20) if "=size=" not in each
    ]
    invoke("train", root / "data", *flags, f"--set=preprocess={root / 'steps.json'}", "--out", root / "model")
    return root


@pytest.mark.extended
def test_training_and_evaluation_apply_the_steps(hounsfield, tmp_path):
    model = whyserve.load(hounsfield / "model")
    low, high = model.description.input.range
    assert (model.description.input.size, low < -400, high > 0) == ([36, 44], True, True)
    assert model.description.defaults.baseline == low
    served = [
        each.prediction.label == path.parent.name
        for path in (hounsfield / "data").glob("*/*[0-9].nii.gz")
        for each in [model.predict(path)]
    ]
    few = ["--images=3", "--fuse=saliency,grad_cam", "--fusion=mean"]
    invoke("evaluate", hounsfield / "data", "--model", hounsfield / "model", *few, "--out", tmp_path / "e.json")
    found = json.loads((tmp_path / "e.json").read_text())
    assert found["accuracy"]["accuracy"] == pytest.approx(np.mean(served))
    assert np.mean(served) > 0.8
    assert found["localisation"]["maps"]["saliency"]["hits"]["mean"] > 0.6
    result = model.explain(hounsfield / "data/bright/2.nii.gz", include="traversals")
    result.save(tmp_path / "all")
    assert low <= result.traversals[0].images.min() < result.traversals[0].images.max() <= high
    assert find(result, "image_to_prediction", "rbm").values.shape == (36, 44)
    assert (tmp_path / "all/map.nii.gz").exists()


@pytest.mark.extended
def test_a_server_and_its_audit_apply_the_steps(hounsfield, stepped, tmp_path):
    path, command = (
        write(CT, AFFINE, tmp_path, "nrrd"),
        [*WHYSERVE, "serve", "--model", hounsfield / "model", "--model", stepped],
    )
    with Server(command, tmp_path / "server") as server:
        answer = server.http.post("/predict?model=ct&include=input", content=path.read_bytes())
        served, local = (
            whyserve.PredictResult.model_validate_json(answer.content),
            whyserve.load(stepped).predict(path, include="input"),
        )
        np.testing.assert_array_equal(served.input, local.input)
        np.testing.assert_allclose(chances(served), chances(local), atol=1e-6)
        refusal = server.http.post("/explain?model=ct", content=encode(np.zeros((9, 9), np.uint8), "JPEG"))
        assert (refusal.status_code, refusal.json()["code"]) == (422, "unsuitable_image")
        for name, where in (
            ("here", ["--model", hounsfield / "model"]),
            ("there", ["--url", server.url, "--model", "model"]),
        ):
            invoke("audit", hounsfield / "data", *where, "--images=12", "--out", tmp_path / name)
    here, there = (json.loads((tmp_path / name / "audit.json").read_text()) for name in ("here", "there"))
    assert here["accuracy"]["accuracy"] == there["accuracy"]["accuracy"] > 0.7
    assert here["findings"] == there["findings"]


def test_a_data_set_of_dicom_slices_finds_each_ones_neighbours(tmp_path):
    for z, each in enumerate(slices(CT, np.diag([-1, -1, 4, 1]))):
        (folder := tmp_path / LABELS[z % 2]).mkdir(exist_ok=True)
        (folder / f"{9 - z}.dcm").write_bytes(dicom(each))
    steps = Preprocessing.for_pictures((30, 50), 3, window=(0, 4000), neighbours=3)
    data = read_dataset(DatasetLocation(tmp_path), ImageStack(steps))
    found = dict(zip(data.names.tolist(), data.images, strict=True))
    np.testing.assert_allclose(found["b/8.dcm"], CT.T[:3] / 4000 + 0.5, atol=1e-6)
    np.testing.assert_allclose(found["a/5.dcm"], CT.T[[3, 4, 4]] / 4000 + 0.5, atol=1e-6)
    (tmp_path / "b/6.dcm").unlink()
    data = read_dataset(DatasetLocation(tmp_path, skip_unreadable=True), ImageStack(steps))
    assert sorted(data.names.tolist()) == ["a/9.dcm", "b/8.dcm"]
    assert ["3 adjacent slices" in each for each in data.unreadable] == [True, True]
