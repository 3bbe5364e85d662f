"""Imported 3-D networks, from the file to the map on the file's own voxels."""

import json

import captum.attr
import highdicom
import monai
import nibabel
import numpy as np
import pytest
import SimpleITK
import torch
from monai import transforms
from PIL import Image
from pydicom import uid

import whyserve
from tests.files import dicom, instance, zipped
from tests.measured import slices, write
from tests.processes import invoke
from tests.support import assert_same_map, encode, find
from tests.volumetric import AFFINE, CENTRE, CT_STEPS, ball_finder, ct
from whyserve.core.errors import BadOptionError, TooCostlyError, UnsuitableImageError
from whyserve.core.options import ExplainOptions
from whyserve.explain.cost import check_cost
from whyserve.explain.planning import resolve
from whyserve.explain.superpixels import superpixels
from whyserve.images.readers.arrays import as_npy
from whyserve.model.bundle.reading import open_bundle
from whyserve.workflows.training.export import to_onnx

LABELS = ["none", "ball"]
ALONE = {"fusion": "none", "include": "none"}


def pipeline(size):
    return transforms.Compose(
        [
            transforms.LoadImage(ensure_channel_first=True),
            transforms.Orientation("RAS"),
            transforms.Spacing((1.5, 1.5, 1.5)),
            transforms.ScaleIntensityRange(-200, 300, 0, 1, clip=True),
            transforms.ResizeWithPadOrCrop(size),
        ]
    )


def settled(network, size):
    """With batch norm statistics as after training, and a head whose probabilities are far from even."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for layer in network.modules():
            layer.momentum = None
        network.train()(torch.rand(4, 1, *size, generator=generator) * torch.rand(4, 1, 1, 1, 1, generator=generator))
    return network.eval()


def assert_like_captum(model, network, layer, path, size, rounding=1e-3):
    """`rounding` is the tolerance of integrated gradients."""
    x = pipeline(size)(path).as_tensor()[None]
    methods, half = "saliency,integrated_gradients,occlusion,grad_cam", size[1] // 2
    result = model.explain(path, methods=methods, occlusion_window=half, occlusion_stride=half, **ALONE)
    expected = network(x).softmax(1)[0].tolist()
    assert list(result.prediction.probabilities.values()) == pytest.approx(expected, abs=1e-3)
    asked, window = {"inputs": x, "target": result.prediction.index}, (1, half, half, half)
    cam = captum.attr.LayerGradCam(network, layer).attribute(**asked, relu_attributions=True)
    theirs = {
        "saliency": captum.attr.Saliency(network).attribute(**asked),
        "integrated_gradients": captum.attr.IntegratedGradients(network).attribute(
            **asked, baselines=0.5, internal_batch_size=2
        ),
        "occlusion": captum.attr.Occlusion(network).attribute(
            **asked, sliding_window_shapes=window, strides=window, baselines=0.5
        ),
        "grad_cam": captum.attr.LayerAttribution.interpolate(cam, size, "trilinear"),
    }
    for method, values in theirs.items():
        tolerance = rounding if method == "integrated_gradients" else 1e-3
        assert_same_map(find(result, "image_to_prediction", method).values, values[0, 0].detach().numpy(), tolerance)


def small_densenet():
    network = monai.networks.nets.DenseNet(3, 1, 2, init_features=8, growth_rate=4, block_config=(2, 2))
    return network, network.class_layers.relu


def small_resnet():
    network = monai.networks.nets.ResNet("basic", [1] * 4, [4, 4, 8, 8], n_input_channels=1, num_classes=2)
    return network, network.layer4


@pytest.mark.parametrize("build", [small_densenet, small_resnet])
def test_monais_networks_give_their_own_probabilities_and_captums_maps(build, tmp_path):
    torch.manual_seed(0)
    (network, layer), size = build(), (32, 32, 20)
    for module in settled(network, size).modules():
        module.inplace = False
    model = whyserve.from_torch(network, size=size, channels=1, labels=LABELS, preprocess=pipeline(size))
    assert {"deeplift", "guided_backprop"} <= {*model.description.offers.methods}
    assert_like_captum(model, network, layer, write(ct(), AFFINE, tmp_path, "nii.gz"), size)


def import_ball_finder(root):
    """By way of an ONNX file and the command line."""
    (root / "ball.onnx").write_bytes(to_onnx(ball_finder(), torch.zeros(2, 1, 24, 24, 16), "x", "y"))
    (root / "steps.json").write_text(json.dumps(CT_STEPS))
    invoke(
        "import", root / "ball.onnx", "--labels=none,ball", "--preprocess", root / "steps.json", "--out", root / "ball"
    )
    return root / "ball"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return import_ball_finder(tmp_path_factory.mktemp("3d"))


@pytest.fixture(scope="module")
def model(folder):
    return whyserve.load(folder)


def ct_series(values=None):
    return slices(ct() if values is None else values, AFFINE, FrameOfReferenceUID="1.2.3.9")


def multi_frame():
    """The series' slices as one file with no positions, from the feet up."""
    return dicom(
        instance(np.ascontiguousarray(ct().T), SOPClassUID=uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage)
    )


