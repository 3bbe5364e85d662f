"""What a Python caller passes as one image, or as several."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image


def plain(image: Any) -> Any:
    """A PyTorch tensor as an array, without importing PyTorch; anything else as it is."""
    if not hasattr(image, "detach"):
        return image
    tensor = image.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def is_batch(images: Any) -> bool:
    """An array of four axes, or any collection of images."""
    if isinstance(images, np.ndarray):
        return images.ndim == 4 or (images.ndim == 1 and images.dtype.kind in "OU")
    return isinstance(images, Iterable) and not isinstance(images, str | bytes | bytearray | Mapping | Image.Image)


def file_name(image: Any) -> str | None:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None
