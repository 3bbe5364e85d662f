"""The steps against MONAI's own, from files of any orientation, spacing, type and size."""

import json
import tempfile
from pathlib import Path

import monai.transforms as mt
import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from monai.bundle import ConfigParser

from tests.measured import FORMATS, scans, write
from whyserve.core.errors import ConfigurationError
from whyserve.images.geometry import on_original
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.preprocessing.monai import read_steps
from whyserve.images.preprocessing.spatial import LoadImage
from whyserve.images.volumes.reading import files_at, read_at_once

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("quiet_monai")]
EXAMPLES = 6
FLAG, ONE_OF = st.booleans(), st.sampled_from


@pytest.fixture
def quiet_monai(caplog):
    caplog.set_level("ERROR", "monai")


def arguments(axes):
    sizes = st.lists(st.integers(5, 24), min_size=axes, max_size=axes)
    padding = ONE_OF(["constant", "edge"])
    ends = {"b_min": ONE_OF([0.0, -1.0]), "b_max": ONE_OF([1.0, 255.0]), "clip": FLAG}
    codes = ["RAS", "LPS", "SAR", "PIL", "ILA"] if axes == 3 else ["RA", "LP", "PR", "AL"]
    return {
        "Orientation": {"axcodes": ONE_OF(codes)},
        "Spacing": {
            "pixdim": st.lists(ONE_OF([0.83017, 1.00003, 1.57079, 2.11013]), min_size=axes, max_size=axes),
            "mode": ONE_OF(["bilinear", "nearest"]),
            "padding_mode": ONE_OF(["border", "zeros"]),
        },
        "ScaleIntensity": {"minv": ONE_OF([0.0, -1.0]), "maxv": ONE_OF([1.0, 2.0]), "channel_wise": FLAG},
        "ScaleIntensityRange": {"a_min": ONE_OF([-1000, -2, 0]), "a_max": ONE_OF([3, 200, 1000]), **ends},
        "ScaleIntensityRangePercentiles": {
            "lower": ONE_OF([0, 5]),
            "upper": ONE_OF([90, 99.5]),
            "relative": FLAG,
            **ends,
        },
        "NormalizeIntensity": {"nonzero": FLAG, "channel_wise": FLAG, "subtrahend": st.none()},
        "CropForeground": {
            "margin": ONE_OF([0, 2]),
            "allow_smaller": FLAG,
            "k_divisible": ONE_OF([1, 4]),
            "mode": padding,
        },
        "Resize": {
            "spatial_size": sizes,
            "mode": ONE_OF(
                ["area", "nearest", "nearest-exact", *(["trilinear"] if axes == 3 else ["bilinear", "bicubic"])]
            ),
            "anti_aliasing": FLAG,
        },
        "ResizeWithPadOrCrop": {"spatial_size": sizes, "method": ONE_OF(["symmetric", "end"]), "mode": padding},
        "CenterSpatialCrop": {"roi_size": sizes},
    }


def step(name, axes):
    return st.fixed_dictionaries({"_target_": st.just(name), **arguments(axes)[name]})


def composed(steps):
    return mt.Compose([ConfigParser({"step": each}).get_parsed_content("step") for each in steps])


def by_monai(path, steps, axes):
    image = mt.EnsureChannelFirst()(mt.LoadImage(reader="PydicomReader" if "series" in str(path) else None)(path))
    if axes == 2 and image.ndim == 4:  # A volume of one slice is that slice.
        image = mt.SqueezeDim(-1)(image)
    return composed(steps)(image).numpy()


def by_whyserve(path, steps, size):
    preprocessing = Preprocessing.model_construct(steps=(LoadImage(), *steps), size=tuple(size), channels=1)
    source, options = files_at(path), preprocessing.read_options
    return preprocessing(read_at_once(source, options), options)


def check(scan, kind, steps, axes, is_drawn=True):
    """The steps are read both from their notation and from MONAI's objects."""
    with tempfile.TemporaryDirectory() as folder:
        expected = by_monai(path := write(*scan, Path(folder), kind), steps, axes)
        if is_drawn:
            assume(
                expected.size and np.ptp(expected) > 0.01 * np.abs(expected).max()
            )  # Else float32's rounding exceeds 1e-4.
        for given_steps in (steps, composed(steps)):
            found = by_whyserve(path, read_steps(given_steps), expected.shape[1:]).values
            error = float(np.abs(found - expected).max() / np.ptp(expected))
            assert error <= 1e-4, steps


