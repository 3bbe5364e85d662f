"""ResNet-18 and ResNet-50 (He et al. 2016), with the parameter names of torchvision and timm."""

from collections import OrderedDict

from torch import Tensor, nn

# Blocks per stage, and whether they are bottlenecks.
_LAYOUTS = {"resnet18": ((2, 2, 2, 2), False), "resnet50": ((3, 4, 6, 3), True)}


class Block(nn.Module):
    """A residual block of (channels, kernel, stride) convolutions."""

    def __init__(self, inputs: int, convolutions: list[tuple[int, int, int]], stride: int) -> None:
        super().__init__()
        self.branch: list[str] = []
        channels = inputs
        for number, (outputs, kernel, step) in enumerate(convolutions, 1):
            layers: dict[str, nn.Module] = {
                f"conv{number}": nn.Conv2d(channels, outputs, kernel, step, kernel // 2, bias=False),
                f"bn{number}": nn.BatchNorm2d(outputs),
            }
            if number < len(convolutions):
                layers[f"relu{number}"] = nn.ReLU()
            for name, layer in layers.items():
                self.add_module(name, layer)
            self.branch += layers
            channels = outputs
        self.downsample = nn.Sequential()
        if stride != 1 or inputs != channels:
            self.downsample.extend([nn.Conv2d(inputs, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)])
        self.relu = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for name in self.branch:
            y = getattr(self, name)(y)
        return self.relu(y + self.downsample(x))


def resnet(name: str) -> tuple[nn.Sequential, int]:
    """The network up to its pooled features, [N, 3, H, W] to [N, F], and F."""
    depths, bottleneck = _LAYOUTS[name]
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    channels = 64
    for stage, depth in enumerate(depths):
        width, blocks = 64 * 2**stage, []
        for index in range(depth):
            stride = 2 if stage and not index else 1
            if bottleneck:
                convolutions = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                convolutions = [(width, 3, stride), (width, 3, 1)]
            blocks.append(Block(channels, convolutions, stride))
            channels = convolutions[-1][0]
        layers[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    return nn.Sequential(layers), channels
