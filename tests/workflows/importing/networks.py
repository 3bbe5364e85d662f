"""Small networks of the families that users bring, with random weights."""

import warnings

import torch
import transformers
from torch import nn

SIZE, CLASSES = 64, 3


class DenseNet(nn.Module):
    """As torchvision writes it: growing concatenations, and a last ReLU that is a function, in place."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 7, 2, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
        self.dense = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(True), nn.Conv2d(width, 4, 3, padding=1)) for width in (8, 12)
        )
        self.transition = nn.Sequential(nn.Conv2d(16, 12, 1), nn.AvgPool2d(2), nn.BatchNorm2d(12))
        self.features = nn.Identity()
        self.classifier = nn.Linear(12, CLASSES)

    def forward(self, x):
        x = self.stem(x)
        for layer in self.dense:
            x = torch.cat([x, layer(x)], 1)
        x = self.features(nn.functional.relu(self.transition(x), inplace=True))
        return self.classifier(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def _configured(family, **config):
    config = getattr(transformers, f"{family}Config")(num_labels=CLASSES, **config)
    return getattr(transformers, f"{family}ForImageClassification")(config)


# Each family's network, and the module whose output is its usual Grad-CAM layer.
FAMILIES = {
    "resnet": (
        lambda: _configured("ResNet", embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2], layer_type="basic"),
        "resnet.encoder.stages.1",
    ),
    "densenet": (DenseNet, "features"),
    "efficientnet": (
        lambda: _configured("EfficientNet", width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128),
        "efficientnet.encoder.top_activation",
    ),
    "convnext": (
        lambda: _configured("ConvNext", num_stages=2, hidden_sizes=[8, 12], depths=[1, 1], layer_scale_init_value=0.5),
        "convnext.encoder.stages.1",
    ),
    "vit": (
        lambda: _configured(
            "ViT", image_size=SIZE, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32
        ),
        "vit.layers.1.layernorm_before",
    ),
    "swin": (
        lambda: _configured("Swin", image_size=SIZE, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4),
        "swin.layernorm",
    ),
}


class Logits(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        found = self.module(x)
        return getattr(found, "logits", found)


def build(family):
    """With weights and batch statistics that keep the activations alive."""
    torch.manual_seed(0)
    network = FAMILIES[family][0]()
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
            layer.reset_parameters()
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        network.train()(torch.rand(16, 3, SIZE, SIZE) * torch.rand(16, 3, 1, 1) * 2 - 0.5)
    return network.eval()


def export(network, path, *shapes, **options):
    """As most users do: with the batch size fixed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network, tuple(map(torch.rand, shapes)), path, dynamo=False, **{"opset_version": 17, **options}
        )
    return path
