"""Published classifiers by name, against their own library, on real photographs of skin."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import whyserve
from tests.processes import invoke


@pytest.fixture(scope="module")
def originals(public_data):
    paths = sorted((public_data / "isic/originals").glob("*/*.jpg"))
    assert len(paths) == 14
    return paths


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_transformers_model_answers_as_its_own_pipeline_does(name, originals, tmp_path):
    invoke("import", name, "--out", tmp_path / "mine")
    model = whyserve.load(tmp_path / "mine")
    pipeline = transformers.pipeline("image-classification", name, device="cpu", model_kwargs={"use_kernels": False})
    for path, result in zip(originals, model.predict(originals), strict=True):
        best = pipeline(Image.open(path))[0]
        assert result.prediction.label == best["label"]
        assert result.prediction.probabilities[best["label"]] == pytest.approx(best["score"], abs=0.01)
    result = model.explain(originals[0], methods="grad_cam,saliency", fusion="none", include="none")
    assert all(each.values.any() for each in result.attributions)


def test_a_timm_resnet_sees_what_its_config_says(originals, tmp_path):
    """timm itself needs torchvision, so its transform is spelt out: the short side to 235, and the central 224."""
    invoke("import", "timm/resnet18.a1_in1k", "--out", tmp_path / "mine")
    model = whyserve.load(tmp_path / "mine")
    for path, result in zip(originals, model.predict(originals), strict=True):
        image = Image.open(path)
        assert image.size == (600, 450)
        seen = np.asarray(image.resize((313, 235), Image.Resampling.BICUBIC))[6:230, 44:268]
        logits = model.head(model.encoder(torch.tensor(seen / 255).float().permute(2, 0, 1)[None]))
        assert result.prediction.index == logits.argmax()
        np.testing.assert_allclose(result.prediction.logits, logits[0], atol=0.02)
