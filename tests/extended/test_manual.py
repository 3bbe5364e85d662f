"""The manual's examples, typed in order in a folder that holds the files they name."""

import base64
import json
import re
import shutil
import sys

import httpx
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import whyserve
from tests.files import dicom, series
from tests.manual import PAGES, arguments, example, typed
from tests.processes import WHYSERVE, Server, background, free_port, program, run
from tests.support import ROOT, encode, write_folders
from tests.test_3d_models import ct_series
from tests.test_regression import AREAS, IMAGES, Area
from tests.test_sequences import FILES
from tests.volumetric import CT_STEPS, ball_finder
from tests.workflows.importing.networks import export
from whyserve.datasets.dataset import Dataset
from whyserve.model.nets.pretrained import IMAGENET_MEAN, IMAGENET_STD, read_weights
from whyserve.model.nets.resnet import resnet

SHORTER = {"train": " --set epochs=1 --set head_steps=20", "evaluate": " --images 2", "audit": " --images 24"}
SHORTER |= {"import": " --no-choose-maps"}
# `head_steps` makes the other pages train the small CNN. The README's command keeps its pretrained backbone.
SHORTER_IN_README = SHORTER | {"train": " --set size=56 --set views=2 --set max_steps=50"}


def probe(images, targets):
    """ImageNet's ResNet-18 with a linear layer that is fitted to these images, for ImageNet's scaling."""
    network, width = resnet("resnet18")
    network.load_state_dict(read_weights("timm/resnet18.a1_in1k"), strict=False)
    mean, std = (torch.tensor(each)[:, None, None] for each in (IMAGENET_MEAN, IMAGENET_STD))
    with torch.no_grad():
        features = network.eval()((torch.tensor(images / 255).float() - mean) / std)
    fit = LogisticRegression(max_iter=1000).fit(features, targets)
    network.add_module("fc", nn.Linear(width, len(fit.coef_)))
    network.fc.load_state_dict({"weight": torch.tensor(fit.coef_), "bias": torch.tensor(fit.intercept_)})
    return network


def sample(path, count):
    saved = np.load(path)
    data = Dataset(saved["images"][:, None], saved["labels"], tuple(saved["classes"]), saved["names"])
    return data.select(data.balanced_rows(count, 0))


def write_radiology(folder):
    export(ball_finder(), folder / "ct-3d.onnx", (1, 1, 24, 24, 16))
    export(ball_finder([1, 1, 1, 1]), folder / "mr-3d.onnx", (1, 4, 24, 24, 16))
    export(nn.Sequential(Area(), nn.Linear(2, 1)), folder / "boneage.onnx", (1, 1, 32, 32))
    for name in ("ct-steps.json", "mr-steps.json"):
        (folder / name).write_text(json.dumps(CT_STEPS))
    contents = {f"ct-series/{at}.dcm": dicom(each) for at, each in enumerate(ct_series())}
    contents |= {f"case-7/case-7_{name}.nii": data for name, data in FILES.items()}
    contents |= {f"hands/{at}.png": encode(image) for at, image in enumerate(IMAGES[:60])}
    contents["hands/ages.csv"] = ("id,boneage\n" + "".join(f"{at},{AREAS[at]}\n" for at in range(60))).encode()
    for name, data in contents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)


def link_the_clone(folder):
    for name in ("examples", "models", "k8s"):
        (folder / name).symlink_to(ROOT / name)
    (folder / ".venv").symlink_to(sys.prefix)
    return folder


