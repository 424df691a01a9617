"""The priors of VBPCA's hyperparameters, which the chains and the Pyro model share."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gossamer.arrays import Array
from gossamer.models.likelihoods.base import InverseGamma, Likelihood

# The factors' and a bias's. Factors are expected to vary about as much as the noise does: by
# pi^2 / 3 in log odds, and by a third of the whole in standardised values.
_LOG_ODDS_MEDIANS, _STANDARD_MEDIANS = (3.0, 0.5), (0.3, 0.1)


@dataclass(frozen=True)
class Hyperprior:
    """Components share a total variance and features a scale, so that spare ones cost nothing.

    Attributes
    ----------
    factor_median, bias_median, log_sd : float
        The total variance of the items' factors is log-normal, and so is each bias's.
    concentration : float
        The sum of the parameters of the Dirichlet law of the components' shares of that total.
    relevance : (float, float)
        The inverse gamma law of the constant's relevance. Another feature's has the same shape,
        and a scale of its `first_relevance` times one that all share. That one is gamma, with this
        shape and with this scale as its mean.
    covariate_scale : float
        The scale of a covariate's relevance for the bias. Its coefficient is then Cauchy, with a
        scale of twice the bias's sd.
    noise : (float, float)
        The inverse gamma law of the noise.
    """

    factor_median: float
    bias_median: float
    log_sd: float = 1.0
    concentration: float = 1.0
    relevance: InverseGamma = 0.5, 0.05
    covariate_scale: float = 2.0
    noise: InverseGamma = 0.5, 0.005

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        return cls(*(_LOG_ODDS_MEDIANS if likelihood.unit == "log odds" else _STANDARD_MEDIANS))

    def log_ratio(self, variances: list[float], k: int, new: float) -> float:
        """Return the gain in the log density of the log variances, if the k-th becomes `new`."""
        old, rank = variances[k], len(variances) - 1
        rest, median = 0.0, self.bias_median
        if k < rank:
            rest, median = max(sum(variances[:-1]) - old, 0), self.factor_median
        before, after = math.log((rest + old) / median), math.log((rest + new) / median)
        shares = math.log(new / old) / rank - (after - before) if k < rank else 0.0
        return self.concentration * shares - (after**2 - before**2) / (2 * self.log_sd**2)

    def draw_shared_scale(self, relevance: Array, units: Array, rng: np.random.Generator) -> float:
        """Draw the scale that features share, given one column of their relevance."""
        shape, mean = self.relevance
        rate = shape / mean + (units / relevance)[1:].sum()
        return float(rng.standard_gamma(shape * len(units)) / rate)
