"""Random changes to training images."""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional

from whyserve.images.preprocessing import Preprocessing
from whyserve.workflows.training.recipe import Recipe


def augments(recipe: Recipe) -> bool:
    return _moves(recipe) or recipe.contrast > 0


def _moves(recipe: Recipe) -> bool:
    return recipe.flip != "none" or any((recipe.rotate, recipe.shift, recipe.zoom, recipe.shear))


def augment(
    images: Tensor, preprocessing: Preprocessing, recipe: Recipe, generator: Generator, masks: int = 0
) -> Tensor:
    """Flip, warp and re-expose each of [B, C, *space], up to the recipe's limits. A volume's slices are warped alike.

    The last `masks` channels are masks, which move with the image and are not re-exposed.
    """

    def draw(limit: float) -> Tensor:
        return (2 * torch.rand(len(images), generator=generator) - 1) * limit

    if _moves(recipe):
        angle, shear = draw(math.radians(recipe.rotate)), draw(recipe.shear)
        across, down = draw(recipe.zoom).exp(), draw(recipe.zoom).exp()
        if recipe.flip != "none":
            across = across.copysign(draw(1))
        if recipe.flip in ("both", "all"):
            down = down.copysign(draw(1))
        images = preprocessing.by_rows(images) if preprocessing.is_volumetric else images
        shape, images = images.shape, images.flatten(1, -3)
        aspect = images.shape[2] / images.shape[3]  # A turn must stay a turn in an oblong image.
        # Sampling coordinates run from -1 to 1, so a shift by a share of the side is doubled.
        top = [across * angle.cos(), -down * angle.sin() * aspect, draw(2 * recipe.shift)]
        bottom = [across * (angle.sin() + shear) / aspect, down * angle.cos(), draw(2 * recipe.shift)]
        matrices = torch.stack(top + bottom, 1).view(-1, 2, 3).to(images)
        grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
        images = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False).reshape(shape)
        if preprocessing.is_volumetric:
            is_flipped = (draw(recipe.flip == "all") < 0).view(-1, 1, 1, 1, 1).to(images.device)
            images = preprocessing.by_rows(torch.where(is_flipped, images.flip(2), images))
    if recipe.contrast:
        gain, exponent = (draw(recipe.contrast).exp().view(-1, *[1] * (images.ndim - 1)).to(images) for _ in range(2))
        pixels, outlines = images.tensor_split([images.shape[1] - masks], 1)
        shades = preprocessing.to_unit(pixels)
        exposed = (
            (gain * shades.clamp(0, 1) ** exponent).clamp(max=1) + shades - shades.clamp(0, 1)
        )  # What lies outside the range stays so.
        images = torch.cat([preprocessing.from_unit(exposed), outlines], 1)
    return images
