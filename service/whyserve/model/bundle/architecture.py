"""The shape of a model's networks, which recipes choose and manifests record."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

MOST_LATENTS = 64


class Architecture(BaseModel):
    """The defaults are the CNN column of Klein et al., Table 1."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    encoder: Literal["cnn", "resnet18", "resnet50"] = "cnn"
    # The CNN encoder. Each width is a stage that halves the image.
    widths: tuple[PositiveInt, ...] = Field(default=(32, 32, 32, 64, 64), min_length=1)
    refined_stages: int = Field(default=0, ge=0)  # how many of the last stages add a 3 x 3 convolution
    extra_convolutions: int = Field(default=0, ge=0, le=16)  # of 3 x 3, to widen the view of a fine feature map
    batch_norm: bool = False
    pooling: Literal["flatten", "average"] = "flatten"
    # Fully connected layers between any encoder and its latents.
    hidden: tuple[PositiveInt, ...] = (256,)
    latents: int = Field(default=10, ge=0, le=MOST_LATENTS)  # 0 is a plain classifier, with no decoder
    # The decoder. Each width is the input of a transposed convolution that doubles the image.
    decoder_hidden: tuple[PositiveInt, ...] = (256,)
    decoder_widths: tuple[PositiveInt, ...] = Field(default=(64, 64, 32, 32, 32), min_length=1)
    decoder_batch_norm: bool = False
    decoder_leak: float = Field(default=0.0, ge=0, lt=1)
    head: tuple[PositiveInt, ...] = (512, 512)
