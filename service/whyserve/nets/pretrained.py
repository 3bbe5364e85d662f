"""Published ResNet weights, in torchvision or timm naming."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from whyserve.errors import ConfigurationError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".onnx")


def is_hub_name(source: str) -> bool:
    return bool(_HUB_NAME.fullmatch(source)) and not source.endswith(_WEIGHT_SUFFIXES) and not Path(source).exists()


def read_weights(source: str) -> dict[str, Tensor]:
    """The tensors of a weights file or a Hugging Face repository, without any wrapper's prefix."""
    path = hub_file(source, "model.safetensors") if is_hub_name(source) else Path(source)
    if not path.is_file():
        raise ConfigurationError(f"There is no weights file {source}. Give a file, or a hub name as owner/model.")
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:
        raise ConfigurationError(
            f"{source} is not a file of plain tensors. Save the model's state_dict() with torch.save or "
            "safetensors; a pickled model is not opened, because opening it would run its code."
        ) from None
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(key), dict):
            state = state[key]
    stems = [key for key in state if str(key).endswith("layer1.0.conv1.weight")] if isinstance(state, dict) else []
    if len(stems) != 1:
        raise ConfigurationError(f"{source} does not hold one ResNet in torchvision or timm naming.")
    prefix = stems[0].removesuffix("layer1.0.conv1.weight")
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def hub_file(name: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, filename))
    except Exception as error:
        raise ConfigurationError(
            f"Could not fetch {filename} of {name} from Hugging Face ({type(error).__name__}). "
            "Check the name, or download the weights and give their path."
        ) from None


def load_backbone(backbone: nn.Module, weights: dict[str, Tensor], source: str) -> None:
    """Load all but the classifier, and refuse weights that do not match layer for layer."""

    def shapes(state: dict[str, Tensor]) -> set[tuple[str, tuple[int, ...]]]:
        return {(key, tuple(value.shape)) for key, value in state.items() if "num_batches" not in key}

    state = {key: value for key, value in weights.items() if not key.startswith("fc.")}
    stem = state.get("conv1.weight")
    if stem is not None and stem.shape[1] == 1:  # Grey weights: the encoder repeats grey three times.
        state["conv1.weight"] = stem.repeat(1, 3, 1, 1) / 3
    if odd := sorted({key for key, _ in shapes(state) ^ shapes(backbone.state_dict())}):
        raise ConfigurationError(
            f"The weights in {source} do not fit this ResNet: {len(odd)} tensors differ, such as {odd[0]}. "
            "Only the plain ResNet-18 and ResNet-50 are built in; export any other network to ONNX."
        )
    backbone.load_state_dict(state, strict=False)
