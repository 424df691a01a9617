"""Hamiltonian chains on all sites of a changed model, for one that has no quicker sampler."""

from dataclasses import replace
from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.hamiltonian import ADAPTING, Hamiltonian, Metric
from gossamer.inference.pyro.density import Density
from gossamer.inference.pyro.modules import array
from gossamer.inference.pyro.own_model import OwnModel
from gossamer.progress import task
from gossamer.serving.bayesian.scorer import PosteriorScorer
from gossamer.serving.bayesian.uncertainty import every_draw

_CHAINS, _DRAWS, _LEAPFROGS = 2, 60, 20
_GUIDE_DRAWS = 30  # they give the chains' starts, and the scale of each number


def hamiltonian_chains(
    stock: PosteriorScorer, own: OwnModel, seen: Interactions
) -> tuple[PosteriorScorer, dict[str, Array]]:
    """Return a scorer that holds draws of the stock sites, and the draws of every site.

    The model's parameters are held.
    """
    posterior, trace = stock.starts[stock.best_start]

    def begun(number: int, draw: Any) -> Density:
        sites = own.sites(draw, posterior, number)
        return Density(own.model, own.owners, {n: array(one) for n, one in sites.items()}, None)

    draws = list(enumerate(every_draw(stock, _GUIDE_DRAWS)))[:_GUIDE_DRAWS]
    starts, density = np.array([begun(*one).start for one in draws]), begun(*draws[0])
    sds, rng, kept = starts.std(axis=0), np.random.default_rng(0), []
    # The draws of a guide do not show the doubt in the sites that have a closed form.
    guided = own.model.closed_form_sds(posterior)
    for name in guided:
        sds[density.places[name]] = guided[name]
    metric = Metric.diagonal(np.maximum(sds, 1e-6))

    def target(vector: Array) -> tuple[float, Array]:
        found = density(vector, None, True)
        return found.total, found.gradient

    with task("sampling the posterior: move", _CHAINS * (ADAPTING + _DRAWS)) as advance:
        for vector in starts[:_CHAINS]:
            hamiltonian = Hamiltonian(metric, _LEAPFROGS, rng)
            for move in range(ADAPTING + _DRAWS):
                vector = hamiltonian.move(target, vector)
                kept += [density(vector, None).sites] if move >= ADAPTING else []
                advance()
    names = kept[0].keys() - own.of("edge")
    sites = {name: np.stack([one[name] for one in kept]) for name in names}
    samples, matched = stock.with_starts([(posterior, trace)]).from_sites(sites, seen)
    numbers = {n.removeprefix("model."): sites[n] for n in sorted(names) if sites[n].ndim == 1}
    samples = replace(samples, chains=_CHAINS, hyper=numbers)
    return replace(stock.with_starts([(matched, trace)]), samples=samples), sites
