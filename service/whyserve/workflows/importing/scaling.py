"""How a network wants its pixels scaled: the usual ways, and the refusal of one that is unknown or implausible."""

from typing import NamedTuple

import numpy as np

from whyserve.core.errors import ConfigurationError
from whyserve.core.types import Floats
from whyserve.model.nets.pretrained import IMAGENET_MEAN, IMAGENET_STD

_LARGEST_STD = 4  # A larger one, like a mean above 1, is meant for pixels of 0 to 255.


class Scaling(NamedTuple):
    """The network gets (pixel in [0, 1] - mean) / std. Each has one value, or one for each channel in RGB order."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False

    def per_channel(self, channels: int) -> "Scaling":
        for flag, values in (("--mean", self.mean), ("--std", self.std)):
            if len(values) not in (1, channels):
                raise ConfigurationError(f"{flag} has {len(values)} values, and the network takes {channels} channels.")
        return Scaling(self.mean * (channels // len(self.mean)), self.std * (channels // len(self.std)), self.bgr)

    def apply(self, images: Floats) -> Floats:
        """[N, C, *space] in [0, 1] to what the network gets."""
        mean, std = self._shaped(images)
        scaled = (images - mean) / std
        return (scaled[:, ::-1] if self.bgr else scaled).astype(np.float32)

    def undo(self, scaled: Floats) -> Floats:
        mean, std = self._shaped(scaled)
        return ((scaled[:, ::-1] if self.bgr else scaled) * std + mean).astype(np.float32)

    def _shaped(self, images: Floats) -> list[Floats]:
        return [np.reshape(each, (-1, *[1] * (images.ndim - 2))) for each in (self.mean, self.std)]

    @property
    def flags(self) -> str:
        mean, std = (
            ",".join(f"{each:.6g}" for each in (values if len(set(values)) > 1 else values[:1]))
            for values in (self.mean, self.std)
        )
        return f"--mean {mean} --std {std}{' --bgr' * self.bgr}"


UNIT = Scaling((0.0,), (1.0,))
SIGNED_UNIT = Scaling((0.5,), (0.5,))
EIGHT_BIT = Scaling((0.0,), (1 / 255,))


def usual_scalings(channels: int) -> dict[str, Scaling]:
    """The scalings that networks are commonly trained with, by name."""
    imagenet = Scaling(IMAGENET_MEAN, IMAGENET_STD) if channels == 3 else Scaling((0.449,), (0.226,))
    found = {"0 to 1": UNIT, "ImageNet's": imagenet, "-1 to 1": SIGNED_UNIT, "0 to 255": EIGHT_BIT}
    if channels == 3:
        found["Caffe's"] = Scaling((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,), bgr=True)
    else:
        found["-1024 to 1024"] = Scaling((0.5,), (1 / 2048,))
    return found


def usual_choices(channels: int) -> str:
    """The usual scalings and their flags, as the end of an error message."""
    listed = "".join(f"\n  {name}: {scaling.flags}" for name, scaling in usual_scalings(channels).items())
    return f"The network gets (pixel in [0, 1] - mean) / std. The usual choices are:{listed}"


def unknown_scaling(channels: int, cause: str) -> ConfigurationError:
    return ConfigurationError(
        f"The source does not say how its pixels were scaled in training, and {cause}. A wrong scaling gives wrong "
        f"answers, so state it with --mean and --std. {usual_choices(channels)}"
    )


def check_units(mean: tuple[float, ...], std: tuple[float, ...]) -> None:
    """Refuse values that the user has given on the scale of 0 to 255."""
    if max(mean) > 1 or max(std) > _LARGEST_STD:
        meant = Scaling(tuple(each / 255 for each in mean), tuple(each / 255 for each in std))
        raise ConfigurationError(
            "--mean and --std apply to pixels in [0, 1], and these values look meant for 0 to 255. If so, divide "
            f"them by 255: {meant.flags}"
        )
