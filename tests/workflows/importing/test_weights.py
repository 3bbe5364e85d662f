import argparse
import json
import sys
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.special import expit
from torch import nn

import whyserve
from tests.processes import invoke
from tests.support import AS_IT_IS_FLAGS, bars, find, write_folders
from whyserve.core.errors import WhyserveError
from whyserve.model.nets.pretrained import resnet_state
from whyserve.model.nets.resnet import resnet

IMAGE = bars(2, 32, seed=3).images[1]


@pytest.fixture(scope="module")
def backbone():
    torch.manual_seed(0)
    return resnet("resnet18")[0].eval()


def checkpoint(backbone, head):
    """As a training script saves one: nested, wrapped, and with dropout before the classifier."""
    state = {**backbone.state_dict(), "fc.1.weight": head.weight, "fc.1.bias": head.bias}
    return {"epoch": 3, "state_dict": {f"module.{name}": value.detach() for name, value in state.items()}}


def imported(tmp_path, content, *flags, scaling=AS_IT_IS_FLAGS):
    torch.save(content, tmp_path / "weights.pth")
    invoke("import", tmp_path / "weights.pth", "--out", tmp_path / "mine", "--size=32", *scaling, *flags)
    return whyserve.load(tmp_path / "mine")


@pytest.mark.parametrize(("name", "count"), [("resnet18", 11_689_512), ("resnet50", 25_557_032)])
def test_the_resnets_have_the_published_number_of_parameters(name, count):
    with torch.device("meta"):
        network, features = resnet(name)
    assert sum(each.numel() for each in network.parameters()) + (features + 1) * 1000 == count


def test_imported_weights_compute_what_they_did_and_get_every_method(tmp_path, backbone, digits):
    head, data = nn.Linear(512, 3), write_folders(bars(30, 32), tmp_path / "data")
    (tmp_path / "labels.txt").write_text("across\r\ndown, mostly\r\nsquare\r\n")
    flags = ["--mean=0.2", "--std=0.3", "--labels", tmp_path / "labels.txt", "--data", data, "--concepts=0"]
    model = imported(tmp_path, checkpoint(backbone, head), *flags, "--no-choose-maps")
    methods = digits.description.offers.methods
    result = model.explain(IMAGE, methods=methods, fusion="rbm", samples=4, include="none")
    x = torch.tensor(IMAGE / 255).float()[None]
    np.testing.assert_allclose(result.prediction.logits, head(backbone((x - 0.2) / 0.3))[0].detach(), atol=1e-4)
    assert [each.method for each in result.attributions] == [*methods, "rbm"]
    assert find(result, "image_to_prediction", "deeplift").completeness_error < 1e-4
    assert model.labels == ("across", "down, mostly", "square")
    assert model.predict(255 - IMAGE).warnings[0].code == "out_of_distribution"


def test_grey_weights_with_one_logit_become_two_classes(tmp_path, backbone):
    head, stem = nn.Linear(512, 1), nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    content = checkpoint(backbone, head)
    content["state_dict"]["module.conv1.weight"] = stem.weight.detach()
    with pytest.raises(WhyserveError, match="state it with --mean and --std"):
        imported(tmp_path, content, scaling=())
    result = imported(tmp_path, content, "--mean=0", "--std=1").predict(IMAGE[0])
    expected = head(backbone[1:](stem(torch.tensor(IMAGE[None, :1] / 255).float()))).sigmoid()
    assert result.prediction.probabilities["1"] == pytest.approx(expected.item(), abs=1e-5)


def test_other_networks_and_pickled_models_are_refused(tmp_path, backbone):
    deeper = checkpoint(backbone, nn.Linear(512, 3))
    deeper["state_dict"]["module.layer1.2.conv1.weight"] = torch.zeros(1)
    for content, cause in [
        (deeper, r"layer1\.2\.conv1\.weight.*export any other network to ONNX"),
        (backbone.state_dict(), "0 layers under fc"),
        ({"features.0.weight": torch.zeros(1)}, "torchvision or timm naming"),
        (nn.Linear(2, 2), "pickled model is not opened"),
    ]:
        with pytest.raises(WhyserveError, match=cause):
            imported(tmp_path, content)


