"""Tiny backbones with random weights, saved as the hub has them, so that no test needs a download."""

import torch
import transformers

from whyserve.workflows.training.recipe_files import read_recipe

_BLOCKS = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
_VIT = {**_BLOCKS, "intermediate_size": 32}
CONFIGS = {
    "dinov2": ("Dinov2", {**_BLOCKS, "mlp_ratio": 1, "patch_size": 6, "image_size": 36}),
    "registers": ("Dinov2WithRegisters", {**_BLOCKS, "num_register_tokens": 4}),
    "vit": ("ViT", _VIT),
    "grey vit": ("ViT", {**_VIT, "num_channels": 1}),
    "clip": ("CLIP", {"vision_config": _VIT, "text_config": {"hidden_size": 8, "num_hidden_layers": 1}}),
    "swin": ("Swin", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2, "image_size": 48}),
    "resnet": ("ResNet", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}),
    "convnext": ("ConvNext", {"hidden_sizes": [8, 16], "depths": [1, 2], "num_stages": 2}),
    "mae": ("ViTMAE", _VIT),
}


def saved_backbone(folder, kind="dinov2"):
    family, options = CONFIGS[kind]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModel.from_config(getattr(transformers, f"{family}Config")(**options)).save_pretrained(folder)
    return str(folder)


def backbone_flags(folder, **changes):
    """The default recipe, made quick."""
    keys = {"pretrained": folder, "size": 48, "views": 2, "max_steps": 150, "learning_rate": 0.02, "latents": 4}
    keys |= {"concepts": 0, "flip": "none", "rotate": 0, "contrast": 0.05, "occlusion_window": 16, **changes}
    return [f"{key}={value}" for key, value in keys.items()]


def backbone_recipe(folder, **changes):
    return read_recipe("default", backbone_flags(folder, **changes))
