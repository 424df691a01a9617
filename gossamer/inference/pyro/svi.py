"""Pyro's stochastic variational inference, with a stopping rule."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyro
import torch
from pyro.infer import Trace_ELBO, TraceMeanField_ELBO
from torch import Tensor

from gossamer.errors import GossamerError, require_count
from gossamer.inference.loop import Trace
from gossamer.inference.pyro.modules import EdgeModel, Guide, running
from gossamer.inference.pyro.sites import NewSites, parameters_of
from gossamer.progress import task

_WINDOW, _SETTLE_EVERY = 30, 5
# A sweep of coordinate ascent does about as much as this many steps.
_STEPS_PER_SWEEP = 5
_SLOWDOWN, _SLOWDOWNS = 0.3, 3
# Above this learning rate, noise holds the bound down, and steps must gain in proportion to go on.
_QUIET_RATE = 0.0027
# Adam remembers the size of a gradient for this many passes over the users. With more, the huge
# first ones stall the later steps; with fewer, it clips the rare large ones, which biases the fit.
_MEMORY = 100
# A fold-in's learning rates. They add up to about 10, which is how far a user can move.
_FOLD_RATES = np.geomspace(0.15, 0.002, 300)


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


def window_of_batches(users: int, count: int) -> list[torch.Tensor | None]:
    """Return the batches between two looks at the bound, when `count` of them hold all users.

    They are whole passes over the users, so that the mean bound is free of the batches' noise.
    """
    if count == 1:
        return [None] * _WINDOW
    passes = (torch.randperm(users).tensor_split(count) for _ in range(-(-_WINDOW // count)))
    return [batch for batches in passes for batch in batches]


def _loss(elbo: Trace_ELBO, step: int, *program: object) -> Tensor:
    loss: Tensor = elbo.differentiable_loss(*program)
    if not torch.isfinite(loss):
        raise GossamerError(f"The ELBO is not finite at step {step}. Lower learning_rate.")
    return loss


def _moving(guide: Callable[..., object]) -> list[Tensor]:
    """Return the parameters of a guide that take gradient steps."""
    if not isinstance(guide, Guide):
        return parameters_of(guide)
    settled = {id(parameter) for parameter in guide.settled()}
    return [p for p in guide.parameters() if p.requires_grad and id(p) not in settled]


def optimise(
    model: EdgeModel, guide: Callable[..., object], steps: Steps, seed: int, device: str
) -> Trace:
    """Train a model and a guide in place. The trace has the mean ELBO of each window of steps.

    The learning rate falls when the bound levels off. When it has fallen three times, and two
    windows gain less than `tol` for each edge and sweep's worth of steps, the fit has converged.
    """
    bounds: list[float] = []
    taken = levelled = since = 0
    batches = -(-model.n_users // (steps.batch_size or model.n_users))
    mean_field = guide if isinstance(guide, Guide) else None
    if not mean_field and batches > 1:
        raise GossamerError("batch_size needs a guide from fit.guide().")
    with running(seed, device, model, guide) as place, task("step") as advance:
        own = _moving(guide)
        # An autoguide may hold the model, and with it the model's parameters.
        learned = {id(p): p for p in model.parameters() if p.requires_grad}
        own = [p for p in own if id(p) not in learned]
        free = [*own, *learned.values()]
        adam = torch.optim.Adam(
            free, steps.learning_rate, (0.9, 1 - 1 / (_MEMORY * batches)), fused=True
        )
        elbo = TraceMeanField_ELBO() if mean_field else Trace_ELBO()
        while taken < steps.max_steps and not (steps.tol and levelled > _SLOWDOWNS):
            window = window_of_batches(model.n_users, batches)[: steps.max_steps - taken]
            total = 0.0
            for users in window:
                batch = () if users is None else (users.to(place),)
                loss = _loss(elbo, taken + 1, model, guide, *batch)
                adam.zero_grad()
                loss.backward(inputs=own if taken < steps.held_steps else free)
                adam.step()
                taken, total = taken + 1, total - loss.item()
                if mean_field and taken % _SETTLE_EVERY == 0:
                    mean_field.settle(model)
                advance()
            bounds.append(total / len(window))
            least = steps.tol * len(model.edge_user) * len(window) / _STEPS_PER_SWEEP
            least *= max(adam.param_groups[0]["lr"] / _QUIET_RATE, 1)
            since += taken > steps.held_steps
            # One window's gain is too noisy to judge by.
            if since > 2 and (bounds[-1] - bounds[-3]) / 2 < least:
                levelled, since = levelled + 1, 0
                adam.param_groups[0]["lr"] *= _SLOWDOWN if levelled <= _SLOWDOWNS else 1
        if mean_field:
            mean_field.settle(model)
    model.trained = True
    return Trace(np.array(bounds), taken, bool(steps.tol) and levelled > _SLOWDOWNS)


def fold_in(model: EdgeModel, guide: Guide, given: Callable[[], dict[str, Tensor]]) -> NewSites:
    """Train a guide's users in place. Each call of `given` draws all that is not theirs.

    Returns the guide of their further sites. A user without edges stays as the guide has them.
    """
    with running(0, "cpu"), task("step", len(_FOLD_RATES)) as advance:
        further = NewSites(pyro.condition(model, given()), model, guide.draw_users)
        stock, edgeless = _moving(guide), model.edge_user.bincount(minlength=model.n_users) == 0
        free = [*stock, *further.parameters()]
        adam, elbo = torch.optim.Adam(free, betas=(0.9, 1 - 1 / _MEMORY)), TraceMeanField_ELBO()

        def users() -> None:
            guide.draw_users()
            further()

        for step, rate in enumerate(_FOLD_RATES, 1):
            adam.zero_grad()
            _loss(elbo, step, pyro.condition(model, given()), users).backward(inputs=free)
            for parameter in stock:
                if parameter.grad is not None:  # the items' have none
                    parameter.grad[edgeless] = 0
            adam.param_groups[0]["lr"] = rate
            adam.step()
            advance()
    return further
