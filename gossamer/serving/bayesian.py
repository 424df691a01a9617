"""What a fit with a posterior adds: Pyro objects, other engines, and a tree for ArviZ."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from gossamer.arrays import Array
from gossamer.errors import ConvergenceWarning, require_count
from gossamer.serving.fit import Fit, held
from gossamer.serving.posterior import PosteriorScorer

if TYPE_CHECKING:
    import xarray as xr

Posterior_co = TypeVar("Posterior_co", bound=PosteriorScorer, covariant=True)

# The usual signs that chains have not mixed, looked for in the predictions of a few edges.
_MOST_R_HAT, _MOST_DIVERGING, _CHECKED_EDGES = 1.1, 0.01, 200


class BayesianFit(Fit[Posterior_co]):
    """A fit of a Pyro model.

    Attributes
    ----------
    rank : int
        The number of components in use.
    converged : bool
    engine : {"cavi", "svi", "nuts"}
    samples : Draws or None
        The draws of NUTS. They predict the pairs of known ids. Unknown ids and fold-ins use
        `posterior`, which is then the guide that matches the draws.
    """

    rank = held("rank")
    converged = held("converged")
    engine = held("engine")
    samples = held("samples")

    @property
    def posterior(self) -> Any:
        """The guide's parameters as arrays; of several starts, those with the highest bound."""
        return self.scorer.starts[self.scorer.best_start][0]

    @property
    def bounds(self) -> Array:
        """The bound of `posterior` after each sweep that has one."""
        return self.scorer.starts[self.scorer.best_start][1].bounds

    def model(self, kind: Any = None) -> Any:
        """Return a new Pyro model of this fit's data, with its hyperparameters."""
        raise NotImplementedError

    def guide(self) -> Any:
        """Return a new Pyro guide that holds this fit's posterior."""
        raise NotImplementedError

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
        scorer = self.scorer.with_starts([(guide.posterior(model), trace)])
        return type(self)(self.settings, self.seen, replace(scorer, engine="svi", samples=None))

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
        seen, scorer = self.seen, self.scorer
        samples, posterior = scorer.from_sites(sites, seen)
        edges = np.linspace(0, len(seen) - 1, _CHECKED_EDGES).astype(int)
        terms = scorer.terms(samples, seen.user_codes[edges], seen.item_codes[edges])
        r_hat = nuts.largest_r_hat(terms.reshape(chains, draws, -1))
        mixed = bool(r_hat < _MOST_R_HAT and diverging.mean() < _MOST_DIVERGING)
        if not mixed:
            warnings.warn(
                f"NUTS has not mixed: R-hat of the predictions reaches {r_hat:.2f}, and "
                f"{diverging.sum()} transitions diverged. Raise warmup, draws or max_tree_depth.",
                ConvergenceWarning,
                stacklevel=2,
            )
        trace = replace(scorer.starts[scorer.best_start][1], converged=mixed)
        scorer, samples = (
            scorer.with_starts([(posterior, trace)]),
            replace(samples, diverging=diverging),
        )
        return type(self)(self.settings, self.seen, replace(scorer, engine="nuts", samples=samples))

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
        from gossamer.serving.datatree import datatree

        require_count("draws", draws)
        require_count("max_observations", max_observations)
        require_count("seed", seed, least=0)
        return datatree(self.scorer, self.seen, users, items, draws, max_observations, seed)
