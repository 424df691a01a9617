"""What a fit with a posterior adds: Pyro objects, other engines, and a tree for ArviZ."""

import warnings
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import pandas as pd

from gossamer.arrays import Array
from gossamer.errors import ConvergenceWarning, require_count
from gossamer.inference.chains import mixing
from gossamer.serving import sampling, uncertainty
from gossamer.serving.fit import Fit, held
from gossamer.serving.posterior import PosteriorScorer

if TYPE_CHECKING:
    import xarray as xr

Posterior_co = TypeVar("Posterior_co", bound=PosteriorScorer, covariant=True)

# The usual sign, beside R-hat, that NUTS has not mixed.
_MOST_DIVERGING = 0.01


class BayesianFit(Fit[Posterior_co]):
    """A fit of a Pyro model.

    Attributes
    ----------
    rank : int
        The number of components in use.
    converged : bool
    engine : {"cavi", "gibbs", "svi", "nuts"}
    samples : Draws or None
        The draws of Gibbs or NUTS. They predict the pairs of known ids. Unknown ids and fold-ins
        use `posterior`, which is then the guide that matches the draws.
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

    def intervals(self, pairs: Any) -> pd.DataFrame:
        """Say how sure the scores of some pairs are: their log odds, expected values or rates.

        The first call runs short Gibbs chains, which takes a few times as long as the fit did.

        Parameters
        ----------
        pairs : frame, list of (user, item), Interactions or path
            Such as the table from `recommend`.

        Returns
        -------
        pandas.DataFrame
            `user`, `item` and the `score` that lists are ordered by; `score_sd`, its expected
            distance from the truth as a root mean square; a 90% interval for the truth from
            `score_low` to `score_high`; then `known_user` and `known_item`.
        """
        return self._by_pair(pairs, partial(uncertainty.score_intervals, self.scorer))

    def gibbs(
        self,
        *,
        seed: int = 0,
        draws: int | None = None,
        warmup: int | None = None,
        chains: int = 4,
        thin: int | None = None,
    ) -> Self:
        """Sample the posterior and the hyperparameters by Gibbs sweeps, from this fit's means.

        Parameters
        ----------
        seed : int
        draws : int, optional
            How many each of the `chains` keeps: 100, or fewer where that would pass 1 GB in all.
        warmup, thin : int, optional
            The sweeps before the first draw, and between draws. Small data gets more of both.
        chains : int

        Returns
        -------
        fit
            It predicts by the mean of the draws. See its `diagnostics`.
        """
        scorer = sampling.gibbs(self.scorer, self.seen, seed, chains, draws, warmup, thin)
        return type(self)(self.settings, self.seen, scorer)

    def diagnostics(self) -> pd.DataFrame:
        """Return how well the chains behind this fit's intervals have mixed.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `r_hat` and `ess` (the effective number of draws) of each hyperparameter
            that was sampled, and of the scores of 200 edges: their median, and the worst tenth's.
        """
        return sampling.diagnostics(self.scorer, self.seen)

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
        samples = replace(samples, diverging=diverging, chains=chains)
        r_hat = mixing(sampling.edge_scores(scorer, seen, samples))[0].max()
        mixed = bool(r_hat < sampling.MOST_R_HAT and diverging.mean() < _MOST_DIVERGING)
        if not mixed:
            warnings.warn(
                f"NUTS has not mixed: R-hat of the predictions reaches {r_hat:.2f}, and "
                f"{diverging.sum()} transitions diverged. Raise warmup, draws or max_tree_depth.",
                ConvergenceWarning,
                stacklevel=2,
            )
        trace = replace(scorer.starts[scorer.best_start][1], converged=mixed)
        scorer = scorer.with_starts([(posterior, trace)])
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
            In all, from two Gibbs chains. A fit by Gibbs or NUTS gives its own chains instead.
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
