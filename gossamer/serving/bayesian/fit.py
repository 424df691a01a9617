"""What a fit with a posterior adds: Pyro objects, other engines, and a tree for ArviZ."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from gossamer.data import IdsLike
from gossamer.errors import require_count
from gossamer.inference.chains import Plan
from gossamer.serving.bayesian import sampling
from gossamer.serving.bayesian.programs import Posterior_co, PyroFit
from gossamer.serving.fit import from_scorer

if TYPE_CHECKING:
    import xarray as xr

    from gossamer.inference.pyro.modules import EdgeModel


class BayesianFit(PyroFit[Posterior_co]):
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

    rank = from_scorer("stock.rank")
    converged = from_scorer("stock.converged")
    engine = from_scorer("stock.engine")
    samples = from_scorer("stock.samples")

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
        scorer = sampling.gibbs(self.scorer.stock, self.seen, seed, chains, draws, warmup, thin)
        return type(self)(self.settings, self.seen, scorer)

    def diagnostics(self) -> pd.DataFrame:
        """Return how well the chains behind this fit's intervals have mixed.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `r_hat` and `ess` (the effective number of draws) of each hyperparameter
            that was sampled, and of the scores of 200 edges: their median, and the worst tenth's.
        """
        return sampling.diagnostics(self.scorer.sampled, self.seen)

    def refine(
        self,
        model: "EdgeModel | None" = None,
        guide: Callable[..., object] | None = None,
        *,
        seed: int = 0,
        learning_rate: float = 0.03,
        max_steps: int = 3000,
        batch_size: int | None = None,
        held_steps: int = 0,
        device: str = "cpu",
    ) -> Self:
        """Go on fitting, until the bound gains less than the settings' `tol`.

        A changed likelihood of VBPCA runs in the compiled sweep, and all else under Pyro's SVI.

        Parameters
        ----------
        model, guide : optional
            From `model` and `guide`, and perhaps changed. They are trained in place, and a new
            latent site gets a guide. Any other Pyro guide of the model serves too.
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
            The refined posterior. If the model is a changed one, it answers by that model.
        """
        from gossamer.inference.pyro.svi import Steps
        from gossamer.serving.bayesian.refining import refine

        steps = Steps(learning_rate, max_steps, batch_size, held_steps, self.settings.tol)
        return replace(self, scorer=refine(self, model or self.model(), guide, steps, seed, device))

    def sample(
        self,
        model: "EdgeModel | None" = None,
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
        `model` is as in `refine`, which is run first if it has new parameters that are untrained.
        """
        from gossamer.serving.bayesian.refining import has_untrained, sample

        require_count("draws", draws, least=4)
        require_count("warmup", warmup)
        require_count("max_tree_depth", max_tree_depth)
        model, fit, plan = model or self.model(), self, Plan(chains, warmup, draws, thin=1)
        if has_untrained(self, model):  # NUTS would hold those parameters at their first values
            fit = self.refine(model, seed=seed, device=device)
        return replace(self, scorer=sample(fit, model, plan, max_tree_depth, seed, device))

    def to_datatree(
        self,
        users: IdsLike | None = None,
        items: IdsLike | None = None,
        *,
        draws: int = 200,
        max_observations: int = 20_000,
        seed: int = 0,
    ) -> "xr.DataTree":
        """Return the posterior as a tree that ArviZ opens, with ids as coordinates.

        Parameters
        ----------
        users, items : id or collection of ids, optional
            The vertices to include. If only one side is named, the other is those that it met.
            Of a side that is not named, a uniform sample is kept if its draws would pass 250 MB.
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
        from gossamer.serving.bayesian.datatree import datatree
        from gossamer.serving.bayesian.old_arviz import accept_trees

        require_count("draws", draws)
        require_count("max_observations", max_observations)
        require_count("seed", seed, least=0)
        accept_trees()
        return datatree(self.scorer, self.seen, users, items, draws, max_observations, seed)

    def to_arviz(
        self, users: IdsLike | None = None, items: IdsLike | None = None, **options: Any
    ) -> "xr.DataTree":
        """Return `to_datatree` with a `posterior` so short that ArviZ can show all of it.

        It keeps up to 20 numbers: the hyperparameters, a changed model's new sites, and three each
        of the pairs, users and items. The other groups, and the arguments, are the same.
        """
        from gossamer.serving.bayesian.datatree import brief

        return brief(self.to_datatree(users, items, **options))