@pytest.mark.parametrize("kind", ["dicom", "nii.gz", "nrrd", "mha"])
def test_every_format_gives_one_answer_and_a_map_on_its_own_voxels(model, kind, tmp_path):
    result = model.explain(write(ct(), AFFINE, tmp_path, kind), preset="quick")
    expected = ball_finder()(
        torch.from_numpy(model.predict(write(ct(), AFFINE, tmp_path, "nii"), include="input").input)[None]
    )
    assert result.prediction.logits == pytest.approx(expected[0].tolist(), rel=1e-3)
    assert (result.verdict.headline, result.geometry.spacing, result.frames) == ("ball", [2, 2, 2], None)
    result.save(tmp_path / "map.nii.gz")
    saved = nibabel.load(tmp_path / "map.nii.gz")
    assert saved.shape == ct().shape
    np.testing.assert_allclose(saved.affine, AFFINE, atol=1e-4)
    values = saved.get_fdata()
    assert np.abs(np.tensordot(np.indices(values.shape), values, 3) / values.sum() - CENTRE).max() < 0.35
    assert SimpleITK.ReadImage(tmp_path / "map.nii.gz").GetOrigin() == pytest.approx((-20, -31, -12))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_the_planes_pass_through_the_ball_as_a_viewer_turns_them_however_the_file_is_stored(model, order, tmp_path):
    def overlay(values, affine, name):
        model.explain(write(values, affine, tmp_path, "nii"), preset="quick").save(tmp_path / name)
        return np.asarray(Image.open(tmp_path / name / "overlays/image_to_prediction-grad_cam.png"), int)

    flipped = nibabel.Nifti1Image(ct(), AFFINE).as_reoriented(np.transpose([order, [-1, 1, -1]]))
    picture = overlay(np.asarray(flipped.dataobj), flipped.affine, "turned")
    assert np.abs(picture - overlay(ct(), AFFINE, "plain")).mean() < 1
    rows, columns = np.nonzero(picture[..., 0] - picture[..., 2] > 100)
    in_axial = columns < 507  # The ball is in the front of the patient's left: top right. Both other planes show it.
    assert (rows[in_axial].mean(), columns[in_axial].mean()) == pytest.approx((9.5 / 32 * 512, 26.5 / 38 * 507), abs=12)
    assert {*(rows[~in_axial] > 256)} == {False, True}


def test_a_model_without_steps_gets_the_frames_as_a_viewer_shows_them(tmp_path):
    model = whyserve.from_torch(ball_finder(), size=(11, 32, 38), channels=1, labels=LABELS, window=(50, 500))
    flipped = nibabel.Nifti1Image(ct(), AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]])
    files = [
        write(np.asarray(flipped.dataobj), flipped.affine, tmp_path, "nii"),
        write(ct(), AFFINE, tmp_path, "dicom"),
    ]
    for result in model.predict([*files, multi_frame(), ct().T, as_npy(ct().T[None])], include="input"):
        np.testing.assert_allclose(result.input[0], ((ct().T + 200) / 500).clip(0, 1), atol=1e-6)
    assert len(model.predict(np.stack([ct().T[None]] * 2))) == 2
    halved = whyserve.from_torch(ball_finder(), size=(6, 16, 19), channels=1, labels=LABELS, window=(50, 500))
    halved.explain(files[0], preset="quick", target="ball").save(tmp_path / "map.nii.gz")
    values = nibabel.as_closest_canonical(nibabel.load(tmp_path / "map.nii.gz")).get_fdata()[::-1, ::-1]
    assert np.abs(np.tensordot(np.indices(values.shape), values, 3) / values.sum() - CENTRE).max() < 0.6


