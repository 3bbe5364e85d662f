"""Fitting a dictionary to feature maps, so that it rebuilds both them and their logits."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from whyserve.model.concepts import Dictionary, LinearReadout, Readout, maps_per_pass

_STEPS = 600
_LEARNING_RATE = 0.02
_LOGIT_WEIGHT = 1.0
_SPARSITY = 0.2
_FACTORISED_VALUES = 2**21
_FEWEST_POSITIONS, _MOST_POSITIONS = 2000, 2**16
_RIDGE = 0.01


def fit_dictionary(
    features: Tensor, logits: Tensor, readout: Readout, count: int, seed: int, report: Callable[[int, int], None]
) -> Dictionary:
    """Features [N, C, *grid] and their logits [N, classes]. The concepts come in falling order of their effect."""
    generator, channels = torch.Generator().manual_seed(seed), features.shape[1]
    positions = _sample_positions(features, max(_FEWEST_POSITIONS, _FACTORISED_VALUES // channels), generator)
    scale = positions.var(0).mean().sqrt().clamp(min=1e-12)
    parameters = [each.to(features).requires_grad_() for each in _factorise((positions / scale).cpu(), count, seed)]

    def dictionary() -> Dictionary:
        """The parameters are all near 1, whatever the network, so that one learning rate suits them."""
        projection, bias, atoms, offset = parameters
        unit_atoms = atoms / atoms.square().mean(1, keepdim=True).clamp(min=1e-12).sqrt()
        return Dictionary(projection / (scale * channels), bias, unit_atoms * scale, offset * scale)

    optimiser = torch.optim.Adam(parameters, _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, _STEPS, pct_start=0.1)
    spread = logits.var(0).mean().clamp(min=1e-12)
    for step in range(_STEPS):
        report(step, _STEPS)
        rows = torch.randint(len(features), (maps_per_pass(features[0].numel()),), generator=generator)
        with torch.enable_grad():
            current, batch = dictionary(), features[rows]
            rebuilt = current.decode(codes := current.encode(batch))
            loss = ((rebuilt - batch) / scale).square().mean() + _SPARSITY * codes.sum(1).mean()
            loss += _LOGIT_WEIGHT * (readout(rebuilt) - logits[rows]).square().mean() / spread
            optimiser.zero_grad()
            loss.backward(inputs=parameters)
        optimiser.step()
        schedule.step()
    report(_STEPS, _STEPS)
    with torch.no_grad():
        return _by_effect(Dictionary(*(each.detach() for each in dictionary())), features, readout)


def fit_linear_readout(features: Tensor, logits: Tensor) -> LinearReadout:
    weights, intercepts = _ridge(features.flatten(2).mean(2), logits)
    return LinearReadout(weights, intercepts)


def _sample_positions(features: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """[about count, C]"""
    count = min(count, _MOST_POSITIONS, features[:, 0].numel())
    features = features.movedim(1, -1)
    return features[*(torch.randint(side, (count,), generator=generator) for side in features.shape[:-1])]


def _factorise(positions: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A start from non-negative matrix factorisation. Signed features count as their positive and negative parts."""
    from sklearn.decomposition import NMF
    from sklearn.exceptions import ConvergenceWarning

    channels, is_signed = positions.shape[1], bool(positions.min() < 0)
    offset = positions.median(0).values * is_signed
    parts = torch.cat([positions - offset, offset - positions], 1).relu() if is_signed else positions
    start = "nndsvda" if count <= min(parts.shape) else "random"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Adam goes on from wherever it has got to.
        factoriser = NMF(count, init=start, max_iter=60, random_state=seed)
        codes = torch.from_numpy(factoriser.fit_transform(parts.numpy().astype(np.float32)))
    atoms = torch.from_numpy(factoriser.components_)
    atoms = atoms[:, :channels] - atoms[:, channels:] if is_signed else atoms
    sizes = atoms.square().mean(1).sqrt().clamp(min=1e-12)
    projection, bias = _ridge(positions, codes * sizes)
    return projection * channels, bias, atoms / sizes[:, None], offset


def _ridge(inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Weights [O, I] and intercepts [O], from [N, I] and [N, O]."""
    x, y = (each.double() - each.double().mean(0) for each in (inputs, outputs))
    gram = x.T @ x
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-12)
    weights = torch.linalg.solve(gram, x.T @ y).T.to(inputs)
    return weights, outputs.mean(0) - weights @ inputs.mean(0)


def _by_effect(dictionary: Dictionary, features: Tensor, readout: Readout) -> Dictionary:
    """Sorted by how far removing a concept moves the logits, and without those that never occur."""
    effects, peaks = features.new_zeros(len(dictionary.bias)), features.new_zeros(len(dictionary.bias))
    for number, batch in enumerate(features.split(maps_per_pass(features[0].numel()))):
        codes = dictionary.encode(batch)
        peaks = peaks.maximum(codes.flatten(2).amax((0, 2)))
        for concept in range(len(effects)) if number < 8 else ():
            effects[concept] += (readout(batch) - readout(dictionary.without(batch, codes, concept))).abs().sum()
    order = effects.argsort(descending=True, stable=True)
    order = order[peaks[order] > 0]
    return Dictionary(dictionary.projection[order], dictionary.bias[order], dictionary.atoms[order], dictionary.offset)
