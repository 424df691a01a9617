"""How a pair's value follows from its term in a model: one object for each way."""

from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.likelihoods.gaussian import Gaussian
from gossamer.models.likelihoods.logistic import Logistic

LIKELIHOODS: dict[str, type[Likelihood]] = {
    "logistic": Logistic,
    "gaussian": Gaussian,
}
"""VBPCA's, by the names that settings and files use. The first that suits is the default."""
