"""The sites and parameters of a changed model that the compiled sweep does not hold."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from gossamer.arrays import Array
from gossamer.inference.graph import Edges
from gossamer.inference.pyro.density import Density
from gossamer.inference.pyro.own_model import OwnModel
from gossamer.models.vbpca.own.ridge import Biases, Ridge
from gossamer.models.vbpca.posterior import VBPCAPosterior

VERTEX_SITES = {"user_coefficients", "item_coefficients", "user_vector", "item_vector"}
_NOISE_PARTS = {
    "noise_unconstrained": {"noise_unconstrained"},
    "user_weight": {"user_weight", "noise_shape_unconstrained"},
}

# The steps before which the ridge is found again, and before which the curvature is.
_FINDING, _MEASURING = (0, 3, 10, 25, 65), (0, 0, 1, 3, 6, 10, 16, 25, 40, 65, 100)
# In posterior sds: a step that is not worth taking, one that shows convergence, and a safe one.
_NEGLIGIBLE, _SETTLED, _SAFE = 0.01, 0.05, 1.0
_USUAL_EDGES = 5000  # more edges shrink an sd, and not the accuracy that anyone needs
_HALVINGS, _SHORT = 6, 0.1  # a step is tried first, unless it is short in its own units too


def first_values(own: OwnModel, posterior: VBPCAPosterior) -> dict[str, Array]:
    """Return the means of the additions that have been fitted before."""
    means = {name: draws.mean(axis=0) for name, draws in own.new.items()}
    return means | {"user_weight": posterior.weights[:, 0] / posterior.weights[:, 1]}


def _idle(density: Density, f: Array) -> set[str]:
    """Return the parts of the stock noise that the changed likelihood has no use for."""
    idle = set()
    for name in density.places.keys() & _NOISE_PARTS.keys():
        (moved := density.start.copy())[density.places[name]] += 1
        if np.array_equal(density(moved, f).edges, density(density.start, f).edges):
            idle |= _NOISE_PARTS[name]
    return idle


class Additions:
    """A Gaussian guide of some sites' unconstrained numbers, and point estimates of parameters.

    Its mean takes Newton's steps on the expected log density, and its precision is the curvature.
    The expectation is over one fixed pair of opposite draws, which is exact for a quadratic.
    """

    def __init__(
        self,
        own: OwnModel,
        edges: Edges,
        owners: Sequence[str],
        first: Mapping[str, Array],
        parameters: Mapping[str, Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        model, count, rng = own.model, len(edges.ends), np.random.default_rng(seed)
        names = own.of(*owners) - VERTEX_SITES
        self._normal, parameters = rng.standard_normal(count), parameters or {}
        idle = _idle(Density(model, names, first, self._normal, parameters), self._normal)
        parameters = {name: one for name, one in parameters.items() if name not in idle}
        self.density = density = Density(model, names - idle, first, self._normal, parameters)
        sizes = {model.n_users: "user", model.n_items: "item"}
        learned = {
            name: next((sizes[n] for n in one.shape if n in sizes and n > 1), "all")
            for name, one in density.parameters.items()
        }
        self.ridge, self.vector = Ridge(density, edges, own.owners | learned), density.start
        sampled = sum(density.places[name].size for name in density.sites)
        self.latent = np.arange(len(self.vector)) < sampled
        self._signs = rng.choice([-1.0, 1.0], len(self.vector))
        self._radius, self._steps = np.ones(len(self.vector)), 0
        self._gains, self._last = np.ones(len(self.vector)), np.zeros(len(self.vector))
        self.settled, self._rest, self._f = not len(self.vector), 0.0, np.zeros(count)

    @property
    def _sds(self) -> Array:
        return np.asarray(np.minimum(self.ridge.metric.sds, 1) * self.latent)

    def log_likelihood(self, f: Array) -> Array:
        found = self.density(self.vector, f)
        self._rest = found.total - found.edges.sum()
        return found.edges

    def step(self, mean: Array, variance: Array, sides: Sequence[Biases]) -> Array:
        """Take a step, given the moments of each f. Return the move."""
        ridge, origin, spread = self.ridge, self.vector, np.sqrt(variance) * self._normal
        if self._steps in _FINDING:
            ridge.find(origin, mean, variance, sides)
        for _ in range(_MEASURING.count(self._steps)):
            ridge.measure(origin, mean + spread, sides, origin)
        self._steps += 1
        offsets = self._sds * self._signs

        def expected(vector: Array, slope: bool) -> tuple[float, Array]:
            first, second = (
                ridge.at(origin, mean + sign * spread, sides, vector + sign * offsets, slope)
                for sign in (1, -1)
            )
            return (first[0] + second[0]) / 2, (first[1] + second[1]) / 2

        height, gradient = expected(origin, True)
        white = ridge.metric.whitened(gradient)
        white[np.abs(white) < _NEGLIGIBLE] = 0
        move = ridge.metric.coloured(white)
        # A number that turns back has overshot, and one that is held back may go further next.
        turned = move * self._last < 0
        self._gains = np.where(turned, self._gains / 2, np.minimum(1.3 * self._gains, 1))
        far = np.abs(move := move * self._gains) > self._radius
        move = move.clip(-self._radius, self._radius)
        self._radius = np.where(far, 2 * self._radius, np.maximum(self._radius / 2, 1))
        shares = np.abs(move) / ridge.metric.sds
        worst = max(shares[ridge.metric.shared].max(initial=0), np.mean(shares**2) ** 0.5)
        self.settled = bool(worst < _SETTLED * max(len(mean) / _USUAL_EDGES, 1) ** 0.5)
        for halving in range(_HALVINGS if worst > _SAFE or np.abs(move).max() > _SHORT else 0):
            if expected(origin + move, False)[0] >= height:
                break
            move /= 3 if halving + 1 < _HALVINGS else np.inf
        self.vector, self._last, self._f = origin + move, move, mean + spread
        return np.asarray(move)

    def prior_terms(self) -> float:
        """Return the additions' part of the bound, as it is for a Gaussian posterior."""
        entropy = np.log(self._sds[self.latent] * np.sqrt(2 * np.pi)).sum()
        return float(self._rest + entropy)

    def draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Draw the sites in opposite pairs, to go with independent draws of the vertices."""
        if not self.density.sites:
            return {}
        sds = np.minimum(self.ridge.hold(self.vector, self._f), 1) * self.latent
        self.log_likelihood(self._f)  # the probes have moved the model's parameters
        noise = sds * rng.standard_normal((count // 2, len(sds)))
        return self.density.values(self.vector + np.hstack([noise, -noise]).reshape(-1, len(sds)))
