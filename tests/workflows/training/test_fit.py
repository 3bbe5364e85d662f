from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import bars, tiny_recipe
from whyserve.core.errors import ConfigurationError
from whyserve.core.types import silent
from whyserve.workflows.training import fit, loop
from whyserve.workflows.training.augment import augment

DATA = bars(30)


def fitted(data, **changes):
    recipe = tiny_recipe(max_steps=3, **changes)
    network = fit.new_network(recipe, recipe.preprocessing(data.images), data, torch.device("cpu"))
    fit.fit_encoder(network, data, recipe, silent, None)
    return network


def flat(module):
    return torch.cat([value.flatten().float() for value in module.state_dict().values()])


def test_without_supervision_the_labels_stay_out_of_the_loss(monkeypatch):
    monkeypatch.setattr(loop, "balanced_batch", lambda *_: np.arange(16))
    relabelled = replace(DATA, labels=np.roll(DATA.labels, 1))
    assert torch.equal(flat(fitted(DATA, supervision=0).encoder), flat(fitted(relabelled, supervision=0).encoder))
    assert not torch.equal(flat(fitted(DATA).encoder), flat(fitted(relabelled).encoder))


def test_gamma_reaches_the_loss():
    assert not torch.equal(flat(fitted(DATA, gamma=0)), flat(fitted(DATA, gamma=50)))


def test_the_head_leaves_the_encoder_frozen_and_gives_logits():
    network = fitted(DATA)
    before = flat(network.encoder)
    fit.fit_head(network, DATA, tiny_recipe(), silent)
    assert torch.equal(flat(network.encoder), before)
    assert isinstance(network.head[-1], nn.Linear)


def test_a_diverging_run_says_what_to_change():
    with pytest.raises(ConfigurationError, match="Lower learning_rate"):
        fitted(DATA, learning_rate=1e30)


def test_batches_are_balanced_however_rare_a_class_is():
    rows = loop.balanced_batch([np.arange(2), np.arange(2, 1000)], 32, np.random.default_rng(0))
    assert (rows < 2).sum() == 16
    assert len(set(rows[rows >= 2])) == 16


def test_a_flip_is_an_exact_mirror_and_no_augmentation_changes_nothing():
    images, generator = torch.rand(40, 1, 9, 9), torch.Generator().manual_seed(0)
    assert torch.equal(augment(images, tiny_recipe().preprocessing(), tiny_recipe(), generator), images)
    flipped = augment(images, tiny_recipe().preprocessing(), tiny_recipe(flip="horizontal"), generator)
    kept, mirrored = ((flipped - view).abs().amax((1, 2, 3)) < 1e-5 for view in (images, images.flip(3)))
    assert (kept ^ mirrored).all()
    assert 8 < kept.sum() < 32
