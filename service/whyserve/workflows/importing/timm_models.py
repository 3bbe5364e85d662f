"""Classifiers that timm has published, by their config.json."""

from pathlib import Path
from typing import Any

from whyserve.core.errors import ConfigurationError
from whyserve.images.preprocessing.pictures import Crop
from whyserve.workflows.importing.module import import_module
from whyserve.workflows.importing.settings import Imported, ImportSettings
from whyserve.workflows.importing.weights import PLAIN_RESNETS, import_weights


def is_plain_resnet(config: dict[str, Any]) -> bool:
    """Many variants share a plain ResNet's weights, and differ in their pooling, strides or activations."""
    changes = set(config.get("model_args", {})) - {"num_classes", "in_chans", "drop_rate", "drop_path_rate"}
    return config["architecture"] in PLAIN_RESNETS and config.get("global_pool", "avg") == "avg" and not changes


def import_timm(source: str, config: dict[str, Any], settings: ImportSettings) -> Imported:
    """`source` is a hub name, a saved folder, or a weights file in one."""
    published = config.get("pretrained_cfg", config)  # Before timm 0.8, the settings stood at the top level.
    channels, *size = published.get("input_size", [None])
    fraction, mode = min(published.get("crop_pct", 1), 1), published.get("crop_mode", "center")
    if mode == "border" and settings.crop is None:
        raise ConfigurationError(f"{source} pads its images, which whyserve does not. Pass --crop to import it anyway.")
    labels = config.get("label_names") or published.get("label_names") or published.get("labels")
    settings = settings.with_published(
        size=size or None,
        mean=published.get("mean"),
        std=published.get("std"),
        resize=published.get("interpolation"),
        crop=Crop(fraction=fraction, keep_aspect=mode != "squash") if "crop_pct" in published else None,
        labels=labels if isinstance(labels, list) else None,
    )
    if is_plain_resnet(config):
        return import_weights(source, settings, is_known_plain=True)
    try:
        import timm
    except ImportError:
        raise ConfigurationError(
            f"{source} is timm's {config['architecture']}, and only the plain ResNet-18 and ResNet-50 are built in. "
            "Install timm and repeat this command, or export the network to ONNX."
        ) from None
    path = Path(source)
    place = f"local-dir:{path.parent if path.is_file() else path}" if path.exists() else f"hf-hub:{source}"
    pooling = {"global_pool": config["global_pool"]} if "global_pool" in config else {}
    weights = {"checkpoint_path": source} if path.is_file() else {"pretrained": True}
    try:
        module = timm.create_model(place, **weights, **pooling)
    except Exception as error:  # The hub's errors, and timm's own.
        raise ConfigurationError(f"timm cannot load {source}: {str(error).partition(chr(10))[0]}") from None
    return import_module(module, settings.with_published(channels=channels))
