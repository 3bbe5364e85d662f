import subprocess
import sys

import pytest

from tests.processes import WHYSERVE, environment
from tests.support import variant
from whyserve.core.storage.atomic import replacing
from whyserve.core.storage.scratch import scratch
from whyserve.model.bundle.reading import open_bundle


def killed_in(folder, script):
    head = "import os, pathlib; from whyserve.core.storage import atomic, scratch; here = pathlib.Path()\n"
    assert subprocess.run([sys.executable, "-c", head + script], cwd=folder).returncode == 9


def test_a_killed_processs_folder_is_cleared_by_the_next_and_no_other_is(tmp_path):
    (tmp_path / "work-of-mine").mkdir()
    with scratch("work-", tmp_path) as living:
        killed_in(tmp_path, "with scratch.scratch('work-', here): os._exit(9)")
        assert len(list(tmp_path.iterdir())) == 3
        with scratch("work-", tmp_path) as new:
            assert set(tmp_path.iterdir()) == {living, new, tmp_path / "work-of-mine"}
    assert [each.name for each in tmp_path.iterdir()] == ["work-of-mine"]


def test_a_folder_that_a_killed_process_had_moved_aside_comes_back(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/weights").write_text("old")
    killed_in(
        tmp_path,
        "pathlib.Path.replace = lambda *_: os._exit(9)\nwith atomic.replacing(here / 'model') as new: new.mkdir()",
    )
    assert not (tmp_path / "model").exists()
    with pytest.raises(KeyError), replacing(tmp_path / "model"):
        raise KeyError
    assert ([each.name for each in tmp_path.iterdir()], (tmp_path / "model/weights").read_text()) == (["model"], "old")


def test_a_write_that_fails_midway_says_so_and_leaves_the_bundle_whole(tiny_folder, tmp_path):
    """A limit on the size of files stands in for a full disk."""
    resource = pytest.importorskip("resource")
    version = variant(tiny_folder, tmp_path / "model", 1)
    before = set(tmp_path.rglob("*"))
    done = subprocess.run(
        [*WHYSERVE, "name-latents", tmp_path / "model", "0=width"],
        capture_output=True,
        text=True,
        env=environment(PYTHONDONTWRITEBYTECODE=1),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "File too large. The one that was there is unchanged." in done.stderr
    assert (open_bundle(tmp_path / "model").version, set(tmp_path.rglob("*"))) == (version, before)
