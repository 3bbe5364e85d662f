import pytest

from whyserve.workflows.importing.labels import read_labels


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "labels.txt").write_text(text, encoding, newline="")
    return read_labels(str(tmp_path / "labels.txt"))


@pytest.mark.parametrize(
    "text",
    [
        "normal\r\ncyst\r\n\r\nmass 2\r\n",
        "0 normal\n1 cyst\n2 mass 2\n",
        "2\tmass 2\n0\tnormal\n1\tcyst",
        "1. normal\n2. cyst\n3. mass 2",
        "0: 'normal',\n1: 'cyst',\n2: 'mass 2',",
        "0,normal\n1,cyst\n2,mass 2",
        "0 - normal\n1 - cyst\n2 - mass 2",
        "cyst,1\nmass 2,2\nnormal,0",
        '["normal", "cyst", "mass 2"]',
        '{"1": "cyst", "0": "normal", "2": "mass 2"}',
        '{"cyst": 1, "mass 2": 2, "normal": 0}',
    ],
)
def test_the_ways_in_which_people_list_their_classes(tmp_path, text):
    assert read(tmp_path, text) == ["normal", "cyst", "mass 2"]


@pytest.mark.parametrize("names", [["0", "1"], ["1 vessel", "2 vessel"], ["10 mm", "20 cm"], ["1 cyst", "normal"]])
def test_numbers_that_are_part_of_the_names_stay(tmp_path, names):
    assert read(tmp_path, "\n".join(names)) == names


def test_a_file_from_a_russian_windows(tmp_path):
    assert read(tmp_path, "0 норма\r\n1 киста\r\n2 опухоль\r\n", "cp1251") == ["норма", "киста", "опухоль"]
