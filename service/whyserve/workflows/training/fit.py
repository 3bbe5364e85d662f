"""The two stages of Klein et al.: the β-TCVAE, then a head on its frozen latent means."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor, nn

from whyserve.core.types import Indices, Progress, Values, as_floats, slices
from whyserve.datasets.dataset import Dataset
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.classifier import batch_size
from whyserve.model.nets.built_in import BuiltInNetwork, new_head
from whyserve.model.nets.cut import last_stage
from whyserve.model.nets.pretrained import IMAGENET_MEAN, IMAGENET_STD, load_backbone, read_weights
from whyserve.model.tasks import Classification, Task
from whyserve.workflows.training import loss
from whyserve.workflows.training.augment import augment, augments
from whyserve.workflows.training.checkpoint import Checkpoint
from whyserve.workflows.training.loop import Point, Schedule, optimise
from whyserve.workflows.training.recipe import BuiltInRecipe, Recipe

# The head of a small data set sees several augmented views of each image, up to these limits.
_HEAD_ROWS, _HEAD_VIEWS = 10_000, 16
WATCHED_IMAGES = 160  # of each part, for the curves


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the layers' initial weights, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def as_input(stored: Values, module: nn.Module) -> Tensor:
    return torch.from_numpy(as_floats(stored)).to(next(module.parameters()).device)


def schedule_for(recipe: Recipe, images: int, epochs: int) -> Schedule:
    rows_per_step = min(recipe.batch_size, images)
    steps = epochs * math.ceil(images / rows_per_step)
    return Schedule(
        steps=min(steps, recipe.max_steps or steps),
        batch_size=rows_per_step,
        learning_rate=recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        clip=recipe.clip,
        seed=recipe.seed,
    )


def curve_point(part: str, task: Task, logits: Tensor, truth: Values) -> Point:
    point = {f"{part} loss": float(task.loss(logits, torch.from_numpy(truth).to(logits.device)))}
    if isinstance(task, Classification):
        point[f"{part} accuracy"] = float(task.is_right(logits.cpu().numpy(), truth).mean())
    return point


def new_network(
    recipe: BuiltInRecipe, preprocessing: Preprocessing, data: Dataset, device: torch.device
) -> BuiltInNetwork:
    """The untrained networks, normalising by ImageNet's statistics if pretrained, else by the data's."""
    with seeded(recipe.seed):
        network = BuiltInNetwork(recipe.architecture, preprocessing, len(data.classes))
    span = preprocessing.range[1] - preprocessing.range[0]
    if recipe.pretrained:
        load_backbone(network.encoder.backbone, read_weights(recipe.pretrained), recipe.pretrained)
        network.encoder.normalise.set(
            [*map(preprocessing.from_unit, IMAGENET_MEAN)], [span * each for each in IMAGENET_STD]
        )
    else:
        sample = as_floats(data.images[data.balanced_rows(batch_size(preprocessing.shape, 256), recipe.seed)]).astype(
            np.float64
        )
        axes = (0, *range(2, sample.ndim))
        network.encoder.normalise.set(sample.mean(axes).tolist(), sample.std(axes).clip(0.01 * span).tolist())
    network.place(device)
    return network


def fit_encoder(
    network: BuiltInNetwork,
    data: Dataset,
    recipe: BuiltInRecipe,
    progress: Progress,
    checkpoint: Checkpoint | None,
    validation: Dataset | None = None,
) -> list[Point]:
    """Fit the β-TCVAE, or for `latents = 0` the whole plain classifier. `validation` only adds to the curves."""
    device, task, encoder = next(network.parameters()).device, data.task, network.encoder
    with seeded(recipe.seed):
        probe = nn.Linear(encoder.outputs, len(data.classes)).to(device)
    classify, weight = (network.head, 1.0) if network.decoder is None else (probe, recipe.supervision)
    masks = data.masks if recipe.localisation and weight else None
    layer = last_stage(encoder.eval(), preprocessing := network.preprocessing)

    def objective(rows: Indices, step: int, generator: Generator) -> Tensor:
        images = as_input(data.images[rows], network)
        if masks is None:
            return fit_loss(augment(images, preprocessing, recipe, generator), rows, step, generator)
        both = augment(
            torch.cat([images, images.new_tensor(masks[rows, None])], 1), preprocessing, recipe, generator, masks=1
        )
        with _outputs_of(encoder.backbone.get_submodule(layer.name)) as features:
            total = fit_loss(both[:, :-1], rows, step, generator)
        return total + weight * recipe.localisation * loss.localisation(features[0], both[:, -1:])

    def fit_loss(images: Tensor, rows: Indices, step: int, generator: Generator) -> Tensor:
        labels = torch.from_numpy(data.labels[rows]).to(device)
        if network.decoder is None:
            return task.loss(network(images), labels)
        mean, log_variance = encoder.posterior(images)
        z = mean + (log_variance / 2).exp() * torch.randn(mean.shape, generator=generator).to(device)
        gamma = loss.warmed_up(recipe.gamma, step, recipe.gamma_warmup_steps)
        total = loss.reconstruction(network.decoder.logits(z), preprocessing.to_unit(images).clamp(0, 1))
        total += loss.penalty(loss.kl_terms(z, mean, log_variance, len(data)), recipe.alpha, recipe.beta, gamma)
        return total + weight * task.loss(probe(z), labels) if weight else total

    watched = {
        name: part.select(part.balanced_rows(WATCHED_IMAGES, 0))
        for name, part in (("training", data), ("validation", validation))
        if part and weight
    }

    @torch.no_grad()
    def measure() -> Point:
        point: Point = {}
        for name, part in watched.items():
            parts = slices(len(part), batch_size(preprocessing.shape, 32))
            logits = torch.cat([classify(encoder(as_input(part.images[rows], network))) for rows in parts])
            point |= curve_point(name, task, logits, part.labels)
        return point

    schedule = schedule_for(recipe, len(data), recipe.epochs)
    report = partial(progress, "Training the encoder")
    return optimise(nn.ModuleList([network, probe]), objective, data.strata, schedule, report, checkpoint, measure)


@contextmanager
def _outputs_of(module: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with module.register_forward_hook(lambda _, __, output: outputs.append(output)):
        yield outputs


def fit_head(network: BuiltInNetwork, data: Dataset, recipe: BuiltInRecipe, progress: Progress) -> list[Point]:
    """Give the network a fresh head, fitted to the latent means of its frozen encoder."""
    views = min(_HEAD_VIEWS, math.ceil(_HEAD_ROWS / len(data))) if augments(recipe) else 1
    generator = Generator().manual_seed(recipe.seed)
    batches = [(view, start) for view in range(views) for start in range(0, len(data), recipe.batch_size)]
    encoded = []
    with torch.no_grad():
        for done, (view, start) in enumerate(batches, 1):
            images = as_input(data.images[start : start + recipe.batch_size], network)
            encoded.append(
                network.encoder(augment(images, network.preprocessing, recipe, generator) if view else images)
            )
            progress("Encoding", done, len(batches))
    means, strata = torch.cat(encoded), np.tile(data.strata, views)
    targets = torch.from_numpy(np.concatenate([data.labels] * views)).to(means.device)
    with seeded(recipe.seed):
        network.head = new_head(recipe.architecture, recipe.latents, len(data.classes)).to(means.device)

    def objective(rows: Indices, step: int, generator: Generator) -> Tensor:
        index = torch.from_numpy(rows)
        return data.task.loss(network.head(means[index]), targets[index])

    schedule = Schedule(
        steps=min(recipe.head_steps, recipe.max_steps or recipe.head_steps),
        batch_size=recipe.head_batch_size,
        learning_rate=recipe.head_learning_rate,
        weight_decay=recipe.weight_decay,
        clip=recipe.clip,
        seed=recipe.seed,
    )
    return optimise(network.head, objective, strata, schedule, partial(progress, "Training the head"))


@torch.no_grad()
def rescale_head(network: BuiltInNetwork, task: Task) -> None:
    """Fold the scale on which the task's outputs were fitted into the head's last layer."""
    if task.output_scale:
        last = network.head[-1]
        assert isinstance(last, nn.Linear)
        factor, offset = map(last.weight.new_tensor, task.output_scale)
        last.weight.mul_(factor[:, None])
        last.bias.mul_(factor).add_(offset)
