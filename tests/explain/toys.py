"""Explicands over small networks whose answers are known."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from whyserve.core.options import ExplainOptions
from whyserve.explain.explicand import Explicand
from whyserve.explain.planning import resolve
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.engines.cnn import CnnBackward
from whyserve.model.engines.cnn_occlusion import Occluder
from whyserve.model.nets.built_in import Encoder
from whyserve.model.network import Network, Outputs
from whyserve.model.session import Graph
from whyserve.model.tasks import SingleLabel

PLAN = resolve(ExplainOptions(), open_bundle("digits").manifest)


def plan(**changes):
    return PLAN.model_copy(update=changes)


def network(shape, linear=False, seed=0):
    """An encoder to 3 latents and a head to 2 classes, in float64."""
    torch.manual_seed(seed)
    bend = nn.Identity if linear else nn.ReLU
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 12), bend(), nn.Linear(12, 3))
    return encoder.double(), nn.Sequential(nn.Linear(3, 16), bend(), nn.Linear(16, 2)).double()


def explicand(shape, linear=False, latents=(0, 1, 2), references=5, chunk=7, probability=False):
    """Class 1 and these latents, of a random image."""
    rng, modules = np.random.default_rng(0), network(shape, linear)
    starts = torch.tensor(rng.random((references, *shape)))
    whole, outputs = network_of(*modules, starts, chunk), Outputs([1], list(latents), probability)
    return Explicand(rng.random(shape), np.full(shape, 0.25), whole, outputs, lambda done, total: None)


def network_of(encoder, head, references, chunk):
    encoder, head = encoder.requires_grad_(False), head.requires_grad_(False)
    whole = Network(SingleLabel(), references.device, chunk, encoder=encoder, head=head)
    return replace(whole, references=references, reference_latents=encoder(references))


def module_of(toy):
    """What Captum is given: the toy's outputs as a module."""
    return toy.network.hookable(toy.outputs)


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
    wrap(Occluder, "latents", "torch", lambda _, windows: (windows.stop - windows.start, 0))
    wrap(
        CnnBackward,
        "gradients",
        "torch",
        lambda readout, _, shares, check_cancelled: (shares.numel(), outputs(readout)),
    )
    wrap(Encoder, "forward", "torch", lambda _, images: (len(images), 1))  # Only Captum's methods come this way.
    wrap(Network, "input_gradients", "torch", lambda _, image, followed: (1, followed.size))


def linear_weights(toy):
    """[K, C, H, W]: the slopes of a linear toy, found by probing it."""
    probes = np.eye(toy.x.size).reshape(-1, *toy.x.shape)
    return (toy.evaluate(probes) - toy.at(np.zeros_like(toy.x))).T.reshape(-1, *toy.x.shape)
