"""One side's vertices before any edge is drawn."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammainc, gammaln

from gossamer.arrays import Array
from gossamer.models.ggp.process import GGP

# Below this expected degree, under a hundredth of the vertices that are seen are seen twice.
_FAINT = 0.02
_CELL = 0.1


@dataclass(frozen=True, eq=False)
class Atoms:
    """Vertices that may get an edge.

    Attributes
    ----------
    popularity : ndarray, shape (n,)
    affinity : ndarray, shape (K, n)
    dust : float
        The mass, in each component, of the vertices too faint to list. Each of their events makes
        a new vertex of degree 1.
    prior : GGP or None
    floor : float
        The popularity below which a vertex is dust.
    """

    popularity: Array
    affinity: Array
    dust: float = 0.0
    prior: GGP | None = None
    floor: float = 0.0

    @property
    def mass(self) -> Array:
        """The total of popularity times affinity, shape (K,)."""
        return np.asarray(np.einsum("kn,n->k", self.affinity, self.popularity) + self.dust)

    def ends(self, component: int, events: int, rng: np.random.Generator) -> Array:
        """Draw the vertex of each event, in sorted order. The code n stands for dust."""
        cumulative = np.cumsum(np.append(self.popularity * self.affinity[component], self.dust))
        places = np.sort(rng.random(events)) * cumulative[-1]
        return np.asarray(np.searchsorted(cumulative, places, "right"))

    def with_dust(self, components: Array, rng: np.random.Generator) -> "Atoms":
        """List the dust too, given the component of each of its events."""
        if self.prior is None:
            return self
        count, prior = len(components), self.prior
        shapes = prior.shape + (np.arange(len(self.affinity))[:, None] == components)
        popularity = self.floor * rng.random(count) ** (1 / (1 - prior.sigma))
        affinity = rng.standard_gamma(shapes) / prior.rate
        return Atoms(np.append(self.popularity, popularity), np.hstack([self.affinity, affinity]))


class Envelope:
    """A step function above a process's intensity in log(tau x), for exact draws by thinning."""

    def __init__(self, prior: GGP, other: GGP, rank: int) -> None:
        self.prior, self.rank = prior, rank
        degree = rank * other.mean_mass * prior.shape / prior.rate / prior.tau
        self.floor = _FAINT / max(degree * (1 + 1 / (rank * prior.shape)), 1)
        self.cells = np.arange(np.log(self.floor), np.log(60 - 3 * prior.sigma), _CELL)
        mode = np.log(-prior.sigma) if prior.sigma < 0 else -np.inf
        self.heights = self._log_intensity(np.clip(mode, self.cells, self.cells + _CELL))
        self.expected = _CELL * np.exp(self.heights)

    def _log_intensity(self, at: Array) -> Array:
        sigma, tau = self.prior.sigma, self.prior.tau
        level = np.log(self.prior.size) + sigma * np.log(tau) - gammaln(1 - sigma)
        return np.asarray(level - sigma * at - np.exp(at))

    def draw(self, rng: np.random.Generator) -> Atoms:
        prior = self.prior
        cell = np.repeat(np.arange(len(self.cells)), rng.poisson(self.expected))
        at = self.cells[cell] + _CELL * rng.random(len(cell))
        kept = rng.standard_exponential(len(at)) > self.heights[cell] - self._log_intensity(at)
        popularity = np.exp(at[kept]) / prior.tau
        affinity = rng.gamma(prior.shape, 1 / prior.rate, (self.rank, len(popularity)))
        dust = prior.mean_mass * float(gammainc(1 - prior.sigma, self.floor))
        return Atoms(popularity, affinity, dust, prior, self.floor / prior.tau)
