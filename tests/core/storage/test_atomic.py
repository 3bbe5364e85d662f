import pytest

from whyserve.core.storage.atomic import replacing


def put(path, text, as_folder):
    if as_folder:
        path.mkdir()
    (path / text if as_folder else path).write_text(text)


def contents(folder):
    return [path.read_text() for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("as_folder", [False, True])
def test_a_reader_finds_the_old_contents_until_the_new_are_whole(tmp_path, as_folder):
    put(target := tmp_path / "target", "old", as_folder)

    def interrupted():
        with replacing(target) as partial:
            put(partial, "half", as_folder)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (contents(tmp_path), list(tmp_path.iterdir())) == (["old"], [target])
    with replacing(target) as partial:
        put(partial, "new", as_folder)
        assert (target / "old" if as_folder else target).read_text() == "old"
    assert (contents(tmp_path), list(tmp_path.iterdir())) == (["new"], [target])
