"""Random changes to training images."""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional

from whyserve.workflows.training.recipe import Recipe


def augments(recipe: Recipe) -> bool:
    return _moves(recipe) or recipe.contrast > 0


def _moves(recipe: Recipe) -> bool:
    return recipe.flip != "none" or any((recipe.rotate, recipe.shift, recipe.zoom, recipe.shear))


def augment(images: Tensor, recipe: Recipe, generator: Generator, masks: int = 0) -> Tensor:
    """Flip, warp and re-expose each of [B, C, H, W] in [0, 1], up to the recipe's limits.

    The last `masks` channels are masks, which move with the image and are not re-exposed.
    """

    def draw(limit: float) -> Tensor:
        return (2 * torch.rand(len(images), generator=generator) - 1) * limit

    if _moves(recipe):
        angle, shear = draw(math.radians(recipe.rotate)), draw(recipe.shear)
        across, down = draw(recipe.zoom).exp(), draw(recipe.zoom).exp()
        if recipe.flip != "none":
            across = across.copysign(draw(1))
        if recipe.flip == "both":
            down = down.copysign(draw(1))
        # Sampling coordinates run from -1 to 1, so a shift by a share of the side is doubled.
        top = [across * angle.cos(), -down * angle.sin(), draw(2 * recipe.shift)]
        bottom = [across * (angle.sin() + shear), down * angle.cos(), draw(2 * recipe.shift)]
        matrices = torch.stack(top + bottom, 1).view(-1, 2, 3).to(images)
        grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
        images = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    if recipe.contrast:
        gain, exponent = (draw(recipe.contrast).exp().view(-1, 1, 1, 1).to(images) for _ in range(2))
        pixels, outlines = images.tensor_split([images.shape[1] - masks], 1)
        images = torch.cat([gain * pixels.clamp(min=0) ** exponent, outlines], 1)
    return images.clamp(0, 1)
