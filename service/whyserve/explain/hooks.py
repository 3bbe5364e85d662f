"""Captum's methods that change how gradients pass each ReLU."""

import copy
import warnings
from typing import Any

import captum.attr
import torch

from whyserve.core.types import Floats
from whyserve.explain.explicand import Explicand
from whyserve.explain.max_pooling import use_deeplift_rule

warnings.filterwarnings("ignore", r"Setting (forward, )?backward hooks", UserWarning)


def by_captum(name: str, explicand: Explicand, **arguments: Any) -> Floats:
    """The maps of the class of this name in `captum.attr`, with one batch row per output."""
    network = explicand.network
    # Captum hangs hooks on the modules, which another explanation must not run through meanwhile.
    # So they are copied, but not their weights.
    weights = {id(each): each for each in (*network.readout.parameters(), *network.readout.buffers())}
    readout = copy.deepcopy(network.readout, weights)
    if name == "DeepLift":
        use_deeplift_rule(readout)
    method = getattr(captum.attr, name)(readout)
    x, outputs = network.tensor(explicand.x), list(range(explicand.outputs))
    values = []
    with torch.enable_grad():
        for part in explicand.chunks(len(outputs), max(1, network.chunk // 2)):
            rows = torch.stack([x] * len(outputs[part])).requires_grad_()
            values.append(method.attribute(rows, target=outputs[part], **arguments).detach())
    return explicand.to_maps(torch.cat(values))
