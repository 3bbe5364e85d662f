import tempfile

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from torch import nn

import whyserve
from tests.processes import invoke
from tests.support import AS_IT_IS, assert_same_map, bars, write_folders
from tests.workflows.importing.networks import export
from whyserve.core.errors import WhyserveError

IMAGE = bars(2, 16).images[1]
X = torch.tensor(IMAGE / 255).float()[None]
SMALL = {"size": 16, "channels": 3, "labels": ["across", "down", "square"], **AS_IT_IS}


def small():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(4 * 14 * 14, 3)
    return nn.Sequential(*layers)


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.inner, self.function = small(), function

    def forward(self, x):
        return self.function(self.inner, x)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.fc = nn.Conv2d(3, 8, 4, 4), nn.Linear(8, 3)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        return self.fc(self.block(self.patches(x).flatten(2).transpose(1, 2)).mean(1))


class TwoInputs(nn.Module):
    def forward(self, image, age):
        return image.mean((2, 3)) + age


def test_a_module_in_training_is_read_in_evaluation_mode_and_left_as_it_was():
    module = small()
    module[1].eval()
    state = {name: value.clone() for name, value in module.state_dict().items()}
    mean, std = torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1), 0.5
    logits = whyserve.from_torch(module, **{**SMALL, "mean": mean, "std": std}).predict(IMAGE).prediction.logits
    assert [layer.training for layer in module] == [True, False, True, True, True, True]
    assert all(torch.equal(value, state[name]) for name, value in module.state_dict().items())
    assert all(each.requires_grad and each.grad is None for each in module.parameters())
    np.testing.assert_allclose(logits, module.eval()((X - mean) / std)[0].detach(), atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: small().double(),
        lambda: nn.DataParallel(small()),
        lambda: Around(lambda inner, x: {"logits": inner(x), "pixels": x}),
        lambda: Around(lambda inner, x: (inner(x),)),
        lambda: Around(lambda inner, x: inner(x)[..., None, None]),
        lambda: Around(lambda inner, x: inner(x).softmax(1)),
        lambda: Around(lambda inner, x: inner(x).log_softmax(1)),
    ],
    ids=["double", "parallel", "dict", "tuple", "pooled", "softmax", "log softmax"],
)
def test_the_ways_in_which_modules_give_their_scores(make):
    found = whyserve.from_torch(make(), **SMALL).predict(IMAGE).prediction.probabilities
    np.testing.assert_allclose(list(found.values()), small().eval()(X).softmax(1)[0].detach(), atol=1e-5)


def test_pytorchs_own_attention_is_exported():
    module = Attending().eval()
    result = whyserve.from_torch(module, **SMALL).explain(IMAGE, methods="grad_cam", fusion="none", include="none")
    np.testing.assert_allclose(result.prediction.logits, module(X)[0].detach(), atol=1e-5)
    assert result.attributions[0].parameters["grid"] == [4, 4]


def test_a_sequentials_layers_go_by_their_numbers(capsys):
    whyserve.from_torch(small(), **SMALL, layer="1")
    assert "Feature layer for Grad-CAM and concepts: 1 (" in capsys.readouterr().err


def test_logits_that_happen_to_lie_in_the_unit_range_are_logits():
    module = small()
    nn.init.constant_(module[-1].bias, 1 / 3)
    module[-1].weight.data *= 1e-2
    logits = whyserve.from_torch(module, **SMALL).predict(IMAGE).prediction.logits
    np.testing.assert_allclose(logits, module.eval()(X)[0].detach(), atol=1e-5)


def test_an_ensemble_of_sigmoids_keeps_its_probabilities():
    module = Around(lambda inner, x: (inner(x).sigmoid() + inner(x.flip(3)).sigmoid()) / 2).eval()
    result = whyserve.from_torch(module, **SMALL).explain(IMAGE, methods="integrated_gradients", fusion="none")
    np.testing.assert_allclose(list(result.prediction.probabilities.values()), module(X)[0].detach(), atol=1e-6)
    assert result.attributions[0].completeness_error < 0.01


def test_the_bundle_is_kept_where_asked_and_otherwise_leaves_nothing_on_disk(tmp_path, capsys, monkeypatch):
    data = write_folders(bars(30, 16), tmp_path / "data")
    model = whyserve.from_torch(small(), **SMALL, out=tmp_path / "mine", data=data)
    assert ", on 30 images." in capsys.readouterr().err
    assert (whyserve.load(tmp_path / "mine").version, model.name, len(model.references)) == (model.version, "mine", 3)
    assert {path.suffix for path in (tmp_path / "mine").iterdir()} == {".json", ".onnx", ".safetensors", ".md"}
    assert model.predict(255 - IMAGE).warnings[0].code == "out_of_distribution"
    with pytest.raises(WhyserveError, match="already holds a bundle"):
        whyserve.from_torch(small(), **SMALL, out=tmp_path / "mine")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    model = whyserve.from_torch(small(), **SMALL)
    assert not list(scratch.glob("**/*.onnx"))
    assert model.explain(IMAGE, methods="saliency", fusion="none", include="none").attributions


