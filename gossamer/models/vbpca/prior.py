"""Learning VBPCA's priors: regression on features, ARD, and rotation to the principal basis."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from gossamer.arrays import Array
from gossamer.models.vbpca.posterior import PINNED_VARIANCE, VBPCASide, VertexPrior
from gossamer.stored import Stored

# On the scale of standardised values and of log odds, these are beyond any real variance.
VARIANCE_LIMITS = 1e-8, 1e2
_MOST_SIGNAL = 1e4  # of the features together, over what they leave


def gram(features: Array) -> Array:
    """Return ``features.T @ features`` in float64, without a copy of them all."""
    parts = np.array_split(features, len(features) // 2**15 + 1)
    return np.asarray(sum(part.T.astype(float) @ part for part in parts))


def first_relevance(count: float, gram: Array) -> Array:
    """Return the relevance at which the features together explain as much as they leave."""
    return np.asarray(count / (len(gram) * np.diag(gram) + 1))


@dataclass
class SideSummary(Stored):
    """A side's prior, with the sums over its vertices that the bound and the prior depend on.

    Attributes
    ----------
    squares : ndarray, shape (rank + 1, rank + 1)
        The sum of E[z z'].
    crosses : ndarray, shape (F, rank + 1)
        The sum of outer(features, E[z]).
    log_det : float
        The sum of log det Cov[z].
    missed : ndarray, shape (rank + 1, rank + 1)
        What ARD adds to `squares` for the spread that the guide misses; see `missed_spread`.
    """

    prior: VertexPrior
    count: int
    squares: Annotated[Array, "size", "size"]
    crosses: Annotated[Array, "width", "size"]
    log_det: float = np.nan

    def __post_init__(self) -> None:
        self.missed = np.zeros_like(self.squares)
        self._covariances, self._occam = self.prior.coefficient_posterior()

    @classmethod
    def start(cls, count: int, variances: Array, gram: Array) -> "SideSummary":
        features, size = len(gram), len(variances)
        relevance = np.tile(first_relevance(count, gram)[:, None], (1, 2))
        relevance[:, 0] *= features > 1  # the constant alone serves the bias only
        prior = VertexPrior(variances, np.zeros((features, size)), relevance, gram)
        return cls(prior, count, np.zeros((size, size)), np.zeros((features, size)))

    @classmethod
    def of(cls, side: VBPCASide) -> "SideSummary":
        """Sum up a guide's vertices."""
        mean, count = side.mean.astype(float), len(side.mean)
        prior = replace(side.prior, gram=gram(side.features), widening=0.0)
        squares = mean.T @ mean + count * side.mean_covariance()
        return cls(prior, count, squares, side.features.T @ mean)

    def regress(self) -> Array:
        """Update the coefficients. Return the residuals' second moments, with the ridge penalty."""
        covariances = self._covariances
        factors, bias = covariances[0] @ self.crosses[:, :-1], covariances[1] @ self.crosses[:, -1:]
        self.prior = replace(self.prior, coefficients=np.hstack([factors, bias]))
        return np.asarray(self.squares - self.crosses.T @ self.prior.coefficients)

    def spread(self) -> Array:
        """Return the second moments that the prior's variances are to match."""
        return np.asarray((self.regress() + self.missed) / self.count)

    def learn_variances(self, learned: Array) -> None:
        """Apply ARD to the coordinates of a mask."""
        best = np.clip(np.diag(self.spread()), *VARIANCE_LIMITS)
        self.prior = replace(self.prior, variances=np.where(learned, best, self.prior.variances))

    def learn_relevance(self) -> None:
        """Apply ARD to the features, by one step of EM."""
        prior = self.prior
        relevance, covariances = prior.relevance.copy(), self._covariances
        for group in range(2):
            members = (prior.groups == group) & (prior.variances > 0)
            if members.any():
                signal = (prior.coefficients[:, members] ** 2 / prior.variances[members]).mean(1)
                relevance[:, group] = signal + np.diag(covariances[group])
        # Features that determine a factor would otherwise blow its scale up without end.
        most = _MOST_SIGNAL * first_relevance(self.count, prior.gram)[:, None]
        self.prior = replace(prior, relevance=np.minimum(relevance, most))
        self._covariances, self._occam = self.prior.coefficient_posterior()
        self.regress()

    def terms(self) -> float:
        """Return minus the KL divergence of the vertices and the coefficients from their priors."""
        residuals, prior = np.diag(self.regress()), self.prior
        free = prior.variances > 0
        variances = prior.variances[free]
        each = residuals[free] / variances + self.count * (np.log(variances) - 1)
        pinned = self.count * (~free).sum() * np.log(PINNED_VARIANCE)
        return float(self.log_det - pinned - (each + self._occam[prior.groups[free]]).sum()) / 2

    def transform(self, matrix: Array) -> None:
        """Follow the factors when they are multiplied by `matrix`, shape (new rank, rank)."""
        whole = np.zeros((len(matrix) + 1, matrix.shape[1] + 1))
        whole[:-1, :-1], whole[-1, -1] = matrix, 1
        self.squares, self.crosses = whole @ self.squares @ whole.T, self.crosses @ whole.T
        self.missed = whole @ self.missed @ whole.T
        square = matrix.shape[0] == matrix.shape[1]
        self.log_det += 2 * self.count * np.linalg.slogdet(matrix)[1] if square else np.nan
        variances = np.append(np.ones(len(matrix)), self.prior.variances[-1])
        self.prior = replace(self.prior, variances=variances)
        self.regress()


def missed_spread(user_doubt: Array, users: int, items: Array, doubt: Array, prior: Array) -> Array:
    """Return the sum over edges of curvature x user's variance x item's variance, by component.

    The bound pays half of this for holding the two ends of an edge independent. The evidence does
    not, as each end adapts to the other (the Onsager term). So each side's second moments fall
    short by this many prior variances, and where edges are few, ARD drops strong components.

    The sum is the precision that the users gained, times the share of it that came from doubt.

    Parameters
    ----------
    user_doubt : ndarray, shape (rank,)
        The sum of the variances of all `users`.
    items, doubt : ndarray, shape (n, rank)
        The items' means and variances, under variances of `prior`.
    """
    doubt = np.maximum(doubt, PINNED_VARIANCE)
    gained = np.maximum(1 / doubt - 1 / prior.astype(doubt.dtype), PINNED_VARIANCE)
    from_doubt = np.einsum("ik,ik->k", gained, doubt, dtype=float)
    from_means = np.einsum("ik,ik->k", gained, items**2, dtype=float)
    return np.asarray(np.maximum(users - user_doubt, 0) * from_doubt / (from_doubt + from_means))


def whitening(user_squares: Array, item_squares: Array) -> tuple[Array, Array, Array]:
    """Return the root of the users' second moments, and the items' once the users' are 1.

    The latter come as their eigenvalues and a row for each eigenvector, the largest first.
    """
    values, vectors = np.linalg.eigh(user_squares)
    root = (vectors * np.sqrt(np.maximum(values, VARIANCE_LIMITS[0]))) @ vectors.T
    sizes, turn = np.linalg.eigh(root @ item_squares @ root)
    return root, sizes[::-1], turn.T[::-1]


def principal_basis(users: SideSummary, items: SideSummary, diagonal: bool) -> tuple[Array, Array]:
    """Return the maps of the users' and the items' factors that leave every f as it is.

    Afterwards the users' residuals have unit second moments, and the items' are diagonal and
    sorted. Among all such pairs of maps, this one maximises the bound. The diagonal guide can only
    be scaled and reordered.
    """
    user_squares, item_squares = (side.spread()[:-1, :-1] for side in (users, items))
    if diagonal:
        root = np.diag(np.sqrt(np.diag(user_squares)))
        turn = np.eye(len(root))[np.argsort(-np.diag(user_squares * item_squares), kind="stable")]
    else:
        root, _, turn = whitening(user_squares, item_squares)
        # Eigenvectors have no sign of their own: keep the one nearest to the old axes.
        if len(turn):
            turn = turn * np.sign(turn[np.arange(len(turn)), np.abs(turn).argmax(axis=1)])[:, None]
    return turn @ np.linalg.inv(root), turn @ root