@pytest.mark.parametrize("size", [8, 15])
def test_a_small_input_gets_finite_maps_and_a_working_warning(tmp_path, backbone, size):
    data = write_folders(bars(30, 32), tmp_path / "data")
    model = imported(
        tmp_path, checkpoint(backbone, nn.Linear(512, 3)), f"--size={size}", "--data", data, "--concepts=0"
    )
    result = model.explain(IMAGE, samples=4, fuse="lime,saliency")
    assert all(np.isfinite(each.values).all() and np.isfinite(each.scores.irof) for each in result.attributions)
    assert [len(model.predict(image).warnings) for image in (bars(30, 32).images[1], 255 - IMAGE)] == [0, 1]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


class Hyperparameters(dict):
    pass


@pytest.mark.parametrize("key", ["state_dict", "net"])
def test_a_checkpoints_extras_are_passed_over_and_none_of_its_code_is_run(tmp_path, backbone, key):
    head = nn.Linear(512, 3)
    extras = {
        "args": argparse.Namespace(arch="resnet18", gp=None, data=Path("scans"), device=torch.device("cpu")),
        "best": np.float64(0.9),
        "curve": np.arange(3.0),
        "history": defaultdict(list, loss=[1.0]),
        "recent": deque([1, 2]),
        "hyper_parameters": Hyperparameters(rate=0.1),
        "seen": {1, 2},
        "loss": nn.CrossEntropyLoss(torch.ones(3)),
        "optimizer": torch.optim.Adam(head.parameters()).state_dict(),
        "trap": Trap(tmp_path / "sprung"),
    }
    model = imported(tmp_path, {**extras, key: checkpoint(backbone, head)["state_dict"]}, "--mean=0", "--std=1")
    expected = head(backbone(torch.tensor(IMAGE / 255).float()[None]))[0].detach()
    np.testing.assert_allclose(model.predict(IMAGE).prediction.logits, expected, atol=1e-4)
    assert not (tmp_path / "sprung").exists()


def test_formats_that_cannot_be_read_without_running_them_are_refused(tmp_path):
    torch.save({"trap": Trap(tmp_path / "sprung")}, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.jit.script(nn.Linear(2, 2)).save(tmp_path / "script.pt")
    for name in ("old.pth", "script.pt"):
        with pytest.raises(WhyserveError, match="no weights that can be read"):
            invoke("import", tmp_path / name, "--out", tmp_path / "mine")
    assert not (tmp_path / "sprung").exists()


def test_two_resnets_in_one_checkpoint_are_named(tmp_path, backbone):
    states = {name: checkpoint(backbone, nn.Linear(512, 3))["state_dict"] for name in ("student", "teacher")}
    with pytest.raises(WhyserveError, match="several ResNets: 'student/module', 'teacher/module'"):
        imported(tmp_path, states)


def test_a_checkpoint_gives_the_resnet_that_is_meant_or_says_what_is_in_doubt(backbone):
    plain = {**backbone.state_dict(), "fc.weight": torch.zeros(3, 512)}
    averaged = {**plain, "fc.weight": torch.ones(3, 512)}

    def under(prefix, state):
        return {prefix + name: value for name, value in state.items()}

    def fc(saved, key=None):
        return resnet_state(saved, "it", key)["fc.weight"].mean()

    both = [
        {"state_dict": plain, "state_dict_ema": averaged},
        {"state_dict": under("model.", plain) | under("model_ema.module.", averaged)},
        {"model": plain, "ema": {"module": averaged, "updates": 3}},
        plain | under("ema.", averaged),
    ]
    for saved, key in zip(both, ("state_dict_ema", "state_dict/model_ema.module", "ema/module", "ema"), strict=True):
        with pytest.raises(WhyserveError, match=f"'{key}'.*EMA"):
            fc(saved)
        assert fc(saved, key) == 1
    assert fc({"model": plain, "model_ema": plain}) == 0
    for extra in ("criterion.weight", "loss_fn.pos_weight", "class_weights", "val_metrics.confmat"):
        assert resnet_state({"state_dict": {**plain, extra: torch.ones(3)}}, "it").keys() == plain.keys()
    for extra in ("head.weight", "normalise.mean"):
        with pytest.raises(WhyserveError, match=f"{extra} beside its ResNet"):
            fc(under("backbone.", plain) | {extra: torch.ones(3)})


@pytest.mark.parametrize(
    ("extras", "sign"),
    [
        ({"arch": "resnetblur18"}, "arch = 'resnetblur18'"),
        ({"args": argparse.Namespace(model="resnetaa50")}, "model = 'resnetaa50'"),
        ({"args": argparse.Namespace(model="resnet18", gp="max")}, "gp = 'max'"),
        ({"args": argparse.Namespace(model_kwargs={"output_stride": 8})}, "output_stride = '8'"),
        ({"config": {"replace_stride_with_dilation": [False, True, True]}}, "replace_stride_with_dilation"),
        ({"config": {"aa_layer": nn.AvgPool2d}}, "sets aa_layer"),
    ],
)
def test_a_variant_with_a_plain_resnets_weights_is_refused_by_what_was_saved_with_it(tmp_path, backbone, extras, sign):
    with pytest.raises(WhyserveError, match=f"not a plain ResNet.*{sign}"):
        imported(tmp_path, {**checkpoint(backbone, nn.Linear(512, 3)), **extras})


def test_an_anti_aliased_resnet_is_known_by_its_list_of_modules_or_its_name(tmp_path):
    network = resnet("resnet18")[0]
    network.fc = nn.Linear(512, 3)
    save_file(network.state_dict(), tmp_path / "resnetblur18.safetensors")
    with pytest.raises(WhyserveError, match="its name is an anti-aliased"):
        invoke("import", tmp_path / "resnetblur18.safetensors", "--out", tmp_path / "mine")
    network.maxpool = nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(3, 2, 1))
    with pytest.raises(WhyserveError, match="followed by a blur"):
        imported(tmp_path, network.state_dict())