@pytest.mark.parametrize("name", arguments(2))
@pytest.mark.parametrize("kind", FORMATS)
@given(st.data(), ONE_OF([2, 3]))
@settings(max_examples=EXAMPLES, phases=[Phase.generate])
def test_each_step_is_monais(name, kind, data, axes):
    check(data.draw(scans(axes)), kind, [data.draw(step(name, axes))], axes)


@pytest.mark.parametrize("kind", FORMATS)
@given(st.data(), ONE_OF([2, 3]))
@settings(max_examples=5 * EXAMPLES, phases=[Phase.generate])
def test_any_list_of_steps_is_monais(kind, data, axes):
    names = data.draw(st.lists(ONE_OF(list(arguments(axes))), min_size=2, max_size=5, unique=True))
    check(data.draw(scans(axes)), kind, [data.draw(step(name, axes)) for name in names], axes)


@pytest.mark.parametrize("kind", FORMATS)
@given(st.data(), ONE_OF([2, 3]))
@settings(max_examples=3 * EXAMPLES, phases=[Phase.generate])
def test_a_marked_voxel_comes_back_to_its_place_in_the_file(kind, data, axes):
    values, affine = data.draw(scans(axes))
    place = tuple(data.draw(st.integers(2, side - 3)) if side > 1 else 0 for side in values.shape)
    marked = np.zeros_like(values)
    marked[place] = 4
    steps = [
        data.draw(step("Orientation", axes)),
        {"_target_": "Spacing", "pixdim": [0.55] * axes},
        {"_target_": "CropForeground", "margin": 3},
        {"_target_": "ResizeWithPadOrCrop", "spatial_size": [21, 24, 20][:axes]},
        {
            "_target_": "Resize",
            "spatial_size": (size := [32, 28, 30][:axes]),
            "mode": "trilinear" if axes == 3 else "bilinear",
        },
    ]
    with tempfile.TemporaryDirectory() as folder:
        sample = by_whyserve(path := write(marked, affine, Path(folder), kind), read_steps(steps), size)
        stored = by_whyserve(path, [], values.shape[:axes]).values[0].T
    back = on_original(sample.values[0], sample.geometry)
    assert (back.shape, back.argmax()) == (stored.shape, stored.argmax())
    assert np.count_nonzero(stored) == 1


@pytest.mark.parametrize("pixdim", [0.5, 1.5])
def test_the_nearest_of_two_voxels_that_are_as_near_is_monais(pixdim):
    """At sizes that are not powers of two, MONAI's own rounding errors decide some of these ties."""
    values = np.random.default_rng(0).random((16, 8, 1), np.float32)
    check((values, np.eye(4)), "nii.gz", [{"_target_": "Spacing", "pixdim": [pixdim, 1], "mode": "nearest"}], 2, False)


def test_a_monai_bundles_inference_file_is_read_with_its_references_and_dictionary_forms(tmp_path):
    transforms = [
        {"_target_": "LoadImaged", "keys": "@key"},
        {"_target_": "EnsureChannelFirstd", "keys": "@key"},
        {"_target_": "Spacingd", "keys": ["image", "label"], "pixdim": "@mm", "mode": ["bilinear", "nearest"]},
        {"_target_": "AsDiscreted", "keys": "label", "threshold": 0.5},
        {"_target_": "EnsureTyped", "keys": "@key", "device": "$torch.device('cuda')"},
    ]
    bundle = {"key": "image", "mm": [1, 2], "preprocessing": {"_target_": "Compose", "transforms": transforms}}
    (path := tmp_path / "inference.json").write_text(json.dumps(bundle))
    assert read_steps(path) == read_steps([mt.Spacing([1, 2])])


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([{"_target_": "RandFlipd", "keys": "image"}], "RandFlipd"),
        ([mt.GaussianSmooth()], "GaussianSmooth"),
        ([{"_target_": "Resize", "spatial_size": "$open('made', 'w')"}], "none is evaluated"),
        ([{"_target_": "Resize", "spatial_size": 8, "smoothly": True}], "smoothly"),
        ([mt.CropForeground(select_fn=lambda x: x > 9)], "select_fn"),
        ({"preprocessing": "@preprocessing"}, "refers to itself"),
        ([], "no step"),
    ],
)
def test_what_cannot_be_repeated_is_refused_by_name(steps, cause):
    with pytest.raises(ConfigurationError, match=cause):
        read_steps(steps)
