"""The optimisation loop: Adam, cosine annealing, clipping, balanced batches and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor, nn

from whyserve.core.errors import ConfigurationError
from whyserve.core.types import Indices
from whyserve.workflows.training.checkpoint import Checkpoint

SECONDS_BETWEEN_CHECKPOINTS = 20.0
_WARMUP_SHARE = 0.02
_STEPS_BETWEEN_SWEEPS = 25

# The loss of these rows at this step. All its randomness must come from the generator.
Objective = Callable[[Indices, int, Generator], Tensor]
_MEASUREMENTS = 20

Point = dict[str, float]  # "step", the mean "loss" since the last point, and what else was measured


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    clip: float | None
    seed: int

    def rate(self, step: int) -> float:
        warmup = min(1.0, (step + 1) / (_WARMUP_SHARE * self.steps))
        return self.learning_rate * warmup * (1 + math.cos(math.pi * step / self.steps)) / 2


def balanced_batch(members: list[Indices], size: int, rng: np.random.Generator) -> Indices:
    """Rows from every class alike. A row repeats only where its class is too small to fill its share."""
    shares = np.full(len(members), size // len(members))
    shares[rng.choice(len(members), size % len(members), replace=False)] += 1
    return np.concatenate(
        [rng.choice(rows, share, replace=share > len(rows)) for rows, share in zip(members, shares, strict=True)]
    )


def _sweep_vanishing(optimiser: torch.optim.Adam) -> None:
    """Weight decay shrinks a dead unit's weights without end, and subnormal products slow a CPU severalfold."""
    for weights, state in optimiser.state.items():
        for tensor, least in ((weights.data, 1e-10), (state["exp_avg"], 1e-14), (state["exp_avg_sq"], 1e-32)):
            tensor.masked_fill_(tensor.abs() < least, 0)


def optimise(
    module: nn.Module,
    objective: Objective,
    strata: Indices,
    schedule: Schedule,
    report: Callable[[int, int], None],
    checkpoint: Checkpoint | None = None,
    measure: Callable[[], Point] = dict,
    pretrained: tuple[nn.Module, float] | None = None,
) -> list[Point]:
    """Fit the module, and return its curves. Each step's randomness depends on its number alone, so resuming changes
    nothing. `measure` is called with the module in evaluation mode. `pretrained` is a part of it with a learning rate
    of its own, which stays in evaluation mode and has no weight decay."""
    part, own_rate = pretrained or (nn.Identity(), 0)
    its_own = set(part.parameters())
    others = [each for each in module.parameters() if each not in its_own]
    optimiser = torch.optim.Adam([{"params": others, "share": 1}], weight_decay=schedule.weight_decay, fused=True)
    if pretrained:
        share = own_rate / schedule.learning_rate
        optimiser.add_param_group({"params": [*part.parameters()], "share": share, "weight_decay": 0})
    start, losses, curves = 0, [], []
    if checkpoint and (state := checkpoint.load()):
        module.load_state_dict(state["module"])
        optimiser.load_state_dict(state["optimiser"])
        start, losses, curves = state["step"], state["losses"], state["curves"]
    members: list[Indices] = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    saved = -math.inf
    report(start, schedule.steps)
    for step in range(start, schedule.steps):
        module.train()
        part.eval()
        rng = np.random.default_rng([schedule.seed, step])
        generator = Generator().manual_seed(int(rng.integers(2**63)))
        loss = objective(balanced_batch(members, schedule.batch_size, rng), step, generator)
        if not loss.isfinite():
            if checkpoint:  # Resuming would repeat the same steps, and the remedy is another recipe.
                checkpoint.remove()
            raise ConfigurationError(f"The loss diverged at step {step}. Lower learning_rate, or set clip.")
        optimiser.zero_grad()
        loss.backward()
        if schedule.clip:
            nn.utils.clip_grad_value_(module.parameters(), schedule.clip)
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate(step) * group["share"]
        optimiser.step()
        done = step + 1
        if done % _STEPS_BETWEEN_SWEEPS == 0 or done == schedule.steps:
            _sweep_vanishing(optimiser)
        losses.append(loss.item())
        if done * _MEASUREMENTS // schedule.steps > step * _MEASUREMENTS // schedule.steps:
            module.eval()
            curves.append({"step": done, "loss": sum(losses) / len(losses), **measure()})
            losses.clear()
        if checkpoint and (done == schedule.steps or time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS):
            state = {"module": module.state_dict(), "optimiser": optimiser.state_dict(), "step": done}
            checkpoint.save({**state, "losses": losses, "curves": curves})
            saved = time.monotonic()
        report(done, schedule.steps)
    module.eval()
    return curves
