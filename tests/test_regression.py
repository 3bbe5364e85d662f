"""Regression, from a data set of discs and their areas to a served value."""

import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import binary_dilation
from sklearn import metrics
from torch import nn

import whyserve
from tests.files import dicom, tiff
from tests.processes import invoke
from tests.support import encode, find, tiny_flags
from whyserve.core.errors import BadOptionError, ConfigurationError, DataError
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.metrics.calibration import interval_margin
from whyserve.model.metrics.errors import measure_errors


def discs(count, seed=0, size=32):
    """Grey noise with a bright disc anywhere, as [N, H, W]; the discs; and their areas in pixels."""
    rng = np.random.default_rng(seed)
    centres, radii = rng.uniform(9, size - 9, (count, 2, 1, 1)), rng.uniform(3, 8, (count, 1, 1))
    masks = np.linalg.norm(np.indices((size, size)) - centres, axis=1) < radii
    return (rng.integers(0, 60, masks.shape) + 160 * masks).astype(np.uint8), masks, masks.sum((1, 2))


IMAGES, MASKS, AREAS = discs(200, seed=1)


def train_area(root):
    """It never sees a mask."""
    images, _, areas = discs(500)
    np.savez(root / "discs.npz", images=images, labels=areas, classes=["area"])
    flags = tiny_flags(size=32, widths=[8, 8], pooling="average", concepts=4, head_steps=400)
    invoke("train", root / "discs.npz", "--task=regression", *flags, "--out", root / "area")
    return root / "area"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return train_area(tmp_path_factory.mktemp("discs"))


@pytest.fixture(scope="module")
def model(folder):
    return whyserve.load(folder)


def test_it_learns_the_area_and_its_intervals_hold_it_nine_times_in_ten(model):
    predictions = [each.prediction for each in model.predict(IMAGES[:, None])]
    assert metrics.r2_score(AREAS, [each.values["area"] for each in predictions]) > 0.97
    low, high = np.transpose([each.intervals["area"] for each in predictions])
    assert 0.78 < np.mean((low <= AREAS) & (high >= AREAS)) < 0.99
    assert (high - low).mean() < AREAS.std()


def test_the_answer_has_values_and_no_probabilities(model):
    answer = json.loads((result := model.predict(IMAGES[0])).model_dump_json())
    assert {"probabilities", "prediction_set"}.isdisjoint(answer["prediction"])
    assert answer["prediction"]["values"] == {"area": answer["prediction"]["logits"][0]}
    assert result.verdict.headline.startswith(f"area {result.prediction.values['area']:.4g} (")
    assert list(model.predict([IMAGES[0]]).to_dataframe())[1:3] == ["value(area)", "interval(area)"]
    assert model.predict(np.zeros((32, 32), np.uint8)).verdict.status == "unreliable"
    with pytest.raises(BadOptionError, match="no probabilities"):
        model.explain(IMAGES[0], output="probability")


@pytest.mark.parametrize("row", range(4))
def test_the_maps_lie_on_the_disc_and_they_and_the_concepts_add_up_to_the_value(model, row):
    result = model.explain(IMAGES[row], methods="integrated_gradients,grad_cam", paths="image_to_prediction")
    value, near = result.prediction.values["area"], binary_dilation(MASKS[row], iterations=2)
    for found in result.attributions:
        assert near.flat[found.values.argmax()], found.method
    summed = find(result, "image_to_prediction", "integrated_gradients")
    assert summed.values[MASKS[row]].mean() > 5 * np.abs(summed.values[~near]).mean()
    assert summed.base_values[0] + summed.values.sum() == pytest.approx(value, rel=0.02)
    assert summed.scores.beats(result.random_scores)
    concepts = result.concepts
    assert concepts.base_value + concepts.others + sum(each.contribution for each in concepts.items) == pytest.approx(
        value, abs=15
    )


def test_every_figure_and_file_is_written(model, tmp_path):
    result = model.explain(dicom(IMAGES[0]), include="scores,traversals", samples=8)
    result.save(tmp_path)
    assert {each.name for each in tmp_path.iterdir()} >= {"report.png", "traversals.gif", "report.dcm"}
    for figure in (result.plot(), model.predict(IMAGES[0]).plot()):
        assert figure.get_suptitle().startswith("area")


def test_a_volumes_value_is_its_median_frames(model):
    result = model.predict(tiff(IMAGES[:5], photometric="minisblack"))
    values = [each.values["area"] for each in result.frames]
    assert result.prediction.values == {"area": np.median(values)} == result.frames[result.frame].values
    assert result.prediction.intervals is None


def test_evaluate_gives_the_errors_and_a_bland_altman_plot(model, folder, tmp_path):
    np.savez(tmp_path / "new.npz", images=IMAGES, labels=AREAS, masks=MASKS)
    flags = ["--images=4", "--fuse=saliency,integrated_gradients", "--fusion=mean"]
    printed = invoke("evaluate", tmp_path / "new.npz", "--model", folder, "--out", tmp_path / "e.json", *flags).stdout
    found, values = (
        json.loads((tmp_path / "e.json").read_text()),
        [each.prediction.logits[0] for each in model.predict(IMAGES[:, None])],
    )
    assert found["errors"]["values"]["area"]["mean_absolute_error"] == pytest.approx(
        metrics.mean_absolute_error(AREAS, values), rel=1e-4
    )
    assert found["localisation"]["maps"]["integrated_gradients"]["hits"]["mean"] == 1
    assert "mean error" in printed
    assert 'alt="Bland-Altman plot"' in (tmp_path / "e.html").read_text()
    with pytest.raises(DataError, match="compares classes"):
        invoke("audit", tmp_path / "new.npz", "--model", folder, "--out", tmp_path)


