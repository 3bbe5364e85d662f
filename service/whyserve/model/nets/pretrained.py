"""Published ResNet weights, in torchvision or timm naming."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file
from torch import Tensor, nn

from whyserve.core.errors import ConfigurationError, quoted
from whyserve.model.bundle.origins import is_hub_name
from whyserve.model.nets.checkpoints import Inert, read_checkpoint

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

PUBLISHED_WEIGHTS = ("model.safetensors", "pytorch_model.bin")

_STEM = "layer1.0.conv1.weight"
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])|averaged", re.IGNORECASE)
# A training wrapper saves the buffers of its loss and its metrics beside the network's own.
_LOSS = re.compile(
    r"(?<![a-z])(criteri(on|a)|loss(es)?|ce|bce|focal|metrics?|(class|pos)_weights?|n_averaged)(?![a-z])", re.I
)


def read_weights(source: str) -> dict[str, Tensor]:
    """The tensors to start training from, without any wrapper's prefix. An average of them is passed over."""
    saved = read_saved(source)
    plain = [place for place in _resnets(saved) if not _AVERAGED.search(place)]
    return resnet_state(saved, source, plain[0] if len(plain) == 1 else None)


def read_saved(source: str) -> Any:
    """All that a weights file holds."""
    path = _published_weights(source) if is_hub_name(source) or Path(source).is_dir() else Path(source)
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


def _published_weights(source: str) -> Path:
    """The weights file of a hub name or of a saved folder."""
    usual, older = PUBLISHED_WEIGHTS
    if not is_hub_name(source):
        return Path(source, usual if Path(source, usual).exists() else older)
    try:
        return hub_file(source, usual)
    except ConfigurationError:
        with suppress(ConfigurationError):
            return hub_file(source, older)
        raise


def resnet_state(saved: Any, source: str, key: str | None = None) -> dict[str, Tensor]:
    """The one ResNet among what a training script saved, or the one that `key` names."""
    if not isinstance(saved, dict) or isinstance(saved.get("model"), Inert):
        raise _not_weights(source)
    if not (found := _resnets(saved)):
        raise ConfigurationError(
            f"{source} holds no ResNet in torchvision or timm naming. Weights do not say how a network is wired, "
            "so pass any other network to whyserve.from_torch, or export it to ONNX."
        )
    if key is not None and key not in found:
        raise ConfigurationError(f"--checkpoint-key {quoted(key)} is none of {', '.join(map(quoted, found))}.")
    chosen = found[next(iter(found)) if key is None else key]
    if key is None and not all(_is_same(chosen.weights, each.weights) for each in found.values()):
        hint = " An EMA is a running average of the weights, and usually the one that was evaluated."
        raise ConfigurationError(
            f"{source} holds several ResNets: {', '.join(map(quoted, found))}. Choose one with --checkpoint-key, or "
            f"save it by itself.{hint * any(map(_AVERAGED.search, found))}"
        )
    if key is None and chosen.beside:
        raise ConfigurationError(
            f"{source} holds {chosen.beside[0]} beside its ResNet, which may be only a part of the network. Pass the "
            f"whole to whyserve.from_torch, or the ResNet alone with --checkpoint-key {quoted(next(iter(found)))}."
        )
    return chosen.weights


class _Found(NamedTuple):
    weights: dict[str, Tensor]
    beside: list[str]  # the names of other tensors in its state


def _resnets(saved: Any, path: str = "", depth: int = 3) -> dict[str, _Found]:
    """The ResNets in a checkpoint, by their keys, such as `model_ema` or `state_dict/module`."""
    if not isinstance(saved, dict) or not depth:
        return {}
    tensors = {
        str(name): value for name, value in saved.items() if isinstance(value, Tensor) and not _LOSS.search(str(name))
    }
    prefixes = tuple(name.removesuffix(_STEM) for name in tensors if name.endswith(_STEM))
    beside = [name for name, value in tensors.items() if not name.startswith(prefixes) and value.ndim]
    found = {}
    for prefix in prefixes:
        longer = tuple(each for each in prefixes if len(each) > len(prefix))
        own = (name for name in tensors if name.startswith(prefix) and not name.startswith(longer))
        found[(path + prefix).rstrip("./")] = _Found({name.removeprefix(prefix): tensors[name] for name in own}, beside)
    for name, value in saved.items():
        found |= _resnets(value, f"{path}{name}/", depth - 1)
    return found


def _is_same(one: dict[str, Tensor], other: dict[str, Tensor]) -> bool:
    return one.keys() == other.keys() and all(values.equal(other[name]) for name, values in one.items())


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
