"""Hamiltonian chains on all sites of a changed model, for one that has no quicker sampler."""

from itertools import islice

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.hamiltonian import ADAPTING, Hamiltonian, Metric
from gossamer.inference.pyro.density import Density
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
    posterior = stock.starts[stock.best_start][0]
    draws = islice(every_draw(stock, _GUIDE_DRAWS), _GUIDE_DRAWS)
    densities = [
        Density(own.model, own.owners, own.sites(draw, posterior, number), None)
        for number, draw in enumerate(draws)
    ]
    density, starts = densities[0], np.array([one.start for one in densities])
    sds, rng, kept = starts.std(axis=0), np.random.default_rng(0), []
    # The draws of a guide do not show the doubt in the sites that have a closed form.
    for name, known in own.model.closed_form_sds(posterior).items():
        sds[density.places[name]] = known
    metric = Metric.diagonal(np.maximum(sds, 1e-6))

    def target(vector: Array) -> tuple[float, Array]:
        found = density(vector, None, True)
        return found.total, found.gradient

    with task("sampling the posterior: move", _CHAINS * (ADAPTING + _DRAWS)) as advance:
        for vector in starts[:_CHAINS]:
            hamiltonian = Hamiltonian(metric, _LEAPFROGS, rng)
            for move in range(ADAPTING + _DRAWS):
                vector = hamiltonian.move(target, vector)
                if move >= ADAPTING:
                    density(vector, None)  # a site's support may depend on the others
                    kept.append(density.values(vector))
                advance()
    names = kept[0].keys() - own.of("edge")
    sites = {name: np.stack([one[name] for one in kept]) for name in names}
    return stock.with_sites(sites, seen, _CHAINS), sites
