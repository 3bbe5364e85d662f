import numpy as np
import torch

from whyserve.workflows.training.loop import Schedule, optimise


def test_weights_that_only_decay_end_at_zero_and_not_just_above_it():
    layer = torch.nn.Linear(50, 1, bias=False)
    torch.nn.init.constant_(layer.weight, 1e-6)
    inputs = torch.eye(50)[0]
    schedule = Schedule(steps=400, batch_size=2, learning_rate=0.01, weight_decay=1e-4, clip=None, seed=0)
    optimise(layer, lambda *_: (layer(inputs) - 1).square().sum(), np.arange(2), schedule, lambda *_: None)
    assert layer.weight[0, 0] > 0.9
    assert not layer.weight[0, 1:].any()