@pytest.fixture(scope="module")
def files(public_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    training, scans = sample(public_data / "oct/oct.npz", 400), sample(public_data / "oct/oct_second.npz", 120)
    write_folders(scans, folder / "scans")
    (folder / "labels.txt").write_text("\n".join(scans.classes))
    network = probe(training.images, training.labels)
    torch.save(network.state_dict(), folder / "best.pth")
    export(network, folder / "model.onnx", (1, 3, 128, 128))

    shutil.copy(folder / "labels.txt", folder / "findings.txt")
    shutil.copy(folder / "best.pth", folder / "chest.pth")
    export(nn.Sequential(network, nn.Sigmoid()).eval(), folder / "chest.onnx", (1, 3, 128, 128))
    shutil.copytree(folder / "scans", folder / "validation")

    export(nn.Sequential(nn.Conv2d(1, 3, 1), network).eval(), folder / "ct.onnx", (1, 1, 224, 224))
    shutil.copy(folder / "ct.onnx", folder / "mr.onnx")
    (folder / "configs").mkdir()
    steps = example("your-model", "MONAI's steps", "json")
    (folder / "configs/inference.json").write_text(f'{{"preprocessing": {steps}}}')
    for number, each in enumerate(series(scans.images[:40, 0].astype("i2") - 80)):
        (folder / "head-ct" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (folder / f"head-ct/{number % 2}/{number}.dcm").write_bytes(dicom(each))
    frames = scans.images[:3, 0]
    (folder / "series").mkdir()
    (folder / "oct.dcm").write_bytes(dicom(frames))
    for number, each in enumerate(series(frames), 1):
        for name in (f"{number}.dcm", f"series/{number}.dcm", "scan.dcm"):
            (folder / name).write_bytes(dicom(each))
    write_radiology(folder)
    (folder / "rules.toml").write_text(example("pacs", "The rules file", "toml"))
    shutil.copytree(ROOT / "models/digits", folder / "bundles/digits")
    return link_the_clone(folder)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Server([*WHYSERVE, "serve"], tmp_path_factory.mktemp("gateway")) as server:
        yield f"127.0.0.1:{server.port}"


@pytest.fixture
def folder(files, tmp_path):
    return shutil.copytree(files, tmp_path / "here", symlinks=True)


def succeed(command, folder):
    done = run(command, folder, no_proxy="127.0.0.1")
    assert done.returncode == 0, (command, done.stdout[-2000:], done.stderr[-4000:])
    return done.stdout


@pytest.mark.parametrize("page", list(filter(typed, PAGES)))
def test_a_pages_commands_succeed(page, gateway, tmp_path, request):
    """The quick start gets only what a clone has. A page is given the bundles that earlier pages make."""
    folder = link_the_clone(tmp_path) if page == "quick-start" else request.getfixturevalue("folder")
    for bundle in ("runs/mine", "runs/trained"):
        if page != "quick-start" and not re.search(rf"--out {bundle}(\s|$)", PAGES[page]):
            shutil.copytree(ROOT / "models/retina", folder / bundle)
    for shown in typed(page):
        command = re.sub(r"(localhost|127\.0\.0\.1|gateway):3000", gateway, shown)
        given = arguments(command) or [None]
        if given == ["serve"]:  # The fixture runs this very command.
            assert httpx.get(f"http://{gateway}/models", trust_env=False).json()["models"]
        elif given[0] == "serve":
            with Server([*WHYSERVE, *given], folder / "server", cwd=folder) as server:
                assert server.http.get("/models").json()["models"]
        elif given[0] == "listen":
            ports = ["--port", port := free_port(), "--metrics-port", free_port()]
            with background([*WHYSERVE, *given, *ports], port, folder / "node.log") as node:
                assert node.poll() is None
        elif command.startswith("kubectl "):
            assert "kind: Deployment" in succeed([program("kubectl"), *command.split()[1:]], folder)
        else:
            strict = 'PATH="$PWD/.venv/bin:$PATH"; curl() { command curl --fail-with-body -sS "$@"; }; '
            shorter = (SHORTER_IN_README if page == "README" else SHORTER).get(given[0], "")
            shorter = "" if "--images 0" in command else shorter
            succeed(["bash", "-c", strict + command + shorter], folder)
            for written in re.findall(r" (?:--out|-o) (\S+)", command):
                assert (folder / written).exists(), shown


def test_the_python_tour(tmp_path):
    script = example("quick-start", "Use it from Python")
    assert succeed([sys.executable, "-c", script], link_the_clone(tmp_path)).startswith("3\n")
    assert (tmp_path / "runs/three.png").exists()


def test_the_main_map_is_found_in_python(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(example("explanations", "The main map"), names := {})
    assert (names["shown"].path, bool(names["shown"].scores)) == ("image_to_prediction", True)


def test_the_python_client(folder, gateway):
    script = example("api", "Python").replace("127.0.0.1:3000", gateway)
    shutil.copy(ROOT / "README.md", folder)
    _, good, bad = succeed([sys.executable, "-c", script], folder).splitlines()
    assert (good.split()[2], "not a DICOM" in bad) == ("3", True)


def test_a_module_is_imported(folder, monkeypatch):
    monkeypatch.chdir(folder)
    module = nn.Sequential(nn.Conv2d(3, 2, 5), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    module[0].weight.data = torch.stack([torch.ones(3, 5, 5), -torch.ones(3, 5, 5)]) / 20
    exec(example("your-model", "From PyTorch"), names := {"whyserve": whyserve, "module": module})
    assert names["model"].predict(np.zeros((128, 128), np.uint8)).prediction.label == "drusen"
    assert whyserve.load("runs/module").version == names["model"].version


def test_an_array_is_decoded(digits):
    result = digits.explain(ROOT / "examples/digit-7.png", methods="saliency", fusion="none", include="none")
    array = json.loads(result.model_dump_json())["attributions"][0]["values"]
    exec(example("api", "The answer"), names := {"numpy": np, "base64": base64, "array": array})
    np.testing.assert_array_equal(names["values"], result.attributions[0].values)
