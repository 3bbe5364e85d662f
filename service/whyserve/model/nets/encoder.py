"""Images to latents: q(z | x)."""

from torch import Tensor, nn

from whyserve.images.input_spec import InputSpec
from whyserve.model.bundle.architecture import Architecture
from whyserve.model.nets.layers import Normalise, dense
from whyserve.model.nets.resnet import resnet


class Encoder(nn.Module):
    """[N, C, H, W] in [0, 1] to the latent means [N, L], or to features where there are no latents."""

    def __init__(self, architecture: Architecture, spec: InputSpec) -> None:
        super().__init__()
        is_cnn = architecture.encoder == "cnn"
        self.normalise = Normalise(spec.channels if is_cnn else 3)
        self.backbone, features = _cnn(architecture, spec) if is_cnn else resnet(architecture.encoder)
        sizes = (features, *architecture.hidden)
        self.hidden = nn.Sequential(*dense(sizes))
        latents = architecture.latents
        self.mean = nn.Linear(sizes[-1], latents) if latents else nn.Identity()
        self.log_variance = nn.Linear(sizes[-1], latents) if latents else nn.Identity()
        self.outputs = latents or sizes[-1]

    def forward(self, images: Tensor) -> Tensor:
        return self.mean(self._features(images))

    def posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log variance of q(z | x), each [N, L]."""
        features = self._features(images)
        # The bounds keep exp() finite through the first steps of training.
        return self.mean(features), self.log_variance(features).clamp(-20, 10)

    def _features(self, images: Tensor) -> Tensor:
        return self.hidden(self.backbone(self.normalise(images)))


def _cnn(architecture: Architecture, spec: InputSpec) -> tuple[nn.Sequential, int]:
    layers: list[nn.Module] = []

    def convolve(inputs: int, outputs: int, kernel: int, stride: int) -> None:
        layers.append(nn.Conv2d(inputs, outputs, kernel, stride, 1, bias=not architecture.batch_norm))
        if architecture.batch_norm:
            layers.append(nn.BatchNorm2d(outputs))
        layers.append(nn.ReLU())

    channels, side = int(spec.channels), spec.size
    for stage, width in enumerate(architecture.widths):
        convolve(channels, width, 4, 2)
        if stage >= len(architecture.widths) - architecture.refined_stages:
            convolve(width, width, 3, 1)
        channels, side = width, side // 2
    for _ in range(architecture.extra_convolutions):
        convolve(channels, channels, 3, 1)
    if architecture.pooling == "average":
        layers.append(nn.AdaptiveAvgPool2d(1))
        side = 1
    return nn.Sequential(*layers, nn.Flatten()), channels * side * side