@pytest.mark.parametrize("labels", [["bone age"], ["young", "old"]])
def test_a_single_score_that_is_never_near_0_is_a_regression_unless_two_classes_are_named(labels):
    module, settings = Around(lambda inner, x: 120 + inner(x)[:, :1]).eval(), {**SMALL, "labels": labels}
    if len(labels) == 2:
        assert whyserve.from_torch(module, **settings).predict(IMAGE).prediction.label == "old"
    else:
        with pytest.raises(WhyserveError, match="a regression model"):
            whyserve.from_torch(module, **settings)


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()])
def test_both_classes_of_a_single_score_have_maps_and_they_are_opposite(last):
    module = Around(lambda inner, x: last(inner(x)[:, :1])).eval()
    model = whyserve.from_torch(module, **{**SMALL, "labels": ["normal", "abnormal"]})
    options = {"methods": "integrated_gradients", "fusion": "none", "include": "none"}
    against, towards = (model.explain(IMAGE, target=target, **options) for target in model.labels)
    expected = IntegratedGradients(module.inner).attribute(X, 0.5, 0)[0].sum(0).detach().numpy()
    assert_same_map(towards.attributions[0].values, expected, 0.02)
    assert_same_map(against.attributions[0].values, -expected, 0.02)
    assert towards.prediction.probabilities["abnormal"] == pytest.approx(module.inner(X)[0, 0].sigmoid().item())


NOT_CLASSIFIERS = {
    "bag of tiles": (Around(lambda inner, x: inner(x).amax(0, keepdim=True)).eval(), [(4, 3, 16, 16)]),
    "a bag of tiles": (Around(lambda inner, x: inner(x[0].squeeze(1)).mean(0)[None]).eval(), [(1, 4, 3, 16, 16)]),
    "2 inputs": (TwoInputs(), [(1, 3, 16, 16), (1, 1)]),
    "segmentation": (nn.Conv2d(3, 3, 1), [(1, 3, 16, 16)]),
}


@pytest.mark.parametrize("cause", NOT_CLASSIFIERS)
def test_what_is_no_classifier_is_refused_as_a_module_and_as_a_graph(cause, tmp_path):
    module, shapes = NOT_CLASSIFIERS[cause]
    with pytest.raises(WhyserveError, match=cause):
        whyserve.from_torch(module, **SMALL)
    with pytest.raises(WhyserveError, match=cause):
        invoke("import", export(module, tmp_path / "model.onnx", *shapes), "--out", tmp_path / "mine")


@pytest.mark.parametrize(
    ("module", "changes", "cause"),
    [
        (small(), {"size": 32}, "fails on images of 3 x 32 x 32"),
        (small(), {"labels": ["a", "b"]}, "3 classes, but 2 labels"),
        (small(), {"labels": "abc"}, "labels is a list"),
        (small().state_dict(), {}, "Pass a torch.nn.Module"),
        (Around(lambda inner, x: (inner(x), inner(x))), {}, "several things"),
        (Around(lambda inner, x: inner(x) if len(x) == 2 else -inner(x)), {}, "other scores than the module"),
        (Around(lambda inner, x: inner(nn.functional.dropout(x))), {}, "training mode"),
        (Around(lambda inner, x: inner(torch.fft.fft2(x).real)), {}, "cannot be exported.*fft"),
    ],
)
def test_other_faults_name_their_cause(module, changes, cause):
    with pytest.raises(WhyserveError, match=cause):
        whyserve.from_torch(module, **{**SMALL, **changes})


class Registers(nn.Module):
    """Scores the brightness of its patches. Five learnt tokens stand before them or after."""

    def __init__(self, before):
        super().__init__()
        self.before, self.learnt = before, nn.Parameter(torch.rand(1, 5, 3))
        self.embed = nn.Conv2d(3, 3, 4, 4, bias=False)
        self.embed.weight.data.abs_()

    def forward(self, x):
        patches = self.embed(x).flatten(2).transpose(1, 2)
        learnt = self.learnt.expand(x.shape[0], -1, -1)
        return 10 * torch.cat([learnt[:, : self.before], patches, learnt[:, self.before :]], 1).relu().mean(1)


@pytest.mark.parametrize("before", [0, 1, 5])
def test_learnt_tokens_do_not_shift_the_map(before):
    image = np.zeros((16, 16, 3), np.uint8)
    image[4:8, 8:12] = 255
    model = whyserve.from_torch(Registers(before), **SMALL)
    values = model.explain(image, preset="quick").attributions[0].values
    assert image[np.unravel_index(values.argmax(), values.shape)].all()
