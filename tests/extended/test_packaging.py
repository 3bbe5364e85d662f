"""The product as users get it, run from outside the checkout with the checkout's install hidden."""

import shutil
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.files import dicom
from tests.processes import Server, run
from tests.support import EXAMPLES, ROOT


def succeed(command, cwd=None, **variables):
    result = run(command, cwd, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree's files."""
    folder = tmp_path_factory.mktemp("repository")
    for name in succeed(["git", "ls-files", "--cached", "--others", "--exclude-standard"], ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        succeed(["git", *command], folder)
    return folder


@pytest.fixture
def python(tmp_path):
    """An interpreter that sees the dependencies and not whyserve: .pth files do not chain."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    interpreter = tmp_path / "env/bin/python"
    assert run([interpreter, "-c", "import whyserve.api.model"], tmp_path).returncode != 0
    return interpreter


def assert_serves(server):
    image = EXAMPLES[2].read_bytes()
    assert server.http.post("/predict?model=digits", content=image).json()["prediction"]["label"] == "7"
    attributions = server.http.post("/explain?model=digits", content=image).json()["attributions"]
    assert len({each["path"] for each in attributions}) == 3
    assert "rbm" in {each["method"] for each in attributions}
    assert server.http.post("/predict?model=digits", content=dicom(np.asarray(Image.open(EXAMPLES[2])))).is_success
    assert server.http.get("/viewer/main.js").is_success


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_serves(repository, python, tmp_path, source):
    target = f"git+{repository.as_uri()}"
    if source == "wheel":
        succeed([python, "-m", "build", "--outdir", tmp_path / "dist", repository], tmp_path)
        (target,) = (tmp_path / "dist").glob("*.whl")
    succeed([python, "-m", "pip", "install", "--no-deps", "--ignore-installed", target], tmp_path)
    home = succeed([python, "-c", "from whyserve.model.bundle.catalogue import SHIPPED; print(SHIPPED)"], tmp_path)
    assert Path(home.strip()).is_relative_to(tmp_path.resolve() / "env")
    with Server([python.with_name("whyserve"), "serve"], tmp_path / "elsewhere") as server:
        assert_serves(server)


def test_a_bento_serves_with_the_package_uninstalled(repository, python, tmp_path):
    copy, home = shutil.copytree(repository, tmp_path / "copy"), tmp_path / "bentoml"
    succeed([python, "-m", "bentoml", "build"], copy, BENTOML_HOME=home)
    shutil.rmtree(copy)
    with Server(
        [python, "-m", "bentoml", "serve", "whyserve:latest"], tmp_path / "elsewhere", BENTOML_HOME=home
    ) as server:
        assert_serves(server)
