"""The Gibbs chains of a VBPCA fit: where they begin, and the guide that sums them up."""

from dataclasses import replace

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.chains import Chain
from gossamer.inference.draws import Draw, Draws
from gossamer.inference.graph import Edges
from gossamer.models.vbpca.alignment import aligned_draws, rotation
from gossamer.models.vbpca.gibbs import VBPCASampler
from gossamer.models.vbpca.hyperprior import Hyperprior
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide, thinness
from gossamer.models.vbpca.prior import SideSummary, gram

# Components that ARD dropped come back, as doubt about them is most of what the guide misses on
# small data. More than this many would be wasted: a weak one is as good as another.
_MOST_REVIVED = 14
_PRIOR_STEPS = 10  # of EM, for the priors of a matched guide


def _widening(side: VBPCASide, other: VBPCASide, degrees: Array) -> float:
    """Return the `VertexPrior.widening` at which factors vary as much at any degree.

    A few edges make worse features than many. What these fail to explain is left to the prior.
    """
    thin, sizes = thinness(degrees), (other.mean**2 + other.variance).mean(axis=0)[:-1]
    explained = (side.features @ side.prior.coefficients[:, :-1].astype(np.float32)).astype(float)
    explained = (explained - explained.mean(axis=0)) ** 2 @ sizes
    if not explained.any():
        return 0.0
    thin = thin - thin.mean()
    lost = -(thin @ explained) / (thin @ thin + 1)  # the 1 serves where all degrees are alike
    return float(np.log1p(max(lost, 0) / (side.prior.variances[:-1] @ sizes)))


def _revived(side: VBPCASide, rank: int, variance: float, widening: float) -> VBPCASide:
    """Return a side's means and prior, with more factors at 0 and with no spread."""
    places = np.full(rank + 1 - side.mean.shape[1], -1)
    prior = replace(
        side.prior,
        variances=np.insert(side.prior.variances, places, variance),
        coefficients=np.insert(side.prior.coefficients, places, 0, axis=1),
        gram=gram(side.features),
        widening=widening,
    )
    mean = np.insert(side.mean, places, 0, axis=1)
    return VBPCASide(prior, side.features, mean, side.spread)


def _with_learned_prior(side: VBPCASide, ard: bool) -> VBPCASide:
    """Return a side with the prior that suits its vertices best."""
    summary = SideSummary.of(side)
    for _ in range(_PRIOR_STEPS):
        summary.learn_variances(side.prior.learned(ard))
        summary.learn_relevance()
    return replace(side, prior=summary.prior)


class VBPCAChain(Chain):
    """`posterior` and `edges` have a last vertex on each side, which stands for an unknown id."""

    def __init__(self, posterior: VBPCAPosterior, edges: Edges, most_rank: int) -> None:
        users, items = posterior.users, posterior.items
        kept = items.mean.shape[1] - 1
        rank = max(min(most_rank, edges.rows - 1, edges.columns - 1, kept + _MOST_REVIVED), kept)
        super().__init__(len(edges.ends), edges.rows + edges.columns, rank)
        typical = Hyperprior.of(posterior.likelihood).factor_median / max(rank, 1)
        sides = (
            _revived(users, rank, 1.0, _widening(users, items, edges.degrees)),
            _revived(items, rank, typical, _widening(items, users, edges.flipped.degrees)),
        )
        self._start = VBPCAPosterior(*sides, posterior.likelihood, posterior.weights)
        self._edges, self._diagonal = edges, users.diagonal

    def start(self, number: int, rng: np.random.Generator) -> VBPCASampler:
        return VBPCASampler(self._start, self._edges, rng)

    def beginning(self) -> VBPCAPosterior:
        """Return the priors and the means that the chains begin at, without the unknown ids."""
        start, known = self._start, slice(-1)
        sides = start.users.take(known), start.items.take(known)
        return VBPCAPosterior(*sides, start.likelihood, start.weights[known])

    def aligned(self, draw: Draw) -> Draw:
        turn = rotation(draw.items, self._start.items.mean)
        return replace(draw, users=draw.users @ turn, items=draw.items @ turn)

    def matched(self, draws: Draws) -> tuple[Draws, list[VBPCAPosterior]]:
        def known(side: VBPCASide, mean: Array) -> VBPCASide:
            spread = mean if self._diagonal else mean[:, :0]  # only its layout is read
            return VBPCASide(side.prior, side.features[:-1], mean, spread)

        first = self._start.likelihood
        drawn = first.parameters().keys() & draws.hyper
        likelihood = replace(first, **{name: float(draws.hyper[name].mean()) for name in drawn})
        weights = draws.weights * np.float32(likelihood.noise_level / first.noise_level)
        # The components that came back have no direction in the guide. The last draw gives one.
        target = (draws.items.mean(axis=0) + draws.items[-1]) / 2
        sides = known(self._start.users, draws.users[-1]), known(self._start.items, target)
        start = VBPCAPosterior(*sides, likelihood, self._start.weights[:-1])
        draws, guide = aligned_draws(replace(draws, weights=weights), start)
        users = _with_learned_prior(guide.users, ard=False)
        items = _with_learned_prior(guide.items, ard=True)
        return draws, [replace(guide, users=users, items=items)]
