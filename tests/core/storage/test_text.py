import pytest
from hypothesis import given
from hypothesis import strategies as st

from whyserve.core.errors import DataError
from whyserve.core.storage.text import read_text

WORDS = st.lists(st.sampled_from(["normal", "Zürich", "37°", "“mild”", "киста", "肿瘤", "😀"]), min_size=1, max_size=9)


def read_back(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    return read_text(tmp_path / "a", DataError)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@given(WORDS, st.sampled_from(["", "\x1a", "\0\0"]))
def test_unicode_is_read_as_it_was_saved(tmp_path, encoding, words, end_mark):
    text = "image,label\r\n" + "".join(f"{at}.png,{word}\r\n" for at, word in enumerate(words))
    assert read_back(tmp_path, (text + end_mark).encode(encoding)) == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "норма\nкиста\nопухоль\n"),
        ("cp1251", "image,label\n1.png,отёк\n2.png,normal\n"),
        ("cp1252", "normal\nbénin\nÖdem\n"),
        ("cp1250", "łagodny\nzłośliwy\n"),
        ("utf-16-le", "image,label\n1.png,bénin\n"),
        ("utf-8", ""),
    ],
)
def test_a_short_file_with_no_mark_is_read_as_it_was_saved(tmp_path, encoding, text):
    assert read_back(tmp_path, text.encode(encoding)) == text


def test_a_first_accent_far_into_a_file_counts(tmp_path):
    text = "a.png,normal\n" * 20_000 + "b.png,bénin\n"
    assert read_back(tmp_path, text.encode("cp1252")) == text


def test_what_is_not_text_is_refused(tmp_path):
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read_back(tmp_path, bytes(range(256)))
