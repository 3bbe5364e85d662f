import numpy as np
import pytest
import torch

from whyserve.core.types import silent
from whyserve.workflows.training.pretrained.latents import fit_latents
from whyserve.workflows.training.pretrained.pooling import Linear
from whyserve.workflows.training.recipe import PretrainedRecipe


def fitted(pooled, weights, **keys):
    classifier, recipe = Linear(weights, torch.ones(weights.shape[1])), PretrainedRecipe(pretrained="a/b", **keys)
    return classifier, fit_latents(pooled, np.zeros(len(pooled), int), classifier, recipe, silent)


@pytest.mark.parametrize(
    ("outputs", "latents", "count", "steps"),
    [(1, 4, 4, 100), (3, 10, 10, 100), (14, 4, 13, 100), (3, 0, 3, 1), (3, 5, 5, 1)],
)
def test_the_latents_give_the_classifiers_own_logits_on_unseen_features(outputs, latents, count, steps):
    torch.manual_seed(outputs)
    seen, unseen = torch.randn(2, 150, 80) * torch.logspace(0, -1, 80) + 3
    weights = torch.randn(80, outputs)
    weights -= weights.mean(1, keepdim=True) * (outputs > 1)  # as a softmax's are, which leaves one direction unused
    classifier, space = fitted(seen, weights, latents=latents, max_steps=steps)
    z = space.encoder(unseen.double())
    assert z.shape == (150, count)
    torch.testing.assert_close(space.head(z).float(), classifier(unseen), atol=1e-3, rtol=0)
    assert space.encoder(seen.double()).mean(0).abs().max() < 1e-6


def test_each_factor_that_made_the_features_gets_a_latent_of_its_own():
    torch.manual_seed(0)
    factors, mixing = torch.randn(600, 3), torch.linalg.qr(torch.randn(40, 3))[0].T * torch.tensor([[6], [3], [1.5]])
    pooled = factors @ mixing + 0.05 * torch.randn(600, 40)
    z = fitted(pooled, mixing[1, :, None], latents=3)[1].encoder(pooled.double())
    correlations = np.abs(np.corrcoef(factors.T, z.T)[:3, 3:])
    assert correlations.max(1).min() > 0.9
    assert len(set(correlations.argmax(1))) == 3
