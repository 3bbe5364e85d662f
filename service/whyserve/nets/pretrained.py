"""Published ResNet weights, in torchvision or timm naming."""

import re
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn

from whyserve.errors import ConfigurationError
from whyserve.nets.checkpoints import Inert, read_checkpoint

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_STEM = "layer1.0.conv1.weight"
_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".onnx")


def is_hub_name(source: str) -> bool:
    return bool(_HUB_NAME.fullmatch(source)) and not source.endswith(_WEIGHT_SUFFIXES) and not Path(source).exists()


def read_weights(source: str) -> dict[str, Tensor]:
    """The tensors of a weights file or a Hugging Face repository, without any wrapper's prefix."""
    return resnet_state(read_saved(source), source)


def read_saved(source: str) -> Any:
    """All that a weights file holds."""
    path = hub_file(source, "model.safetensors") if is_hub_name(source) else Path(source)
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise ConfigurationError(f"There is no weights file {source}. Give a file, or a hub name as owner/model.")
    try:
        return load_file(path) if path.suffix == ".safetensors" else read_checkpoint(path)
    except Exception:
        raise _not_weights(source) from None


def _not_weights(source: str) -> ConfigurationError:
    return ConfigurationError(
        f"{source} holds no weights that can be read. Save the model's state_dict() with torch.save or safetensors, "
        "or pass the model to whyserve.from_torch. A pickled model is not opened, because that would run its code."
    )


def resnet_state(saved: Any, source: str) -> dict[str, Tensor]:
    """The one ResNet among what a training script saved."""
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(saved, dict) and isinstance(saved.get(key), dict):
            saved = saved[key]
    if not isinstance(saved, dict) or isinstance(saved.get("model"), Inert):
        raise _not_weights(source)
    states = {"": saved} | {f"{key}/": value for key, value in saved.items() if isinstance(value, dict)}
    stems = [(at, key) for at, state in states.items() for key in state if str(key).endswith(_STEM)]
    stems = [stem for stem in stems if not stem[0]] or stems
    if len(stems) != 1:
        places = ", ".join(at + key.removesuffix(_STEM) for at, key in stems)
        raise ConfigurationError(
            f"{source} holds several ResNets ({places}). Save the one to import by itself."
            if stems
            else f"{source} holds no ResNet in torchvision or timm naming. Weights do not say how a network is wired, "
            "so pass any other network to whyserve.from_torch, or export it to ONNX."
        )
    state, prefix = states[stems[0][0]], stems[0][1].removesuffix(_STEM)
    named = {key.removeprefix(prefix): value for key, value in state.items() if str(key).startswith(prefix)}
    return {key: value for key, value in named.items() if isinstance(value, Tensor)}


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
            "Only the plain ResNet-18 and ResNet-50 are built in; export any other network to ONNX, or pass it to "
            "whyserve.from_torch."
        )
    backbone.load_state_dict(state, strict=False)
