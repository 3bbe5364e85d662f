"""Models of several sequences: every way of sending them, and what each adds."""

from itertools import product

import nibabel
import numpy as np
import pytest
import SimpleITK
import torch
from hypothesis import given
from hypothesis import strategies as st

import whyserve
from tests.files import dicom, zipped
from tests.measured import slices, write
from tests.processes import invoke
from tests.volumetric import AFFINE, CENTRE, ball_finder, ct
from whyserve.core.errors import MalformedInputError, UnsuitableImageError
from whyserve.explain.sequences import sequence_passes, shapley_values
from whyserve.images.volumes.sequence_names import sequence_in
from whyserve.workflows.training.export import to_onnx

NAMES = ["t1", "t1ce", "t2", "flair"]
# Only FLAIR shows the ball, and the network reads little else.
SCANS = {name: ct(CENTRE if name == "flair" else None, seed) for seed, name in enumerate(NAMES)}
WEIGHTS = [0.1, 0.0, 0.1, 1.0]
EXPECTED = ((np.stack([each.T for each in SCANS.values()]) + 200) / 500).clip(0, 1)


def import_mr(out=None):
    arguments = {"size": (11, 32, 38), "channels": NAMES, "labels": ["none", "ball"], "window": (50, 500)}
    return whyserve.from_torch(ball_finder(WEIGHTS), **arguments, out=out)


@pytest.fixture(scope="module")
def model():
    return import_mr()


def nifti(values, affine=AFFINE):
    return nibabel.Nifti1Image(values, affine).to_bytes()


def study(descriptions=("AX T1", "AX T1CE", "AX T2 TSE", "AX T2 FLAIR"), patients="aaaa"):
    files = []
    for number, (values, description, patient) in enumerate(zip(SCANS.values(), descriptions, patients, strict=False)):
        files += map(
            dicom,
            slices(values, AFFINE, SeriesInstanceUID=f"1.2.{number}", SeriesDescription=description, PatientID=patient),
        )
    return zipped(files[::-1])