@pytest.fixture
def timm_folder(tmp_path, backbone, monkeypatch):
    """Weights with timm's config.json, where timm itself is not installed."""
    monkeypatch.setitem(sys.modules, "timm", None)
    save_file(checkpoint(backbone, nn.Linear(512, 3))["state_dict"], tmp_path / "model.safetensors")
    published = {
        "input_size": [3, 64, 64],
        "crop_pct": 0.8,
        "interpolation": "bicubic",
        "mean": [0, 0, 0],
        "std": [1] * 3,
    }

    def write(**changes):
        config = {"architecture": "resnet18", "pretrained_cfg": published, **changes}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path

    return write


@pytest.mark.parametrize(
    "changes", [{"architecture": "resnetblur18"}, {"global_pool": "max"}, {"model_args": {"output_stride": 16}}]
)
@pytest.mark.parametrize("name", ["", "model.safetensors"])
def test_timms_config_tells_a_variant(timm_folder, tmp_path, changes, name):
    with pytest.raises(WhyserveError, match="only the plain ResNet"):
        invoke("import", timm_folder(**changes) / name, "--out", tmp_path / "mine")


def test_timms_config_gives_the_crop_and_filter_and_flags_the_task_and_layer(timm_folder, tmp_path):
    said = invoke(
        "import", timm_folder(), "--out", tmp_path / "mine", "--task=multi_label", "--layer=layer3", "--unchecked"
    ).stderr
    assert "from the central 0.8 by bicubic" in said
    assert "Feature layer for Grad-CAM and concepts: layer3, 4 x 4" in said
    assert "Warning" not in said
    result = whyserve.load(tmp_path / "mine").explain(IMAGE, methods="grad_cam", fusion="none", include="none")
    np.testing.assert_allclose(list(result.prediction.probabilities.values()), expit(result.prediction.logits))
    assert (result.attributions[0].parameters["layer"], result.geometry.crop) == ("layer3", [0.1, 0.1, 0.9, 0.9])


def test_timms_old_config_has_its_settings_at_the_top_level(backbone, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    torch.save(checkpoint(backbone, head := nn.Linear(512, 3))["state_dict"], tmp_path / "pytorch_model.bin")
    config = {"architecture": "resnet18", "input_size": [3, 32, 32], "mean": [0.2] * 3, "std": [0.1] * 3}
    (tmp_path / "config.json").write_text(json.dumps({**config, "crop_pct": 1.0, "labels": ["a", "b", "c"]}))
    invoke("import", tmp_path, "--out", tmp_path / "mine")
    prediction = whyserve.load(tmp_path / "mine").predict(IMAGE).prediction
    expected = head(backbone((torch.tensor(IMAGE / 255).float()[None] - 0.2) / 0.1))[0].detach()
    np.testing.assert_allclose(prediction.logits, expected, atol=1e-4)
    assert list(prediction.probabilities) == ["a", "b", "c"]
