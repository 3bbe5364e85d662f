import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers

from tests.backbones import saved_backbone
from whyserve.core.errors import ConfigurationError
from whyserve.images.preprocessing import Preprocessing
from whyserve.workflows.training.pretrained.backbone import load_backbone
from whyserve.workflows.training.pretrained.graphs import check_exportable

STEPS = Preprocessing.for_pictures(48, 3)


@pytest.mark.parametrize(
    ("kind", "blocks"),
    [("registers", 2), ("vit", 2), ("grey vit", 2), ("clip", 2), ("swin", 2), ("resnet", 2), ("convnext", 3)],
)
def test_a_change_to_the_image_shows_most_in_the_patch_that_holds_it(tmp_path, kind, blocks):
    backbone = load_backbone(saved_backbone(tmp_path, kind), STEPS, 0.6)
    images = torch.rand(1, 3, 48, 48, generator=torch.Generator().manual_seed(0)).repeat(2, 1, 1, 1) / 10 + 0.3
    images[1, :, 8:16, 32:40] = 1
    before, after = backbone(images)
    assert (backbone.grid, len(backbone.blocks())) == ((6, 6), blocks)
    row, column = divmod(int((after - before).norm(dim=1).argmax()), 6)
    assert max(abs(row - 1), abs(column - 4)) <= (kind == "resnet")  # Its cells see far beyond their own squares.


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["vit", "clip", "swin", "resnet", "convnext"])
def test_other_families_can_be_served_with_their_gradients(tmp_path, kind):
    assert check_exportable(load_backbone(saved_backbone(tmp_path, kind), STEPS), kind) is None


def test_the_features_are_the_librarys_own_after_its_published_scaling(tmp_path):
    folder, images = saved_backbone(tmp_path, "vit"), torch.rand(2, 1, 32, 32)
    processor = transformers.ViTImageProcessorPil(
        do_resize=False, image_mean=[0.1, 0.2, 0.3], image_std=[0.5, 0.4, 0.3]
    )
    processor.save_pretrained(folder)
    pixels = processor(list(images.expand(-1, 3, -1, -1).numpy()), do_rescale=False, return_tensors="pt")
    state = transformers.AutoModel.from_pretrained(folder)(**pixels, output_hidden_states=True).hidden_states[2]
    found = load_backbone(folder, Preprocessing.for_pictures(32, 1), 0.6)(images)
    torch.testing.assert_close(found, torch.nn.functional.layer_norm(state[:, 1:], (32,), eps=1e-12), atol=1e-3, rtol=0)


def test_patches_that_do_not_fill_the_image_leave_no_edge_unseen(tmp_path):
    backbone = load_backbone(saved_backbone(tmp_path, "vit"), Preprocessing.for_pictures((35, 50), 1))
    images = torch.zeros(2, 1, 35, 50)
    images[1, 0, -1, -1] = 1
    before, after = backbone(images)
    assert (backbone.grid, (after - before).norm(dim=1).argmax()) == ((4, 6), 23)


@pytest.mark.parametrize("source", ["nobody/nothing", "/no/such/folder"])
def test_with_no_way_to_a_backbone_the_error_names_the_folder_form_and_the_cnn(source, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigurationError, match=rf"{source} cannot be loaded.*pretrained=FOLDER.*--recipe cnn"):
        load_backbone(source, STEPS)


def test_a_backbone_whose_features_would_be_random_is_refused(tmp_path):
    weights = safetensors.torch.load_file(path := f"{saved_backbone(tmp_path, 'vit')}/model.safetensors")
    safetensors.torch.save_file({key: each for key, each in weights.items() if "layer.1." not in key}, path)
    with pytest.raises(ConfigurationError, match=r"no trained .*\.1\."):
        load_backbone(str(tmp_path), STEPS)
    with pytest.raises(ConfigurationError, match="masked autoencoder"):
        load_backbone(saved_backbone(tmp_path, "mae"), STEPS)
