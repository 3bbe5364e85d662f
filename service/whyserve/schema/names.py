"""The names that options and results are written in."""

from typing import Literal, get_args

PathName = Literal["image_to_prediction", "latent_to_prediction", "image_to_latent"]
PixelPath = Literal["image_to_prediction", "image_to_latent"]
Extra = Literal["input", "scores", "sources", "traversals"]
Solver = Literal["flow", "sklearn"]
TaskName = Literal["single_label", "multi_label"]

PATHS: tuple[PathName, ...] = get_args(PathName)

# What an image with none of a multi-label model's findings is called, as in the public chest X-ray sets.
NO_FINDING = "No Finding"

# The grey image is a source for fusion, though it explains nothing by itself.
IMAGE = "image"


def split_setting(name: str) -> tuple[str, int | None]:
    """`lime:10` is LIME with 10 superpixels."""
    method, _, setting = name.partition(":")
    return method, int(setting) if setting else None
