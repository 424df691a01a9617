"""The table of VBPCA's likelihoods."""

from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.likelihoods.gaussian import Gaussian
from gossamer.models.likelihoods.logistic import Logistic
from gossamer.models.likelihoods.ordinal import Ordinal
from gossamer.models.likelihoods.table import Table

__all__ = ["LIKELIHOODS", "Gaussian", "Likelihood", "Logistic", "Ordinal", "Table"]

LIKELIHOODS: dict[str, type[Likelihood]] = {
    "logistic": Logistic,
    "gaussian": Gaussian,
    "ordinal": Ordinal,
    "table": Table,
}
"""By the names that settings and files use. The first that suits is the usual one."""
