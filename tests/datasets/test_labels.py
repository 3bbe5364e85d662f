"""Several findings an image, in each layout."""

import csv
import shutil

import numpy as np
import pytest

from tests.support import CASES, FINDINGS, bars, planted, write_folders
from whyserve.core.errors import DataError
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.split import split
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing


def read(path, **options):
    return read_dataset(
        DatasetLocation(path, **options), ImageStack(Preprocessing.for_pictures(8, 3), may_be_grey=True)
    )


def rows_of(case):
    return list(csv.reader((CASES / case / "labels.csv").read_text().splitlines()))[1:]


@pytest.fixture
def table(tmp_path):
    """Read rows of cells, each given an image."""
    shutil.copytree(CASES / "csv-chexpert/images", tmp_path / "images")

    def table(header, *rows, **options):
        with (tmp_path / "labels.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows([["image", *header], *([f"{at:02}.png", *row] for at, row in enumerate(rows))])
        return read(tmp_path, **options)

    return table


@pytest.mark.parametrize("columns", [None, "Effusion,Mass,Edema", "Mass"])
def test_a_column_for_each_finding_is_read_with_its_blanks_and_uncertainties(columns):
    data = read(CASES / "csv-chexpert", label_column=columns)
    expected = np.array([[float(cell or 0) for cell in row[1:]] for row in rows_of("csv-chexpert")])
    assert data.classes == tuple((columns or "Effusion,Mass,Edema").split(","))
    np.testing.assert_array_equal(data.labels, expected[:, [FINDINGS.index(name) for name in data.classes]])
    assert any("blank are absent. -1 is uncertain" in note for note in data.notes)


def test_a_list_of_findings_is_not_a_class_of_its_own_unless_that_is_asked_for():
    data = read(CASES / "csv-several-findings")
    assert data.classes == ("Effusion", "Mass")
    assert [data.label_text(row) for row in range(len(data))] == [row[1] for row in rows_of("csv-several-findings")]
    assert "Effusion|Mass" in read(CASES / "csv-several-findings", task="single_label").classes


@pytest.mark.parametrize(
    "cells",
    [
        ["A", "B", "B | A", "No Finding"],
        ["A", "B", "A;B", "none"],
        ["A", "B", "A, B", "no_finding"],
        ["A", "B", "A+B", "No findings"],
        ["['A']", "['B']", "['A', 'B']", "[]"],
    ],
)
def test_the_ways_in_which_lists_are_written(table, cells):
    data = table(["Finding Labels", "View"], *([cell, "PA"] for cell in cells))
    assert (data.classes, data.labels.tolist()) == (("A", "B"), [[1, 0], [0, 1], [1, 1], [0, 0]])


@pytest.mark.parametrize("cells", [["down, mostly", "down", "up"], ["1,5", "1", "5"], ["HER2+", "HER2", "HER2-"]])
def test_a_separator_inside_a_name_does_not_part_it(table, cells):
    assert set(table(["label"], *([cell] for cell in cells)).classes) == set(cells)


def test_findings_that_seldom_meet_are_not_dropped_in_silence(table):
    rows = [[1, 0], [0, 1]] * 4 + [[1, 1], [0, 0]]
    with pytest.raises(DataError, match="--task multi_label"):
        table("AB", *rows)
    assert table("AB", *rows, task="multi_label").labels.tolist() == rows


def test_two_binary_columns_among_others_are_not_taken_for_the_labels(table):
    rows = [["cyst", at % 2, at % 3 == 0, 50 + at, "north"] for at in range(12)]
    with pytest.raises(DataError, match="--label-column"):
        table(["disease", "smoker", "male", "age", "site"], *rows)


@pytest.mark.parametrize("uncertain", ["-1", "-1.0", "-1,00", "\N{MINUS SIGN}1", "-1.00E+00"])
def test_uncertain_is_read_in_every_number_format(table, uncertain):
    assert table("AB", [1, uncertain], [1, 1], [0, 0], [0, 1]).labels[0].tolist() == [1, -1]


@pytest.mark.parametrize("slip", ["maybe", "?", "#VALUE!"])
def test_a_slip_in_a_findings_column_is_listed_and_minus_one_as_a_class_is_warned_of(table, slip):
    with pytest.raises(DataError, match=r"line 4: .* needs 1, 0, -1 or a blank"):
        table("AB", [1, -1], [1, 1], [slip, 0], [0, 1], ["NA", 0])
    assert any("-1 counts as a class" in note for note in table(["A"], [1], [0], [-1]).notes)


def test_chexperts_patients_are_its_folders(tmp_path):
    lines = ["Path,Sex,Age,Frontal/Lateral,No Finding,Edema,Mass"]
    for at in range(6):
        name = f"train/patient0000{at // 2}/study{at % 2}/view1_frontal.jpg"
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(CASES / "csv-chexpert/images/00.png", tmp_path / name)
        lines.append(f"CheXpert-v1.0-small/{name},Male,6{at},Frontal,{['1.0,,', ',-1.0,1.0', ',1.0,'][at % 3]}")
    (tmp_path / "train.csv").write_text("\n".join(lines))
    data = read(tmp_path)
    assert (data.classes, list(data.metadata)) == (("No Finding", "Edema", "Mass"), ["Sex", "Age", "Frontal/Lateral"])
    assert np.unique(data.groups, return_counts=True)[1].tolist() == [2, 2, 2]


def test_near_twins_are_named_in_pairs_in_any_layout(tmp_path):
    first, second = (note for note in read(CASES / "csv-near-twin-label").notes if note.startswith("Warning"))
    assert "'normal' and 'normal.'" in first
    assert "'pleural effusion' and 'pleural-effusion'" in second
    (write_folders(bars(3), tmp_path) / "across").rename(tmp_path / "down_")
    assert "'down' and 'down_'" in read(tmp_path).notes[0]


def test_an_npz_with_a_column_for_each_finding():
    path = CASES / "npz-multi-label/input.npz"
    data, stored = read(path), np.load(path)
    np.testing.assert_array_equal(data.labels[data.parts == "train"], stored["train_labels"])
    assert data.task.name == "multi_label"


def test_an_npz_of_one_hot_rows_is_single_label_and_other_tables_are_explained(tmp_path):
    def with_labels(labels, **more):
        np.savez(tmp_path / "data.npz", images=np.zeros((3, 8, 8), np.uint8), labels=labels, **more)
        return read(tmp_path / "data.npz")

    assert with_labels(np.eye(3, dtype=bool)[::-1]).labels.tolist() == [2, 1, 0]
    assert with_labels([[1, np.nan], [0, 1], [1, 1]]).labels.tolist() == [[1, -1], [0, 1], [1, 1]]
    with pytest.raises(DataError, match="must be 1, 0, -1 or NaN"):
        with_labels(np.full((3, 2), 0.5))
    with pytest.raises(DataError, match="3 classes, and its labels have 2 columns"):
        with_labels(np.ones((3, 2)), classes=list("abc"))


def test_a_rare_finding_reaches_every_part_of_a_split():
    data = planted(300)
    data.labels[10:, 2] = 0
    data.labels[:10, 2] = 1
    parts = split(data, 0.2, 0.1, 0)
    assert [(part.labels[:, 2] == 1).sum() for part in (parts.train, parts.validation, parts.test)] == [7, 1, 2]


def test_a_finding_that_the_data_does_not_name_is_unknown_to_a_model_that_has_it():
    data = read(CASES / "csv-several-findings").in_classes("model", ["Mass", "Edema", "Effusion"])
    assert data.labels[:4].tolist() == [[0, -1, 1], [1, -1, 0], [1, -1, 1], [0, -1, 0]]
