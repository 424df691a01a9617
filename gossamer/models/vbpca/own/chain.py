"""The edges of a changed model in a chain, which also draws the sites that the model adds."""

from dataclasses import replace
from functools import partial

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.draws import Draw
from gossamer.inference.hamiltonian import Hamiltonian
from gossamer.inference.pyro.modules import tensor
from gossamer.inference.pyro.own_model import OwnModel
from gossamer.models.vbpca.gaussians import Vertices
from gossamer.models.vbpca.gibbs import DrawnSide
from gossamer.models.vbpca.metropolis import EdgeState
from gossamer.models.vbpca.own.additions import Additions, first_values
from gossamer.models.vbpca.own.ascent import own_edges
from gossamer.models.vbpca.own.ridge import Biases
from gossamer.models.vbpca.posterior import VBPCAPosterior, VertexPrior

_SETTLING, _LEAPFROGS = 3, 8


class OwnEdgeState(EdgeState):
    """The model's parameters are held. If it is of `new` users, only their own sites are drawn."""

    def __init__(
        self,
        own: OwnModel,
        start: VBPCAPosterior,
        moments: tuple[Array, Array],
        new: bool,
        rng: np.random.Generator,
    ) -> None:
        edges, owners = own_edges(own).with_unknown(), ("user",) if new else ("all", "user", "item")
        self.additions = Additions(own, edges, owners, first_values(own, start))
        super().__init__(edges, self.additions.log_likelihood, start.likelihood, moments)
        self.rng, self.weight_shape = rng, start.likelihood.weight_shape
        self._hamiltonian: Hamiltonian | None = None

    def follow(self, draw: Draw) -> None:
        given = self.additions.density.given
        given |= {name: tensor(draw.sites[name]) for name in given.keys() & draw.sites.keys()}

    def move_others(self, users: DrawnSide, items: Vertices, priors: list[VertexPrior]) -> None:
        additions, ridge = self.additions, self.additions.ridge
        if not len(origin := additions.vector):
            return
        drawn = [side for side in (users, items) if isinstance(side, DrawnSide)]
        make = Biases.of if len(drawn) > 1 else Biases.about
        sides = [
            make(side.mean[:, side.slots[-1]], side.features, prior)
            for side, prior in zip(drawn, priors, strict=True)
        ]
        f = self.f(users, items)
        if self._hamiltonian is None:
            ridge.find(origin, f, self.variance, sides)
            additions.vector = self._first_draw(origin, f, sides)
            self._hamiltonian = Hamiltonian(ridge.metric, _LEAPFROGS, self.rng)
        target = partial(ridge.at, origin, f, sides)
        additions.vector = self._hamiltonian.move(target, additions.vector)
        biases, shift = ridge.shifts(additions.vector - origin)
        self.mean += shift
        for at, (side, move) in enumerate(zip(drawn, ridge.parts(biases), strict=False)):
            side.mean[:, side.slots[-1]] += move
            coefficients = priors[at].coefficients.copy()
            coefficients[:, -1] += sides[at].coefficients(move)
            priors[at] = replace(priors[at], coefficients=coefficients)

    def _first_draw(self, origin: Array, f: Array, sides: list[Biases]) -> Array:
        """Draw the local numbers about their best. At their means, their spread collapses."""
        ridge, vector = self.additions.ridge, origin
        for _ in range(_SETTLING):
            ridge.measure(origin, f, sides, vector)
            scales = np.minimum(ridge.metric.scales, 1)
            vector = vector + np.clip(scales**2 * ridge.at(origin, f, sides, vector)[1], -1, 1)
        vector = vector + scales * self.rng.standard_normal(len(vector))
        ridge.measure(origin, f, sides, vector)
        return np.asarray(vector)

    def added(self, draw: Draw) -> Draw:
        additions, weights = self.additions, draw.weights
        sites = additions.density.values(additions.vector)
        if "user_weight" in sites:
            unknown = self.rng.standard_gamma(self.weight_shape) / self.weight_shape
            weights = np.append(sites.pop("user_weight"), unknown)
        numbers = {n.removeprefix("model."): float(one) for n, one in sites.items() if not one.ndim}
        return replace(draw, weights=weights, hyper=draw.hyper | numbers, sites=draw.sites | sites)
