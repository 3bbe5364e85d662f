import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from skimage import data as photographs

import whyserve
from tests.processes import invoke
from tests.workflows.importing.networks import SIZE, build
from whyserve.core.errors import WhyserveError

CAT = Image.fromarray(photographs.chelsea())
SQUARE = {"height": SIZE, "width": SIZE}
PROCESSORS = {
    "warped": ("ViT", {"size": SQUARE}),
    "crop_pct": ("ConvNext", {"size": {"shortest_edge": SIZE}, "crop_pct": 0.9}),
    "short side": ("Bit", {"size": {"shortest_edge": 75}, "crop_size": SQUARE}),
    "warped, then cropped": ("DeiT", {"size": {"height": 71, "width": 71}, "crop_size": SQUARE}),
    "blue first": ("MobileViT", {"size": {"shortest_edge": 72}, "crop_size": SQUARE}),
    "scaled twice": ("EfficientNet", {"size": SQUARE}),
}


def saved(folder, kind="warped", network=None, **config):
    network = network or build("resnet")
    network.config.update({"id2label": {0: "crane", 1: "tench, Tinca", 2: "crane"}, **config})
    family, options = PROCESSORS[kind]
    processor = getattr(transformers, f"{family}ImageProcessorPil")(**options)
    network.save_pretrained(folder / "saved")
    processor.save_pretrained(folder / "saved")
    return network, processor


def imported(folder, *flags):
    invoke("import", folder / "saved", "--out", folder / "mine", "--unchecked", *flags)
    return whyserve.load(folder / "mine")


@pytest.mark.parametrize("kind", PROCESSORS)
def test_a_saved_model_gives_the_logits_of_its_own_processor_and_network(tmp_path, kind):
    network, processor = saved(tmp_path, kind)
    model = imported(tmp_path)
    for image in (CAT, CAT.transpose(Image.Transpose.ROTATE_90).crop((0, 0, 300, 333))):
        with torch.no_grad():
            expected = network(**processor(image, return_tensors="pt")).logits[0]
        np.testing.assert_allclose(model.predict(image).prediction.logits, expected, atol=1e-3)
    assert model.labels == ("crane (0)", "tench, Tinca", "crane (2)")


def test_the_config_says_that_a_model_is_multi_label_and_flags_win_over_it(tmp_path):
    saved(tmp_path, "crop_pct", problem_type="multi_label_classification")
    described = imported(tmp_path, "--crop=none", "--labels=a,b,c").description
    assert (described.task, described.input.crop, described.labels) == ("multi_label", None, ["a", "b", "c"])


def test_a_backbone_is_refused_since_its_head_would_be_random(tmp_path):
    saved(tmp_path, network=build("resnet").resnet)
    with pytest.raises(WhyserveError, match="no trained classifier"):
        imported(tmp_path)


def test_a_processor_that_does_something_else_is_refused(tmp_path):
    saved(tmp_path)
    transformers.ViTImageProcessorPil(size={"shortest_edge": SIZE}).save_pretrained(tmp_path / "saved")
    with pytest.raises(WhyserveError, match="does more than a resize and a central crop"):
        imported(tmp_path)


def test_one_output_of_no_stated_kind_is_refused_as_a_regression_until_the_user_says(tmp_path):
    config = transformers.ResNetConfig(num_labels=1, embedding_size=8, hidden_sizes=[8], depths=[1])
    saved(tmp_path, network=transformers.ResNetForImageClassification(config), id2label={0: "grade"})
    with pytest.raises(WhyserveError, match="a regression model"):
        imported(tmp_path)
    assert imported(tmp_path, "--task=single_label").labels == ("not grade", "grade")
