"""Training on volumes, and what then takes the model: evaluation, concepts and the audit."""

import json
from dataclasses import replace

import highdicom
import nibabel
import numpy as np
import pytest
import torch

import whyserve
from tests.files import dicom, series
from tests.processes import invoke
from tests.support import tiny_flags, write_npz
from tests.volumetric import BALLS, balls, balls_recipe
from whyserve.core.errors import DataError
from whyserve.core.types import PATHS
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.workflows.evaluation.overlap import hits
from whyserve.workflows.training.augment import augment
from whyserve.workflows.training.pipeline import train
from whyserve.workflows.training.recipe_files import read_recipe, recipe_for
from whyserve.workflows.training.symmetry import harmless_flip

NEW = balls(40, seed=1)
AFFINE = np.diag([-1.0, -1, 2, 1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, data = tmp_path_factory.mktemp("balls"), balls(320)
    flags = [each for each in tiny_flags(**BALLS, concepts=3) if not each.startswith(("--set=size", "--set=occlusion"))]
    invoke("train", write_npz(data, root / "balls.npz", masks=data.masks), *flags, "--out", root / "balls")
    return root / "balls"


def test_it_learns_with_three_paths_and_its_evidence_lies_on_the_ball(folder, tmp_path):
    model = whyserve.load(folder)
    assert model.description.input.size == [8, 24, 24]
    assert np.mean([each.prediction.index for each in model.predict(NEW.images)] == NEW.labels) > 0.9
    result = model.explain(NEW.images[1, 0], include="scores,traversals", samples=8)
    assert {each.path for each in result.attributions} == {*PATHS}
    assert result.traversals[0].images.shape == (7, 1, 8, 24, 24)
    assert result.prediction.prediction_set == ["ball"]
    assert hits(max(result.concepts.items, key=lambda each: each.contribution).values, NEW.masks[1])
    result.save(tmp_path)
    assert {"report.png", "traversals.gif", "map.nii.gz"} <= {each.name for each in tmp_path.iterdir()}
    stripes = np.resize(np.uint8([0, 0, 255]), (8, 24, 24))
    assert [each.code for each in model.predict(stripes).warnings][:1] == ["out_of_distribution"]


def test_each_concept_has_a_segment_on_its_own_slices(folder, tmp_path):
    result = whyserve.load(folder).explain(dicom(NEW.images[1, 0]), preset="quick")
    (first, second, *_) = result.concepts.items
    second.contribution, second.values = first.contribution, first.values[::-1]
    result.save(tmp_path)
    evidence = highdicom.seg.segread(tmp_path / "segmentation.dcm")
    masks = evidence.get_pixels_by_source_frame("1.2.3.4.5", range(1, 9))
    assert masks[NEW.masks[1], 0].any()
    np.testing.assert_array_equal(masks[..., 1], masks[::-1, ..., 0])


def test_evaluate_and_concepts_take_volumes(folder, tmp_path):
    data = write_npz(NEW, tmp_path / "new.npz", masks=NEW.masks)
    invoke("evaluate", data, "--model", folder, "--images=4", "--fuse=grad_cam,saliency", "--out", tmp_path / "e.json")
    found = json.loads((tmp_path / "e.json").read_text())
    assert found["localisation"]["maps"]["grad_cam"]["hits"]["mean"] >= 0.75
    assert found["table"]["grad_cam"]["insertion"]["mean"] > found["table"]["random"]["insertion"]["mean"]
    invoke("concepts", data, "--model", folder, "--keep", "--examples", "--out", tmp_path / "shown")
    result = whyserve.load(tmp_path / "shown").explain(NEW.images[1], preset="quick")
    assert result.concepts.items[0].examples.shape[1:] == (1, 9, 9)


def test_the_audit_finds_a_mark_in_the_border_of_volumes(tmp_path):
    def marked(data):
        images = np.repeat(data.images[::2], 2, 0)  # No ball: only the mark tells the classes apart.
        images[1::2, :, :, :3, 4:12] = 255
        return replace(data, images=images, masks=None)

    model = train(marked(balls(120)), balls_recipe(epochs=5), tmp_path / "marked", "marked").folder
    invoke("audit", write_npz(marked(NEW), tmp_path / "new.npz"), "--model", model, "--out", tmp_path / "audit")
    report = json.loads((tmp_path / "audit/audit.json").read_text())
    assert [(each["label"], each["effect"]) for each in report["findings"]] == [("ball", 1)]
    spot = report["mean_maps"]["ball"]["hotspot"]
    assert (spot["top"] < 3, 3 <= spot["left"] < 12, "frame" in spot) == (True, True, True)


def nifti(path, values, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(values.T.astype(np.uint8), affine).to_filename(path)


def write_case(kind, path, volume, mask):
    """As such data is laid out. Each mask is stored along other axes than its volume."""
    turned = nibabel.Nifti1Image(mask.T.astype(np.uint8), AFFINE).as_reoriented([[1, -1], [0, 1], [2, -1]])
    path.parent.mkdir(exist_ok=True)
    if kind == "nifti":
        nifti(path.with_suffix(".nii.gz"), volume)
    elif kind == "multi-frame":
        path.with_suffix(".dcm").write_bytes(dicom(volume))
        turned = nibabel.Nifti1Image(mask.T.astype(np.uint8), np.eye(4))
    else:
        path.mkdir()
        for at, each in enumerate(series(volume, f"1.2.{path.name[4:]}", PixelSpacing=[1, 1])):
            each.ImagePositionPatient = [0, 0, 2 * at]
            (path / f"IM{at}").write_bytes(dicom(each))
    turned.to_filename(path.with_name(f"{path.name}_mask.nii.gz"))


def read(path, *overrides):
    recipe = recipe_for(DatasetLocation(path), None, overrides)
    return recipe, read_dataset(DatasetLocation(path), recipe.stack())


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("kind", ["nifti", "multi-frame", "series"])
def test_a_folder_of_volumes_needs_no_recipe_and_equals_its_arrays(kind, has_table, tmp_path):
    for row in range(4):
        write_case(
            kind,
            tmp_path / ("scans" if has_table else "ab"[row // 2]) / f"case{row}",
            NEW.images[row, 0],
            NEW.masks[row],
        )
    if has_table:
        (tmp_path / "labels.csv").write_text(
            "scan,label\n" + "".join(f"case{row},{'ab'[row // 2]}\n" for row in range(4))
        )
    recipe, data = read(tmp_path)
    assert (recipe.size, data.labels.tolist()) == ((8, 24, 24), [0, 0, 1, 1])
    np.testing.assert_array_equal(data.images, NEW.images[:4])
    np.testing.assert_array_equal(data.masks, NEW.masks[:4])
    assert not any("no row" in note for note in data.notes)


def test_slices_with_labels_of_their_own_stay_2d(tmp_path):
    for row in range(4):
        write_case("series", tmp_path / "ab"[row // 2] / f"case{row}", NEW.images[row, 0], NEW.masks[row])
    for mask in tmp_path.glob("*/*_mask.nii.gz"):
        mask.unlink()
    assert [len(read(tmp_path, *each)[1]) for each in ([], ["dimensions=2"], ["size=32"])] == [4, 32, 32]
    for row in range(4):  # Half of each series moves to the other class.
        (other := tmp_path / "ba"[row // 2] / f"case{row}").mkdir()
        for at in range(4):
            (tmp_path / "ab"[row // 2] / f"case{row}/IM{at}").rename(other / f"IM{at}")
    assert len(read(tmp_path)[1]) == 32


def test_each_cases_folder_may_hold_its_sequences_and_its_mask(tmp_path):
    for row in range(4):
        case = tmp_path / "ab"[row // 2] / f"p{row}"
        for name, values in {"t1": NEW.images[row + 4, 0], "flair": NEW.images[row, 0], "seg": NEW.masks[row]}.items():
            nifti(case / f"p{row}_{name}.nii.gz", values)
    _, data = read(tmp_path, "channels=flair,t1")
    np.testing.assert_array_equal(data.images, np.concatenate([NEW.images[:4], NEW.images[4:8]], 1))
    np.testing.assert_array_equal(data.masks, NEW.masks[:4])
    (case / "p3_t1.nii.gz").unlink()
    with pytest.raises(DataError, match=r"b/p3.*Missing"):
        read(tmp_path, "channels=flair,t1")


@pytest.mark.parametrize(
    ("shape", "overrides", "expected"),
    [
        ((40, 40, 3), [], (3, 224, 224)),
        ((40, 40, 3), ["dimensions=3"], (1, 40, 40, 3)),
        ((8, 40, 40), ["size=16"], (1, 16, 16, 16)),
        ((2, 8, 40, 40), [], (2, 8, 40, 40)),
        ((100, 200, 200), [], (1, 25, 50, 50)),
    ],
)
def test_an_arrays_shape_decides_the_models(shape, overrides, expected, tmp_path):
    np.savez(tmp_path / "d.npz", images=np.random.default_rng(0).integers(0, 255, (2, *shape), np.uint8), labels=[0, 1])
    assert read(tmp_path / "d.npz", *overrides)[1].images.shape[1:] == expected


def test_augmentation_moves_a_volumes_mask_with_it():
    recipe = balls_recipe(flip="all", rotate=30, shift=0.1, zoom=0.2, contrast=0.3)
    both = torch.from_numpy(np.stack([NEW.masks[1::2]] * 2, 1)).float()
    moved = augment(both, recipe.preprocessing(), recipe, torch.Generator().manual_seed(0), masks=1)
    assert ((moved[:, 0] > 0) == (moved[:, 1] > 0)).all()
    depths = [(each[:, 1].sum((2, 3)) * torch.arange(8)).sum(1) / each[:, 1].sum((1, 2, 3)) for each in (both, moved)]
    is_kept, is_flipped = (depths[1] - depths[0]).abs() < 0.2, (7 - depths[1] - depths[0]).abs() < 0.2
    assert (is_kept | is_flipped).all()
    assert 0 < is_flipped.sum() < len(both)


def test_volumes_are_flipped_only_where_that_leaves_their_labels_true():
    data, steps = balls(300), balls_recipe().preprocessing()
    assert harmless_flip(data, steps) == "all"
    data = data.select(data.labels == 1)
    centres = np.array([np.argwhere(mask).mean(0) for mask in data.masks])
    for axis, expected in ((2, "none"), (1, "horizontal"), (0, "both")):
        sides = replace(data, labels=(centres[:, axis] > centres[:, axis].mean()).astype(int))
        assert harmless_flip(sides, steps) == expected
        unseen = replace(sides, images=np.random.default_rng(0).integers(0, 256, sides.images.shape, np.uint8))
        assert harmless_flip(unseen, steps) == expected  # The masks tell of a lesion that is too faint for the cells.
        assert harmless_flip(replace(unseen, masks=None), steps) == "none"


@pytest.mark.parametrize("name", ["default", "cnn", "default-slices", "default-3d"])
def test_no_default_recipe_flips_unchecked(name):
    assert read_recipe(name).flip in ("none", "auto")
