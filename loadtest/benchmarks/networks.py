"""The networks that users bring, as PyTorch modules that take ImageNet's normalised pixels."""

from collections.abc import Callable

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from whyserve.model.nets.resnet import resnet

SIZE, CLASSES = 224, 1000
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _resnet(name: str) -> nn.Module:
    network, features = resnet(name)
    network.add_module("fc", nn.Linear(features, CLASSES))
    network.load_state_dict(load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")))
    return network


def _unit(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(inputs), nn.ReLU(), nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)]


class _DenseLayer(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*_unit(inputs, 128, 1), *_unit(128, 32, 3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.branch(x)], 1)


def _densenet() -> nn.Module:
    """DenseNet-121 (Huang et al. 2017), with random weights: its speed does not depend on them."""
    torch.manual_seed(0)
    layers: list[nn.Module] = [
        nn.Conv2d(3, width := 64, 7, 2, 3, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
    ]
    for block, depth in enumerate((6, 12, 24, 16)):
        if block:
            layers += [*_unit(width, width := width // 2, 1), nn.AvgPool2d(2)]
        layers += [_DenseLayer(width + 32 * number) for number in range(depth)]
        width += 32 * depth
    top = nn.BatchNorm2d(width), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES)
    return nn.Sequential(*layers, *top)


class _Vit(nn.Module):
    def __init__(self) -> None:
        from transformers import ViTForImageClassification

        super().__init__()
        self.inner = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x).logits


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "ResNet-18": lambda: _resnet("resnet18"),
    "ResNet-50": lambda: _resnet("resnet50"),
    "DenseNet-121": _densenet,
    "ViT-B/16": _Vit,
}