def test_an_array_for_monais_steps_keeps_its_axes_as_monai_does():
    steps = [{"_target_": "ScaleIntensity"}]
    model = whyserve.from_torch(ball_finder(), size=ct().shape, channels=1, labels=LABELS, preprocess=steps)
    np.testing.assert_allclose(
        model.predict(ct(), include="input").input, transforms.ScaleIntensity()(ct()[None]), atol=1e-6
    )


def test_every_method_and_fusion_finds_the_ball_and_those_that_add_up_do(model, tmp_path):
    offers = model.description.offers
    path = write(ct(), AFFINE, tmp_path, "nii")
    result = model.explain(path, methods=offers.methods, fusion=offers.fusion, include="scores,input", samples=8)
    assert {each.method for each in result.attributions} == {*offers.methods, *offers.fusion}
    is_ball = result.input[0] > 0.6
    for found in result.attributions:
        assert found.values.shape == (24, 24, 16)
        assert found.values[is_ball].mean() > max(0, 1.5 * found.values[~is_ball].mean()), found.method
    assert find(result, "image_to_prediction", "deeplift").completeness_error < 0.01
    assert find(result, "image_to_prediction", "grad_cam").scores.deletion < result.random_scores.deletion / 2


def test_a_window_and_a_superpixel_are_cubes_in_the_patient(tmp_path):
    model = whyserve.from_torch(ball_finder(), size=(8, 32, 32), channels=1, labels=LABELS, window=(50, 500))
    path = write(ct()[:32, :, :8], np.diag([1, 1, 8, 1.0]), tmp_path, "nii")
    (found,) = model.explain(path, methods="occlusion", occlusion_window=8, occlusion_stride=4, **ALONE).attributions
    assert (found.parameters["window"], found.parameters["stride"]) == ([2, 16, 16], [1, 8, 8])
    labels = superpixels(np.random.default_rng(0).random((1, 16, 64, 64)) * 0.01 + np.eye(64)[0], 64, [4, 1, 1])
    extents = [np.ptp(np.argwhere(labels == each), axis=0) + 1 for each in np.unique(labels)]
    assert np.median(extents, 0) * [4, 1, 1] == pytest.approx([16, 16, 16], abs=4)


def test_the_limit_on_passes_counts_voxels(folder):
    plan = resolve(ExplainOptions.parse({"methods": "saliency,smoothgrad", **ALONE}), open_bundle(folder).manifest)
    assert check_cost(plan, (512, 512), 100) == check_cost(plan, (32, 32, 32), 100) == 66
    with pytest.raises(TooCostlyError, match="over the limit of 25"):
        check_cost(plan, (64, 64, 64), 100)


def test_what_is_no_single_volume_is_refused_with_its_cause(model, tmp_path):
    echoes = write(np.stack([ct(), ct()], -1), AFFINE, tmp_path, "nii")
    for scan, cause in [
        (dicom(ct_series()[0]), "single slice"),
        (encode(np.zeros((9, 9), np.uint8)), "single slice"),
        (np.zeros((9, 9), np.float32), r"\[D, H, W\]"),
        (echoes, "covers its places 2 times"),
        (multi_frame(), "needs a pixel spacing"),
        (zipped([dicom(each) for at, each in enumerate(ct_series()) if at not in (6, 7)]), "slices are missing"),
    ]:
        with pytest.raises(UnsuitableImageError, match=cause):
            model.predict(scan)
    for option in ("frame", "normal"):
        with pytest.raises(BadOptionError, match=option):
            model.predict(write(ct(), AFFINE, tmp_path, "nrrd"), **{option: 0})
    gapped = zipped([dicom(each) for at, each in enumerate(ct_series()) if at != 2])
    assert [each.code for each in model.predict(gapped).warnings] == ["uneven_spacing"]


def test_a_multi_frame_files_segmentation_refers_to_each_frame(tmp_path):
    model = whyserve.from_torch(ball_finder(), size=(11, 32, 38), channels=1, labels=LABELS, window=(50, 500))
    model.explain(multi_frame(), preset="quick").save(tmp_path)
    masks = highdicom.seg.segread(tmp_path / "segmentation.dcm").get_pixels_by_source_frame("1.2.3.4.5", range(1, 12))
    assert np.argwhere(masks[..., 0]).mean(0)[::-1] == pytest.approx(CENTRE, abs=0.5)
