"""Pyro's stochastic variational inference, with a stopping rule."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyro
import torch
from pyro.infer import TraceMeanField_ELBO

from gossamer.errors import GossamerError, require_count
from gossamer.inference.loop import Trace
from gossamer.inference.pyro_modules import EdgeModel, Guide
from gossamer.limits import cores
from gossamer.progress import task
from gossamer.threads import serial_blas

_WINDOW, _SETTLE_EVERY = 30, 5
# A sweep of coordinate ascent does about as much as this many steps.
_STEPS_PER_SWEEP = 5
_SLOWDOWN, _SLOWDOWNS = 0.3, 3
# Adam remembers the size of a gradient for this many passes over the users. With more, the huge
# first ones stall the later steps; with fewer, it clips the rare large ones, which biases the fit.
_MEMORY = 100


@dataclass(frozen=True)
class Steps:
    """How to step; see `BayesianFit.refine`."""

    learning_rate: float
    max_steps: int
    batch_size: int | None
    held_steps: int
    tol: float

    def __post_init__(self) -> None:
        require_count("max_steps", self.max_steps)
        require_count("held_steps", self.held_steps, least=0)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        if not 0 < self.learning_rate < np.inf:
            raise GossamerError(f"learning_rate must be above 0, not {self.learning_rate!r}.")


@contextmanager
def running(seed: int, device: str, *modules: torch.nn.Module) -> Iterator[torch.device]:
    """Move modules to a device, and seed torch without disturbing the caller's random state."""
    require_count("seed", seed, least=0)
    try:
        place = torch.zeros(1, dtype=torch.float64, device=device).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise GossamerError(f"torch cannot use device={device!r}: {cause}") from error
    if torch.get_num_threads() > cores():  # torch takes no notice of a container's quota
        torch.set_num_threads(cores())
    for module in modules:
        module.to(place)
    with torch.random.fork_rng([place] if place.type == "cuda" else []), serial_blas():
        torch.default_generator.manual_seed(seed)
        if place.type == "cuda":
            torch.cuda.default_generators[place.index].manual_seed(seed)
        with pyro.validation_enabled(False):
            yield place


def window_of_batches(users: int, count: int) -> list[torch.Tensor | None]:
    """Return the batches between two looks at the bound, when `count` of them hold all users.

    They are whole passes over the users, so that the mean bound is free of the batches' noise.
    """
    if count == 1:
        return [None] * _WINDOW
    passes = (torch.randperm(users).tensor_split(count) for _ in range(-(-_WINDOW // count)))
    return [batch for batches in passes for batch in batches]


def optimise(model: EdgeModel, guide: Guide, steps: Steps, seed: int, device: str) -> Trace:
    """Train a model and a guide in place. The trace has the mean ELBO of each window of steps.

    When two windows gain less than `tol` for each edge and sweep's worth of steps, the learning
    rate falls. When it has fallen three times and that happens again, the fit has converged.
    """
    bounds: list[float] = []
    taken = levelled = since = 0
    batches = -(-model.n_users // (steps.batch_size or model.n_users))
    with running(seed, device, model, guide) as place, task("step") as advance:
        settled = {id(parameter) for parameter in guide.settled()}
        own = [p for p in guide.parameters() if p.requires_grad and id(p) not in settled]
        free = own + [p for p in model.parameters() if p.requires_grad]
        adam = torch.optim.Adam(
            free, steps.learning_rate, (0.9, 1 - 1 / (_MEMORY * batches)), fused=True
        )
        elbo = TraceMeanField_ELBO(max_plate_nesting=1)
        while taken < steps.max_steps and not (steps.tol and levelled > _SLOWDOWNS):
            window = window_of_batches(model.n_users, batches)[: steps.max_steps - taken]
            total = 0.0
            for users in window:
                loss = elbo.differentiable_loss(
                    model, guide, users if users is None else users.to(place)
                )
                if not torch.isfinite(loss):
                    raise GossamerError(
                        f"The ELBO is not finite at step {taken + 1}. Lower learning_rate."
                    )
                adam.zero_grad()
                loss.backward(inputs=own if taken < steps.held_steps else free)
                adam.step()
                taken, total = taken + 1, total - loss.item()
                if taken % _SETTLE_EVERY == 0:
                    guide.settle(model)
                advance()
            bounds.append(total / len(window))
            least = steps.tol * len(model.edge_user) * len(window) / _STEPS_PER_SWEEP
            since += taken > steps.held_steps
            # One window's gain is too noisy to judge by.
            if since > 2 and (bounds[-1] - bounds[-3]) / 2 < least:
                levelled, since = levelled + 1, 0
                adam.param_groups[0]["lr"] *= _SLOWDOWN if levelled <= _SLOWDOWNS else 1
        guide.settle(model)
    return Trace(np.array(bounds), taken, bool(steps.tol) and levelled > _SLOWDOWNS)
