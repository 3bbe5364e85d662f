"""Any vision model of Hugging Face's transformers library, as a function from images to a grid of patch features."""

import inspect
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from whyserve.core.errors import ConfigurationError
from whyserve.images.preprocessing import Preprocessing, spelt
from whyserve.model.bundle.origins import is_hub_name
from whyserve.model.nets.built_in import Normalise
from whyserve.model.nets.pretrained import IMAGENET_MEAN, IMAGENET_STD

_MOST_OTHER_TOKENS = 16  # class tokens and registers
_STRIDES = (1, 2, 4, 8, 16)  # of the last stage, in patches: a hierarchical transformer merges them


class Backbone(nn.Module):
    """[N, C, H, W] in the model's range to [N, patches, channels], row by row."""

    def __init__(self, model: nn.Module, steps: Preprocessing, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.model, self.preprocessing = model.eval().requires_grad_(False), steps
        config: Any = model.config
        self.normalise = Normalise(getattr(config, "num_channels", 3))
        span = steps.range[1] - steps.range[0]
        channels = len(self.normalise.mean)
        self.normalise.set([*map(steps.from_unit, mean[:channels])], [span * each for each in std[:channels]])
        patch = getattr(config, "patch_size", 1)
        self._patch = patch if isinstance(patch, int) else 1
        # Patches that do not fill the image would leave its edge unseen, and shift every map.
        self._size = tuple(max(1, round(side / self._patch)) * self._patch for side in steps.size)
        self._is_resized = self._size != steps.size
        self._options: dict[str, Any] = {}
        accepted = inspect.signature(model.forward).parameters
        if "interpolate_pos_encoding" in accepted and self._size != (getattr(config, "image_size", None),) * 2:
            self._options["interpolate_pos_encoding"] = True
        probe = steps.from_unit(torch.rand(1, *steps.shape, generator=torch.Generator().manual_seed(0)))
        with torch.no_grad():
            last = self._last_state(probe)
            if not torch.allclose(last, self._last_state(probe)):
                raise ValueError("it hides or shuffles its patches at random, as a masked autoencoder does")
        self.grid = tuple(last.shape[2:]) if last.ndim == 4 else self._grid_of(last.shape[1])
        self.patches, self.channels = math.prod(self.grid), last.shape[1 if last.ndim == 4 else 2]

    def forward(self, images: Tensor) -> Tensor:
        last = self._last_state(images)
        patches = last.flatten(2).transpose(1, 2) if last.ndim == 4 else last[:, -self.patches :]
        return nn.functional.layer_norm(patches, (self.channels,))  # Some models leave a few patches very large.

    def blocks(self) -> list[nn.Module]:
        """In order: a transformer's layers, or the blocks of a CNN's stages."""

        def within(module: nn.Module) -> list[nn.Module]:
            if not isinstance(module, nn.ModuleList):
                return [block for child in module.children() for block in within(child)]
            return [block for child in module for block in within(child) or [child] if list(block.children())]

        return within(self.model)

    def _last_state(self, images: Tensor) -> Tensor:
        if self._is_resized:
            images = nn.functional.interpolate(images, self._size, mode="bilinear")
        if len(self.normalise.mean) < images.shape[1]:
            images = images.mean(1, keepdim=True)
        return self.model(pixel_values=self.normalise(images), **self._options).last_hidden_state

    def _grid_of(self, tokens: int) -> tuple[int, ...]:
        for stride in _STRIDES:
            grid = tuple(math.ceil(side / self._patch / stride) for side in self._size)
            if 0 <= tokens - math.prod(grid) <= _MOST_OTHER_TOKENS:
                return grid
        raise ValueError(f"its {tokens} tokens lie on no grid of patches")


def load_backbone(source: str, steps: Preprocessing, depth: float = 1) -> Backbone:
    """`source` is a hub name or a saved folder. None of its code is run. Of a model of images and text, only the
    first part is kept."""
    from transformers import AutoModel
    from transformers.image_processing_base import ImageProcessingMixin
    from transformers.utils import logging

    if not is_hub_name(source) and not Path(source, "config.json").is_file():
        raise _unavailable(source, "it is neither a hub name, as owner/model, nor a folder with a config.json")
    logging.set_verbosity_error()  # It would list the weights of a classifier's head, which are rightly unused.
    logging.disable_progress_bar()
    try:
        model, loaded = AutoModel.from_pretrained(
            source, trust_remote_code=False, use_kernels=False, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:  # The hub's errors, and the library's own.
        raise _unavailable(source, _first_line(error)) from None
    if missing := sorted(key for key in loaded["missing_keys"] if "pooler" not in key and "mask_token" not in key):
        raise ConfigurationError(f"{source} has no trained {missing[0]}, so its features would be random.")
    try:
        published = ImageProcessingMixin.get_image_processor_dict(source)[0]
    except OSError:  # Any scaling will do that training and serving share, and this is the commonest.
        published = {}
    mean, std = published.get("image_mean") or IMAGENET_MEAN, published.get("image_std") or IMAGENET_STD
    try:
        backbone = Backbone(_shortened(getattr(model, "vision_model", model), depth), steps, _three(mean), _three(std))
    except Exception as error:  # Each architecture raises its own.
        raise ConfigurationError(
            f"{source} cannot serve as a backbone for images of {spelt(steps.size)}: {_first_line(error)}. If it takes "
            "one size only, pass that with --set size=N."
        ) from None
    if backbone.patches < 4:
        raise ConfigurationError(f"At this size, {source} has too few patches for a map. Raise it with --set size=N.")
    return backbone


def _shortened(model: Any, depth: float) -> nn.Module:
    """A plain transformer, with this share of its blocks. A network of stages stays whole."""
    lists = [each for each in model.modules() if isinstance(each, nn.ModuleList)]
    if len(lists) == 1 and len(lists[0]) == getattr(model.config, "num_hidden_layers", None):
        del lists[0][max(1, round(depth * len(lists[0]))) :]
    return model


def _three(values: Any) -> list[float]:
    return torch.tensor(values).expand(3).tolist()


def _unavailable(source: str, cause: str) -> ConfigurationError:
    return ConfigurationError(
        f"The backbone {source} cannot be loaded: {cause}. With no way to Hugging Face, download it elsewhere and pass "
        "--set pretrained=FOLDER, or train a small network from scratch with --recipe cnn."
    )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