FILES = {name: nifti(values) for name, values in SCANS.items()}
FORMS = {
    "a 4-D file": nifti(np.stack(list(SCANS.values()), -1)),
    "files by name": {name.upper(): FILES[name] for name in NAMES[::-1]},
    "arrays by name": {name: values.T for name, values in SCANS.items()},
    "one array": np.stack([each.T for each in SCANS.values()]),
    "one array with its channels last": np.stack([each.T for each in SCANS.values()], -1),
    "BraTS": zipped({f"case_7/BraTS_7_{name}.nii": data for name, data in {**FILES, "seg": FILES["t1"]}.items()}),
    "nnU-Net": zipped({f"case_001_000{at}.nii": FILES[name] for at, name in enumerate(NAMES)}),
    "a DICOM study": study(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_input(model, form):
    np.testing.assert_allclose(model.predict(FORMS[form], include="input").input, EXPECTED, atol=1e-6)


def test_a_sequence_on_another_grid_is_resampled_as_itk_does(model, tmp_path):
    affine = np.array([[0, 0, 2, -30], [1.1, 0.1, 0, -20], [-0.1, 1.1, 0, -14], [0, 0, 0, 1]])
    values = np.random.default_rng(0).uniform(-200, 300, (52, 36, 27)).astype(np.float32)
    other, first = write(values, affine, tmp_path, "nii"), write(SCANS["t1"], AFFINE, tmp_path, "nrrd")
    moved = SimpleITK.Resample(SimpleITK.ReadImage(other), SimpleITK.ReadImage(first), defaultPixelValue=np.nan)
    expected = (SimpleITK.GetArrayFromImage(moved) + 200) / 500
    found = model.predict({**FILES, "t1": first, "t2": other}, include="input").input[2]
    assert np.isfinite(expected).mean() > 0.8
    np.testing.assert_allclose(found[np.isfinite(expected)], expected[np.isfinite(expected)], atol=1e-4)


@pytest.mark.parametrize(
    ("scan", "cause"),
    [
        ({name: FILES[name] for name in ("t1", "flair")}, "Missing: t1ce, t2"),
        (zipped({f"{name}.nii": FILES[name] for name in NAMES[:3]}), "Missing: flair"),
        (study(("T1", "T1CE", "DWI", "T2 FLAIR")), "Missing: t2"),
        (zipped({f"{at}.nii": FILES[name] for at, name in enumerate(NAMES)}), "Missing: t1, t1ce, t2, flair"),
        (nifti(np.stack(list(SCANS.values())[:3], -1)), "flair would be missing"),
        (FILES["t1"], "takes the sequences t1, t1ce, t2, flair"),
        (zipped({f"{name}.nii": data for name, data in {**FILES, "t2_repeat": FILES["t2"]}.items()}), "t2 is doubled"),
        ({**FILES, "T2": FILES["t2"]}, "t2 is doubled"),
        ({**FILES, "t2": FILES["t1"]}, "doubled: t1 and t2"),
        ({**FILES, "dwi": FILES["t1"]}, "no sequence 'dwi'"),
        ({**FILES, "t2": nifti(SCANS["t2"], np.diag([1.0, 1, 1, 1]) + np.eye(4, k=3) * 500)}, "t2: It hardly overlaps"),
        ({**FILES, "t2": SCANS["t2"].T[1:]}, "t2: It has another size"),
        (study(patients="aaab"), "different patient IDs"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_missing_or_doubled_or_misplaced_sequence_is_refused_by_name(model, scan, cause):
    with pytest.raises(UnsuitableImageError, match=cause):
        model.predict(scan)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("BraTS20_001_T1.nii.gz", "t1"),
        ("sub-01_t1ce.nii", "t1ce"),
        ("Ax T2 FLAIR", "flair"),
        ("FLAIR_T2", "flair"),
        ("AX T1 POST", None),
        ("T1 +C", None),
        ("T2* GRE", None),
        ("t1_mask.nii", None),
        ("t1_t2_ratio.nii", None),
        ("post_op_017_t2.nii", "t2"),
    ],
)
def test_a_name_is_matched_by_its_words_and_never_to_another_contrast(text, expected):
    assert sequence_in(text, NAMES) == expected


def test_the_contributions_add_up_and_name_the_sequence_that_shows_the_ball(model):
    result = model.explain(FILES, preset="quick")
    shares = result.sequences
    assert shares.base_value + sum(shares.contributions.values()) == pytest.approx(
        result.prediction.logits[1], rel=1e-3
    )
    assert shares.contributions["t1ce"] == pytest.approx(0, abs=1e-4)
    assert shares.contributions["flair"] > 0.8 * result.prediction.logits[1] > 0


@given(st.integers(2, 9), st.integers(0, 99))
def test_shapley_values_share_a_pairs_product_evenly_and_take_the_passes_counted(count, seed):
    rng, passes = np.random.default_rng(seed), []
    image, weights = rng.normal(size=(count, 1, 1)).astype(np.float32) * np.float32([1, -1]), rng.normal(size=count)

    def output(batch):
        passes.extend(batch)
        return batch[..., 0, 0] @ weights + batch[:, 0, 0, 0] * batch[:, 1, 0, 0] + 3

    base, values = shapley_values(output, image, 3, rng)
    expected = weights * image[:, 0, 0] + (np.arange(count) < 2) * image[0, 0, 0] * image[1, 0, 0] / 2
    assert (base, values) == (3, pytest.approx(expected, abs=1e-5))
    assert len(passes) <= sequence_passes(count)


def test_a_2d_model_assesses_the_sequences_slice_by_slice(tmp_path):
    (tmp_path / "flat.onnx").write_bytes(to_onnx(ball_finder(WEIGHTS, axes=2), torch.zeros(2, 4, 32, 38), "x", "y"))
    flags = ["--labels=none,ball", "--window=50,500", f"--channels={','.join(NAMES)}"]
    invoke("import", tmp_path / "flat.onnx", *flags, "--out", tmp_path / "flat")
    model = whyserve.load(tmp_path / "flat")
    turned = nibabel.Nifti1Image(SCANS["t1"], AFFINE).as_reoriented([[0, -1], [1, 1], [2, -1]]).to_bytes()
    for scan, frame in product([FORMS["a 4-D file"], study(), {**FILES, "t1": turned}], [None, CENTRE[2]]):
        result = model.explain(scan, preset="quick", include="input", frame=frame)
        assert (result.prediction.label, result.frame_count) == ("ball", 11)
        np.testing.assert_allclose(result.input, EXPECTED[:, frame or result.frame], atol=1e-6)
    result.save(tmp_path / "map.nii.gz")
    values = nibabel.load(tmp_path / "map.nii.gz").get_fdata()[::-1, :, ::-1]
    assert np.abs(np.subtract(np.unravel_index(values.argmax(), values.shape), CENTRE)).max() <= 2
    one_slice = {name: values[..., 7].T for name, values in SCANS.items()}
    np.testing.assert_allclose(model.predict(one_slice, include="input").input, EXPECTED[:, 7], atol=1e-6)


def test_channels_with_no_names_are_numbered_and_only_sequences_are_given_by_name(digits):
    model = whyserve.from_torch(ball_finder([1, 1]), size=8, channels=2, labels=["none", "ball"], window=(50, 500))
    assert model.description.input.sequences == ["channel_0", "channel_1"]
    with pytest.raises(MalformedInputError, match="nothing named 'image'"):
        digits.predict({"t1": FILES["t1"]})
