"""VBPCA as a scikit-learn transformer. It needs the extra `sklearn`."""

from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from gossamer import estimators
from gossamer.arrays import Array
from gossamer.errors import require_count

try:
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'gossamer.sklearn needs scikit-learn 1.6 or later: pip install "gossamer[sklearn]"'
    ) from error


class VBPCA(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill the gaps in a table of numbers, or reduce it to its principal components.

    A gap is NaN. The columns need no scaling beforehand.

    Parameters
    ----------
    n_components : int, optional
        By default `transform` returns the columns with their gaps filled. With a number, it returns
        the scores on so many components, and 0 on any that the data does not support.
    rank, max_sweeps, tol
        As for `gossamer.VBPCA`. The rank is the model's, however many components are returned.
    random_state : int, numpy.random.RandomState or None

    Attributes
    ----------
    fit_ : BlendFit, or with `n_components` a VBPCAFit
        It has the loadings, intervals and multiple imputations. Its items are the columns' numbers.
    n_iter_ : int
        The sweeps that it took.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        rank: int | Literal["auto"] = "auto",
        max_sweeps: int = estimators.VBPCA.max_sweeps,
        tol: float = estimators.VBPCA.tol,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components, self.rank = n_components, rank
        self.max_sweeps, self.tol, self.random_state = max_sweeps, tol, random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from a table of the shape (rows, columns). `y` is ignored."""
        if self.n_components is not None:
            require_count("n_components", self.n_components)
        seed: Any = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        model = estimators.VBPCA(self.rank, "table", max_sweeps=self.max_sweeps, tol=self.tol)
        fitter = estimators.Blend(vbpca=model) if self.n_components is None else model
        self.fit_ = fitter.fit(self._numbers(X, reset=True), int(seed))
        self.n_iter_ = self.fit_.trace.sweeps
        return self

    def impute(self, X: ArrayLike) -> Array:
        """Return some rows with their gaps filled. A column that was empty in `fit` gets 0."""
        check_is_fitted(self)
        numbers = self._numbers(X, reset=False)
        numbers[np.isnan(numbers) & (self.fit_.seen.item_degrees == 0)] = 0
        return np.asarray(self.fit_.impute(numbers)) if np.isnan(numbers).any() else numbers

    def transform(self, X: ArrayLike) -> Array:
        """Return what `impute` does, or else the rows' scores on `n_components`."""
        if self.n_components is None:
            return self.impute(X)
        check_is_fitted(self)
        numbers = self._numbers(X, reset=False)
        order = np.lexsort(numbers.T)  # so that not even the rounding depends on the rows' order
        folded = self.fit_.fold_in(numbers[order], replace=True)
        scores = folded.positions("users")[np.argsort(order), :-1][:, : self.n_components]
        return np.pad(scores, ((0, 0), (0, self.n_components - scores.shape[1])))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the columns of `transform`."""
        names: Array = super().get_feature_names_out(input_features)
        if self.n_components is None:
            return names
        return np.array([f"vbpca{number}" for number in range(self.n_components)], object)

    def _numbers(self, table: ArrayLike, *, reset: bool) -> Array:
        checks = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "copy": True}
        return np.asarray(validate_data(self, table, reset=reset, **checks))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
