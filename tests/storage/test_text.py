import pytest
from hypothesis import given
from hypothesis import strategies as st

from whyserve.errors import DataError
from whyserve.storage.text import read_text

WESTERN = st.text("ab1,;\t\r\n\0æüé°€“½", max_size=30)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@given(WESTERN, st.sampled_from(["", "\x1a", "\0\0"]))
def test_short_text_is_read_as_it_was_saved(tmp_path, encoding, middle, end_mark):
    text = f"id,{' '.join(middle)} {'网😀' * (encoding != 'cp1252')}\n"
    (tmp_path / "a").write_bytes((text + end_mark).encode(encoding))
    assert read_text(tmp_path / "a", DataError) == text


@pytest.mark.parametrize(
    ("data", "legacy"), [("id,、\n".encode("shift-jis"), True), ("Zürich".encode("cp1252"), False)]
)
def test_an_unknown_encoding_is_refused_and_not_guessed(tmp_path, data, legacy):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read_text(tmp_path / "a", DataError, legacy)