class Area(nn.Module):
    """Exact for pixels in [0, 1]; and the share of the image that the disc covers."""

    def __init__(self):
        super().__init__()
        self.inside = nn.Conv2d(1, 2, 1)
        self.inside.weight.data, self.inside.bias.data = torch.full((2, 1, 1, 1), 5.0), torch.tensor([-1.5, -2.5])

    def forward(self, images):
        steps = self.inside(images).relu().sum((2, 3))
        return torch.stack([steps[:, 0] - steps[:, 1], (steps[:, 0] - steps[:, 1]) / 1024], 1)


def test_an_import_finds_the_scaling_and_the_columns_from_the_data_and_gets_intervals(tmp_path):
    np.savez(
        tmp_path / "d.npz", images=IMAGES, labels=np.stack([AREAS / 1024, AREAS + 0.5], 1), classes=["share", "area"]
    )
    arguments = {
        "size": 32,
        "channels": 1,
        "labels": ["area", "share"],
        "task": "regression",
        "data": tmp_path / "d.npz",
    }
    prediction = whyserve.from_torch(Area(), **arguments, concepts=0).predict(IMAGES[0]).prediction
    assert prediction.values == pytest.approx({"area": AREAS[0], "share": AREAS[0] / 1024}, rel=1e-4)
    assert prediction.intervals["area"] == pytest.approx((AREAS[0] - 0.5, AREAS[0] + 0.5), abs=0.01)
    with pytest.raises(ConfigurationError, match=r"mean R² of -1.00 on 200 images. It has 1.00 with --mean"):
        whyserve.from_torch(Area(), **arguments, mean=0, std=1 / 255)


def read(path, task=None, **columns):
    return read_dataset(DatasetLocation(path, task=task, **columns), ImageStack(Preprocessing.for_pictures(32, 1)))


@pytest.fixture
def table(tmp_path):
    def write(cell, delimiter=","):
        with (tmp_path / "labels.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(
                [("id", "boneage", "male"), *((at, cell(at), at % 2 == 0) for at in range(100, 120))]
            )

    for at in range(100, 120):
        (tmp_path / f"{at}.png").write_bytes(encode(IMAGES[at]))
    return write


@pytest.mark.parametrize("task", [None, "regression"])
def test_a_thousands_separator_is_never_read_as_a_decimal_mark(table, tmp_path, task):
    for cell, delimiter in (
        (lambda at: f"{at * 91 - 8500:,}", ","),
        (lambda at: f"{at * 91:,}", ","),
        (lambda at: f"{at * 91 - 8500:,}".replace(",", "."), ";"),
    ):
        table(cell, delimiter)
        with pytest.raises(DataError, match="thousands separator"):
            read(tmp_path, task, label_column="boneage")
    for cell in (lambda at: f"{at / 8:.3f}", lambda at: f"{at / 8:g}", lambda at: f"{at / 8:.4f}".replace(".", ",")):
        table(cell, ";")
        assert read(tmp_path, task, label_column="boneage").labels.ravel().tolist() == [
            at / 8 for at in range(100, 120)
        ]


def test_a_table_gives_a_quantity_with_either_decimal_mark_and_whole_numbers_only_when_asked(table, tmp_path):
    for cell, delimiter in ((lambda at: at / 4, ","), (lambda at: str(at / 4).replace(".", ","), ";")):
        table(cell, delimiter)
        data = read(tmp_path, label_column="boneage")
        assert (data.classes, data.labels.ravel().tolist()) == (("boneage",), [at / 4 for at in range(100, 120)])
    table(str)
    assert read(tmp_path, "regression").labels.ravel().tolist() == list(range(100, 120))
    assert "--task regression" in " ".join(read(tmp_path, label_column="boneage").notes)
    table(lambda at: "12 months" if at == 105 else at)
    with pytest.raises(DataError, match=r"line 7: 105.png needs a number"):
        read(tmp_path, "regression")


@given(st.integers(0, 999))
def test_the_errors_are_scikit_learns(seed):
    truth, noise = np.random.default_rng(seed).normal(size=(2, 12, 1))
    values = truth + 0.3 * noise + 0.1
    found = measure_errors(["a"], truth, values, (), np.arange(12) % 3).values["a"]
    assert found.r_squared == pytest.approx(metrics.r2_score(truth, values))
    assert found.root_mean_square_error == pytest.approx(metrics.root_mean_squared_error(truth, values))
    assert np.ptp(found.limits_of_agreement) == pytest.approx(2 * 1.96 * 0.3 * noise.std(ddof=1))


def test_a_margin_covers_a_new_error_nine_times_in_ten():
    errors = np.random.default_rng(0).exponential(size=(20_000, 40))
    assert np.mean([row[0] <= interval_margin(row[1:]) for row in errors]) == pytest.approx(0.9, abs=0.007)
