"""What a fit with a posterior adds: Pyro objects, other engines, and a tree for ArviZ."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.errors import ConvergenceWarning, GossamerError, require_count
from gossamer.estimators.base import Fit
from gossamer.estimators.vectors import VectorFit
from gossamer.inference.graph import Edges
from gossamer.inference.loop import Trace
from gossamer.inference.ranking import Ranking
from gossamer.memory import available
from gossamer.models.draws import Draws

if TYPE_CHECKING:
    import xarray as xr

_MOST_R_HAT, _CHECKED_EDGES = 1.1, 200


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BayesianFit(VectorFit):
    """A fit of a Pyro model.

    Attributes
    ----------
    engine : {"cavi", "svi", "nuts"}
    samples : Draws or None
        The draws of NUTS. They predict the pairs of known ids. Unknown ids and fold-ins use
        `posterior`, which is then the guide that matches the draws.
    """

    engine: str = "cavi"
    samples: Draws | None = None

    # What ArviZ calls a vertex's first columns, its last column, and a pair's term.
    _names: ClassVar[tuple[str, str, str]]
    # Whether a pair without an edge is an observation.
    _observes_all_pairs: ClassVar[bool]

    @property
    @abstractmethod
    def rank(self) -> int:
        """The number of components."""

    @abstractmethod
    def model(self, kind: Any = None) -> Any:
        """Return a new Pyro model of this fit's data, with its hyperparameters."""

    @abstractmethod
    def guide(self) -> Any:
        """Return a new Pyro guide that holds this fit's posterior."""

    def refine(
        self,
        model: Any = None,
        guide: Any = None,
        *,
        seed: int = 0,
        learning_rate: float = 0.03,
        max_steps: int = 3000,
        batch_size: int | None = None,
        held_steps: int = 0,
        device: str = "cpu",
    ) -> Self:
        """Continue under Pyro's SVI, until the bound gains less than the settings' `tol`.

        Parameters
        ----------
        model, guide : optional
            From `model` and `guide`, and perhaps changed. They are trained in place.
        seed : int
        learning_rate : float
            Adam's first. It falls whenever the bound levels off.
        max_steps : int
        batch_size : int, optional
            How many users, with all their edges, a step sees. By default all of them.
        held_steps : int
            For how many steps the model's own parameters are held, while the guide's move.
        device : str
            A torch device.

        Returns
        -------
        fit
            The refined posterior. It predicts and folds in by the package's own likelihood and
            prior; for a changed likelihood, use `pyro.infer.Predictive` on the model and guide.
        """
        from gossamer.inference import svi

        model, guide = model or self.model(), guide or self.guide()
        steps = svi.Steps(learning_rate, max_steps, batch_size, held_steps, self.settings.tol)
        trace = svi.optimise(model, guide, steps, seed, device)
        if self.settings.tol and not trace.converged:
            message = f"SVI had not converged after {trace.sweeps} steps. Raise max_steps."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return replace(self._with([guide.posterior(model)], [trace]), engine="svi", samples=None)

    def sample(
        self,
        model: Any = None,
        *,
        seed: int = 0,
        draws: int = 300,
        warmup: int = 200,
        chains: int = 2,
        max_tree_depth: int = 7,
        device: str = "cpu",
    ) -> Self:
        """Sample the posterior with NUTS, given this fit's hyperparameters. For small data.

        Each of the `chains` starts at a draw from the guide, and keeps `draws` after `warmup`.
        `model` is as in `refine`.
        """
        from gossamer.inference import nuts

        plan = nuts.Chains(draws, warmup, chains, max_tree_depth)
        programs = model or self.model(), self.guide()
        sites, diverging = nuts.sample(*programs, plan, seed, device, traced=model is None)
        samples, posterior = self._from_sites(sites)
        seen = self.seen
        edges = np.linspace(0, len(seen) - 1, _CHECKED_EDGES).astype(int)
        terms = self._terms(samples, seen.user_codes[edges], seen.item_codes[edges])
        r_hat = nuts.largest_r_hat(terms.reshape(chains, draws, -1))
        mixed = bool(r_hat < _MOST_R_HAT and diverging.mean() < 0.01)
        if not mixed:
            warnings.warn(
                f"NUTS has not mixed: R-hat of the predictions reaches {r_hat:.2f}, and "
                f"{diverging.sum()} transitions diverged. Raise warmup, draws or max_tree_depth.",
                ConvergenceWarning,
                stacklevel=2,
            )
        best = max(self._traces, key=lambda trace: trace.bounds[-1])
        fit = self._with([posterior], [replace(best, converged=mixed)])
        return replace(fit, engine="nuts", samples=replace(samples, diverging=diverging))

    def to_datatree(
        self,
        users: Any = None,
        items: Any = None,
        *,
        draws: int = 200,
        max_observations: int = 100_000,
        seed: int = 0,
    ) -> "xr.DataTree":
        """Return the posterior as a tree that ArviZ opens, with ids as coordinates.

        Parameters
        ----------
        users, items : id or collection of ids, optional
            The vertices to include. If only one side is named, the other is those that it met.
        draws : int
            From the guide, as one chain. A fit by NUTS gives its own chains instead.
        max_observations : int
            If these vertices have more observations, a uniform sample of them is included.
        seed : int

        Returns
        -------
        xarray.DataTree
            The groups `posterior`, `posterior_predictive`, `log_likelihood`, `observed_data` and
            `history`, and for NUTS `sample_stats`.
        """
        from gossamer.estimators.datatree import datatree

        require_count("draws", draws)
        require_count("max_observations", max_observations)
        require_count("seed", seed, least=0)
        return datatree(self, users, items, draws, max_observations, seed)

    @property
    @abstractmethod
    def _traces(self) -> tuple[Trace, ...]:
        """Each start's trace."""

    @abstractmethod
    def _with(self, posteriors: list[Any], traces: list[Trace]) -> Self:
        """Return this fit with other starts."""

    def _starts(self) -> list[Self]:
        """Return a fit for each start."""
        return [self]

    @abstractmethod
    def _scrambled(self, rng: np.random.Generator) -> Any:
        """Return a random posterior of the same shape, from which SVI can start."""

    @abstractmethod
    def _guide_draws(
        self, users: Array, items: Array, count: int, rng: np.random.Generator
    ) -> Draws:
        """Draw the vertices with these codes from the guide."""

    @abstractmethod
    def _from_sites(self, sites: dict[str, Array]) -> tuple[Draws, Any]:
        """Return draws of the Pyro model's sites in this fit's basis, and a guide like them."""

    @abstractmethod
    def _pair_terms(self, left: Array, right: Array) -> Array:
        """Return f, or the rate, given one draw of some pairs' users and items."""

    def _as_score(self, terms: Array) -> Array:
        return terms

    @abstractmethod
    def _observed(self, values: Array, present: Array) -> Array:
        """Return pairs' values as the likelihood reads them; `present` says which are edges."""

    @abstractmethod
    def _replicate(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        """Draw values, given the pairs' terms and their users' weights."""

    @abstractmethod
    def _log_likelihood(self, terms: Array, weights: Array, observed: Array) -> Array:
        """Return the log probability of each value."""

    def _draws(self, users: Array, items: Array, count: int, rng: np.random.Generator) -> Draws:
        if self.samples is not None:
            return self.samples.take(users, items)
        need = 24.0 * count * (len(users) + len(items)) * (self.rank + 1)
        if need > available():
            raise GossamerError(
                f"{count} draws of {len(users):,} users and {len(items):,} items need about "
                f"{need / 1e9:,.1f} GB of memory. Select some users or items, or take fewer draws."
            )
        return self._guide_draws(users, items, count, rng)

    def _terms(self, draws: Draws, user: Array, item: Array) -> Array:
        """Return `_pair_terms` of every draw, shape (draws, pairs)."""
        both = zip(draws.users, draws.items, strict=True)
        return np.stack([self._pair_terms(left[user], right[item]) for left, right in both])

    def _sampled_moments(
        self, user: Array, item: Array, mean: Array, variance: Array
    ) -> tuple[Array, Array]:
        """Put the moments of the draws of NUTS, where there are any, in place of the guide's."""
        if self.samples is not None:
            mean, variance = mean.astype(float), variance.astype(float)
            known = np.flatnonzero((user >= 0) & (item >= 0))
            for part in np.array_split(known, len(known) // 2**14 + 1):
                terms = self._terms(self.samples, user[part], item[part])
                mean[part], variance[part] = terms.mean(axis=0), terms.var(axis=0)
        return mean, variance

    def _score(self, user: Array, item: Array) -> Array:
        score = super()._score(user, item)
        if self.samples is None:
            return score
        mean = self._sampled_moments(user, item, score, score)[0]
        return np.where((user >= 0) & (item >= 0), self._as_score(mean), score)

    def _top(self, user: Array, item: Array | None, seen: Edges, n: int) -> Ranking:
        return (VectorFit if self.samples is None else Fit)._top(self, user, item, seen, n)
