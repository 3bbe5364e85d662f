"""Methods that change how gradients pass each ReLU, run by Captum."""

import copy
import warnings
from typing import Any

import torch
from captum.attr import DeepLift, GuidedBackprop

from whyserve.explain.subject import Maps, Subject
from whyserve.plan import Plan
from whyserve.schema.arrays import Floats

warnings.filterwarnings("ignore", r"Setting (forward, )?backward hooks", UserWarning)


def deeplift(subject: Subject, plan: Plan) -> Maps:
    """DeepLIFT with the rescale rule (Shrikumar et al. 2017)."""
    values = _attribute(DeepLift, subject, baselines=subject.network.tensor(subject.baseline)[None])
    return Maps(values, subject.describe_baseline(), subject.at(subject.baseline))


def guided_backprop(subject: Subject, plan: Plan) -> Maps:
    """The gradient with its negative part dropped at each ReLU (Springenberg et al. 2015)."""
    return Maps(_attribute(GuidedBackprop, subject))


def _attribute(method: Any, subject: Subject, **arguments: Any) -> Floats:
    """One batch row per output."""
    network = subject.network
    # Captum hangs hooks on the modules, which another explanation must not run through meanwhile.
    captum = method(copy.deepcopy(network.readout))
    x, outputs = network.tensor(subject.x), list(range(network.reference_outputs.shape[1]))
    values = []
    with torch.enable_grad():
        for part in subject.chunks(len(outputs), max(1, network.chunk // 2)):
            rows = torch.stack([x] * len(outputs[part])).requires_grad_()
            values.append(captum.attribute(rows, target=outputs[part], **arguments).detach())
    return subject.to_maps(torch.cat(values))
