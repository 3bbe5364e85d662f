import numpy as np
import pytest
import torch
from captum.attr import DeepLift
from torch import nn

import whyserve
from tests.processes import invoke
from tests.support import assert_same_map, bars, find, write_folders
from whyserve.errors import WhyserveError
from whyserve.nets.resnet import resnet

IMAGE = bars(2, 32, seed=3).images[1]


@pytest.fixture(scope="module")
def backbone():
    torch.manual_seed(0)
    return resnet("resnet18")[0].eval()


def checkpoint(backbone, head):
    """As a training script saves one: nested, wrapped, and with dropout before the classifier."""
    state = {**backbone.state_dict(), "fc.1.weight": head.weight, "fc.1.bias": head.bias}
    return {"epoch": 3, "state_dict": {f"module.{name}": value.detach() for name, value in state.items()}}


def imported(tmp_path, content, *flags):
    torch.save(content, tmp_path / "weights.pth")
    invoke("import", tmp_path / "weights.pth", "--out", tmp_path / "mine", "--size=32", *flags)
    return whyserve.load(tmp_path / "mine")


@pytest.mark.parametrize(("name", "count"), [("resnet18", 11_689_512), ("resnet50", 25_557_032)])
def test_the_resnets_have_the_published_number_of_parameters(name, count):
    with torch.device("meta"):
        network, features = resnet(name)
    assert sum(each.numel() for each in network.parameters()) + (features + 1) * 1000 == count


def test_imported_weights_compute_what_they_did_and_get_every_method(tmp_path, backbone, digits):
    head, data = nn.Linear(512, 3), write_folders(bars(30, 32), tmp_path / "data")
    (tmp_path / "labels.txt").write_text("across\r\ndown, mostly\r\nsquare\r\n")
    flags = ["--mean=0.2", "--std=0.3", "--labels", tmp_path / "labels.txt", "--data", data]
    model = imported(tmp_path, checkpoint(backbone, head), *flags)
    methods = digits.description.offers.methods
    result = model.explain(IMAGE, methods=methods, samples=4, include="none")
    x = torch.tensor(IMAGE / 255).float()[None]
    np.testing.assert_allclose(result.prediction.logits, head(backbone((x - 0.2) / 0.3))[0].detach(), atol=1e-4)
    assert [each.method for each in result.attributions] == [*methods, "rbm"]
    expected = DeepLift(nn.Sequential(model.encoder, model.head)).attribute(
        x.requires_grad_(), 0.5, result.prediction.index
    )
    assert_same_map(find(result, "image_to_prediction", "deeplift").values, expected[0].sum(0).detach().numpy())
    assert model.labels == ("across", "down, mostly", "square")
    assert model.predict(255 - IMAGE).warnings[0].code == "out_of_distribution"


def test_grey_weights_with_one_logit_become_two_classes(tmp_path, backbone):
    head, stem = nn.Linear(512, 1), nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    content = checkpoint(backbone, head)
    content["state_dict"]["module.conv1.weight"] = stem.weight.detach()
    with pytest.raises(WhyserveError, match="Pass --mean and --std"):
        imported(tmp_path, content)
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
    model = imported(tmp_path, checkpoint(backbone, nn.Linear(512, 3)), f"--size={size}", "--data", data)
    result = model.explain(IMAGE, samples=4, fuse="lime,saliency")
    assert all(np.isfinite(each.values).all() and np.isfinite(each.scores.irof) for each in result.attributions)
    assert [len(model.predict(image).warnings) for image in (bars(30, 32).images[1], 255 - IMAGE)] == [0, 1]
