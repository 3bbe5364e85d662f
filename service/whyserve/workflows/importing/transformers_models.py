"""Image classifiers of Hugging Face's transformers library, with their labels and their own preprocessing."""

from collections import Counter
from typing import Any

import numpy as np
from PIL import Image

from whyserve.core.errors import ConfigurationError
from whyserve.core.types import Floats
from whyserve.images.preprocessing.pictures import Crop
from whyserve.images.readers import open_file
from whyserve.images.volumes.volume import Frame
from whyserve.workflows.importing.module import import_module
from whyserve.workflows.importing.settings import Imported, ImportSettings
from whyserve.workflows.importing.signature import regression

_TASKS = {"multi_label_classification": "multi_label", "regression": "regression"}
_LARGEST_ERROR = 0.01  # the mean, on a scale of 0 to 1
_WARPED_FROM = 384  # ConvNeXt's processor crops only below this size.


def import_transformers(source: str, settings: ImportSettings) -> Imported:
    """`source` is a hub name or a saved folder. None of its code is run."""
    from transformers import AutoModelForImageClassification
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    try:
        module, loaded = AutoModelForImageClassification.from_pretrained(
            source, trust_remote_code=False, use_kernels=False, attn_implementation="eager", output_loading_info=True
        )
        processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False, backend="pil")
    except Exception as error:  # The hub's errors, and the library's own.
        cause = str(error).strip().partition("\n")[0]
        raise ConfigurationError(f"{source} cannot be loaded as an image classifier: {cause}") from None
    if missing := sorted(loaded["missing_keys"]):
        raise ConfigurationError(
            f"{source} has no trained {missing[0]}, so its answers would be random. It is a backbone, not a classifier."
        )
    config = module.config
    if config.num_labels == 1 and not config.problem_type and not settings.vouches_for_classifier:
        raise regression("it has one output and no problem_type, which transformers trains for regression")
    task = settings.task or _TASKS.get(config.problem_type)
    published = _preprocessing(processor, getattr(config, "num_channels", 3), settings)
    labels = _distinct([config.id2label[index] for index in range(config.num_labels)])
    # One score stands for the second of two classes, unless the user or the model says otherwise.
    if len(labels) == 1 and (task or settings.implied_task) in (None, "single_label"):
        labels = [f"not {labels[0]}", labels[0]]
    return import_module(module, settings.with_published(**published, labels=labels, task=task))


def _distinct(labels: list[str]) -> list[str]:
    """ImageNet has two cranes."""
    counts = Counter(labels)
    return [f"{label} ({index})" if counts[label] > 1 else label for index, label in enumerate(labels)]


def _preprocessing(processor: Any, channels: int, settings: ImportSettings) -> dict[str, Any]:
    """The processor as import settings. Its scaling is measured, and the whole is checked on a test pattern."""

    def process(pixels: Any) -> Floats:
        image = Image.fromarray(np.uint8(pixels)).convert("L" if channels == 1 else "RGB")
        given = np.asarray(image)[..., None] if channels == 1 else image
        return np.asarray(processor(given, return_tensors="np")["pixel_values"][0])

    black, white, red = (process(np.full((64, 64, 3), colour)) for colour in (0, 255, (255, 0, 0)))
    zero, gain = black.mean((1, 2)), (white - black).mean((1, 2))
    bgr = bool(channels == 3 and ((red - black).mean((1, 2)) / gain).argmax() == 2)
    order, size = slice(None, None, -1 if bgr else 1), black.shape[-1]
    published = {
        "size": size,
        "channels": channels,
        "mean": (-zero / gain)[order].astype(float).round(6),
        "std": (1 / gain)[order].astype(float).round(6),
        "bgr": bgr,
        "resize": Image.Resampling(int(processor.resample)).name.lower(),
        "crop": _crop(processor, size),
    }
    if settings.crop is None and settings.size is None and settings.preprocess is None:
        pattern = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8))
        pattern = pattern.resize((3 * size, 2 * size), Image.Resampling.BICUBIC)
        steps = ImportSettings().with_published(**published).preprocessing((size, size), channels)
        ours = steps(Frame(list(open_file(pattern, steps.read_options).images([0]))), steps.read_options).values
        theirs = ((process(pattern) - zero[:, None, None]) / gain[:, None, None])[order]
        if theirs.shape != ours.shape or np.abs(ours - theirs).mean() > _LARGEST_ERROR:
            raise ConfigurationError(
                f"{type(processor).__name__} does more than a resize and a central crop to a square, which is all "
                "that whyserve can repeat. To import the model all the same, pass --crop with a fraction, or none."
            )
    return published


def _crop(processor: Any, size: int) -> Crop | None:
    shortest, height = processor.size.get("shortest_edge"), processor.size.get("height")
    if shortest and (fraction := getattr(processor, "crop_pct", None)):
        return Crop(fraction=fraction, odd_margin="floor") if size < _WARPED_FROM else None
    if getattr(processor, "do_center_crop", False) and (side := shortest or height or 0) >= size:
        return Crop(fraction=size / side, keep_aspect=bool(shortest), odd_margin="floor")
    return None
