import numpy as np
import pytest

from tests.support import encode
from whyserve.core.errors import DataError
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing

PLAIN = "image,label,patient,site\n001.png,Nævus,7,north\n002.png,Melanoma,7,south\n003.png,Nævus,8,north\n"
ONE_HOT = "image,smoker,MEL,NV,UNK,site\n001,1,0.0,1.0,0.0,a\n002,1,1.0,0.0,0.0,b\n003,0,0.0,1.0,0.0,a\n"


@pytest.fixture
def read(tmp_path):
    """Read a CSV beside three images, whose pixels are their numbers."""
    (tmp_path / "scans").mkdir()
    for number in (1, 2, 3):
        (tmp_path / f"scans/00{number}.png").write_bytes(encode(np.full((8, 8), number, np.uint8)))

    def read(content, **options):
        (tmp_path / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(
            DatasetLocation(tmp_path, **options), ImageStack(Preprocessing.for_pictures(8, 3), may_be_grey=True)
        )

    return read


def labels_by_image(data):
    return {int(image[0, 0, 0]): data.classes[label] for image, label in zip(data.images, data.labels, strict=True)}


SAVED_AS = {
    "plain": PLAIN,
    "Excel's UTF-8": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252 with semicolons": PLAIN.replace(",", ";").encode("cp1252"),
    "Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "old Mac lines": PLAIN.replace("\n", "\r"),
    "a separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "titles": "Study 4, second visit,,\nExported,2026-01-02,,\n,,,\n" + PLAIN,
    "empty rows and columns": "".join(f",{line},,\n,,,\n\n" for line in PLAIN.splitlines()),
    "quotes and spaces": "".join('"' + '" , "'.join(line.split(",")) + '\u00a0"\n' for line in PLAIN.splitlines()),
    "typed headings": PLAIN.replace("image,label,patient", "File Name, Diagnosis ,Patient ID"),
    "columns reversed": "".join(",".join(line.split(",")[::-1]) + "\n" for line in PLAIN.splitlines()),
    "lost zeros and suffixes": PLAIN.replace("00", "").replace(".png", ""),
    "another computer's paths": PLAIN.replace("\n0", "\nC:\\study\\scans\\0"),
    "upper-case suffixes": PLAIN.replace(".png", ".PNG"),
    "a patient spelled two ways": PLAIN.replace("Melanoma,7", "Melanoma,007"),
    "a padded cell": PLAIN.replace("001.png,Nævus", "001.png,Nævus\0"),
    "two exports joined": PLAIN + PLAIN,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_data(read, form):
    data = read(SAVED_AS[form])
    assert labels_by_image(data) == {1: "Nævus", 2: "Melanoma", 3: "Nævus"}
    assert data.groups.tolist() == ["7", "7", "8"]
    assert data.metadata["site"].tolist() == ["north", "south", "north"]


@pytest.mark.parametrize(
    "content",
    [
        ONE_HOT,
        ONE_HOT.replace(",", ";").replace(".", ","),
        ONE_HOT.replace("0.0", ""),
        ONE_HOT.replace("1.0", "1.00E+00"),
        ONE_HOT.replace("1.0", "TRUE").replace("0.0", "FALSE"),
    ],
)
def test_one_hot_columns_are_told_from_binary_metadata(read, content):
    data = read(content)
    assert labels_by_image(data) == {1: "NV", 2: "MEL", 3: "NV"}
    assert data.classes == ("MEL", "NV")
    assert data.metadata["smoker"].tolist() == ["1", "1", "0"]


def test_two_columns_need_no_header_and_numbers_lose_their_decimals(read):
    assert labels_by_image(read("1,2.0\n2,1\n3,2\n")) == {1: "2", 2: "1", 3: "2"}


def test_a_split_column_is_used(read):
    assert read("id,dx,split\n1,a,Train\n2,b,val\n3,a,test\n").parts.tolist() == ["train", "validation", "test"]


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("001.png", "004.png", "line 2: no files match '004.png'"),
        ("001.png", "other/001.png", "line 2: no files match"),
        ("001.png,Nævus", "001.png,", "line 2: scans/001.png has no label"),
        ("001.png,Nævus", "001.png,#N/A", "has no label"),
        ("001.png,Nævus", "001.png,Nævus, flat", "line 2: it has 5 cells"),
        ("002.png", "001.png,Melanoma,7,north\n002.png", "lines 2 and 3: they disagree"),
    ],
)
def test_a_bad_row_is_listed_and_never_shifts_the_others(read, old, new, problem):
    with pytest.raises(DataError, match=problem):
        read(PLAIN.replace(old, new))
    data = read(PLAIN.replace(old, new), skip_unreadable=True)
    assert labels_by_image(data) == {2: "Melanoma", 3: "Nævus"}
    assert len(data.unreadable) == 1


