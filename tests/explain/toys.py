"""Subjects over small networks whose answers are known."""

import numpy as np
import torch
from torch import nn

from whyserve.core.options import ExplainOptions
from whyserve.explain.differentiable import Differentiable
from whyserve.explain.explicand import Explicand
from whyserve.explain.planning import resolve
from whyserve.explain.readout import Readout
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.engines.cnn.patches import Occluder
from whyserve.model.engines.cnn.transposed import ChainReadout
from whyserve.model.nets.encoder import Encoder
from whyserve.model.session import Graph

PLAN = resolve(ExplainOptions(), open_bundle("digits").manifest)


def plan(**changes):
    return PLAN.model_copy(update=changes)


def network(shape, linear=False, seed=0):
    """An encoder to 3 latents and a head to 2 classes, in float64."""
    torch.manual_seed(seed)
    bend = nn.Identity if linear else nn.ReLU
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 12), bend(), nn.Linear(12, 3))
    return encoder.double(), nn.Sequential(nn.Linear(3, 16), bend(), nn.Linear(16, 2)).double()


def activation(probability):
    return nn.Softmax(1) if probability else None


def explicand(shape, linear=False, latents=(0, 1, 2), references=5, chunk=7, probability=False):
    """Class 1 and these latents, of a random image."""
    readout = Readout(*network(shape, linear), [1], list(latents), activation(probability)).requires_grad_(False)
    rng = np.random.default_rng(0)
    starts = torch.tensor(rng.random((references, *shape)))
    return Explicand(
        x=rng.random(shape),
        baseline=np.full(shape, 0.25),
        outputs=1 + len(latents),
        evaluate=lambda batch: readout(torch.as_tensor(batch)).numpy(),
        chunk=chunk,
        differentiable=Differentiable(readout, starts, readout(starts).numpy(), chunk),
        report=lambda done, total: None,
    )


def watch_passes(monkeypatch, watch):
    """Call watch(library, images, backward passes of each) before every pass of a CNN bundle's encoder."""

    def outputs(readout):
        return len(readout.classes) + len(readout.latents)

    def wrap(owner, name, library, describe):
        original = getattr(owner, name)

        def watched(self, *arguments):
            watch(library, *describe(self, *arguments))
            return original(self, *arguments)

        monkeypatch.setattr(owner, name, watched)

    wrap(Graph, "outputs", "onnx", lambda _, batch: (len(batch) * (batch.ndim == 4), 0))
    wrap(Graph, "run_bound", "onnx", lambda _, address, shape: (shape[0], 0))
    wrap(Occluder, "latents", "torch", lambda _, windows: (windows.stop - windows.start, 0))
    wrap(
        ChainReadout,
        "gradients",
        "torch",
        lambda readout, _, shares, check_cancelled: (shares.numel(), outputs(readout)),
    )
    wrap(Encoder, "forward", "torch", lambda _, images: (len(images), 1))  # Only Captum's methods come this way.


def linear_weights(toy):
    """[K, C, H, W]: the slopes of a linear subject, found by probing it."""
    probes = np.eye(toy.x.size).reshape(-1, *toy.x.shape)
    return (toy.evaluate(probes) - toy.at(np.zeros_like(toy.x))).T.reshape(-1, *toy.x.shape)