def test_a_row_with_two_classes_or_a_name_with_two_files_is_listed(read, tmp_path):
    with pytest.raises(DataError, match=r"line 3: scans/002\.png needs one 1"):
        read(ONE_HOT.replace("1.0,0.0,0.0", "1.0,1.0,0.0"), label_column="MEL,NV", task="single_label")
    (tmp_path / "scans/001.jpg").write_bytes(b"")
    with pytest.raises(DataError, match="line 2: 2 files match '001'"):
        read(ONE_HOT)


def test_images_without_a_row_and_rows_without_a_group_are_noted(read):
    data = read("image,label,lesion_id\n001,a,\n002,b,\n")
    assert "1 images have no row, and are not used: scans/003.png" in data.notes
    assert len(set(data.groups)) == 2
    assert "2 rows have no group" in data.notes[-2]
    assert "blank_image applies to 2 of the images" in data.notes[-1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.replace("site", "diagnosis"), "could be 'label' or 'diagnosis'.*--label-column"),
        (PLAIN.replace("label", "grade"), "one of 'grade', 'site'"),
        ("image,F,M,MEL,NV\n1,1,0,1,0\n2,0,1,0,1\n3,1,0,0,1\n", "'F', 'M' or .*'MEL', 'NV'"),
        (PLAIN.replace("003.png,Nævus", "003.png,nævus"), "Spell each class one way"),
        (PLAIN.partition("\n")[2], "no header"),
        (PLAIN.replace("south", '"south'), "Line 3 .* quotation marks"),
        (PLAIN.replace("00", "x"), "No row"),
        ("", "No row"),
        (b"PK\x03\x04", "Save its sheet as CSV"),
    ],
)
def test_an_unclear_table_is_refused_with_the_remedy(read, content, cause):
    with pytest.raises(DataError, match=cause):
        read(content)


def test_columns_can_be_named(read):
    assert read("image,group\n1,ill\n2,well\n", label_column="group").groups is None
    data = read(PLAIN, label_column="Site", group_column="label")
    assert labels_by_image(data) == {1: "north", 2: "south", 3: "north"}
    assert data.groups.tolist() == ["nævus", "melanoma", "nævus"]
    with pytest.raises(DataError, match="'grade' matches 0 of the columns"):
        read(PLAIN, label_column="grade")


@pytest.mark.parametrize("spelling", ["1.20E+02", "1,2e+2", "１２０", "0120.0"])
def test_a_patients_number_is_one_group_however_a_spreadsheet_writes_it(read, spelling):
    assert read(f"image;label;patient\n1;a;120\n2;b;{spelling}\n3;b;12E1\n").groups.tolist() == ["120", "120", "12e1"]


def test_a_spreadsheets_error_is_no_label_and_an_empty_label_column_is_not_passed_over(read):
    with pytest.raises(DataError, match=r"002\.png has no label"):
        read("image,label\n1,a\n2,#DIV/0!\n3,b\n")
    with pytest.raises(DataError, match=r"diagnosis.* is empty"):
        read("image,diagnosis,site\n1,,north\n2,,south\n3,,south\n")
