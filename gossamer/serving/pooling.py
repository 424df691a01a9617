"""Rubin's rules: one result from the analyses of several drawn tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from gossamer.errors import GossamerError


def pool(
    results: Iterable[Any],
    variances: Iterable[Any] | None = None,
    *,
    df: float | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Combine the analyses of the tables from `impute(draws=...)`.

    Parameters
    ----------
    results : iterable
        For each table, a statsmodels result; or an estimate, or an array or a Series of them.
    variances : iterable, optional
        With estimates: their squared standard errors, or their covariance matrix, for each table.
    df : float, optional
        The degrees of freedom of one table's analysis. By default those of the statsmodels
        results, and otherwise so many that they do not matter.
    level : float
        Of the intervals.

    Returns
    -------
    pandas.DataFrame
        For each term: the `estimate`, its `se`, the interval from `low` to `high`, the `p` value
        of 0, Barnard and Rubin's `df`, and the share of the information that is `missing`.
    """
    results = list(results)
    if len(results) < 2 or not 0 < level < 1:
        raise GossamerError("pool needs the results of two or more tables, and a level below 1.")
    if variances is None:
        if not all(hasattr(one, "params") and hasattr(one, "bse") for one in results):
            raise GossamerError("pool takes statsmodels results, or estimates and their variances.")
        df = df or min(getattr(one, "df_resid", np.inf) for one in results)
        results, variances = [one.params for one in results], [one.bse**2 for one in results]
    estimates = pd.DataFrame(map(_terms, results))
    within = pd.DataFrame(_terms(one, np.ndim(results[0]) == 1) for one in variances)
    if (
        within.shape != estimates.shape
        or estimates.isna().any(axis=None)
        or (within < 0).any(axis=None)
    ):
        raise GossamerError("Each table needs an estimate and a variance of every term.")
    named = set(within.columns) == set(estimates.columns)
    within = within[estimates.columns] if named else within.set_axis(estimates.columns, axis=1)

    count, mean = len(estimates), estimates.mean()
    between = (1 + 1 / count) * estimates.var()
    total = within.mean(skipna=False) + between
    share = between / total
    observed = np.inf if df in (None, np.inf) else (df + 1) / (df + 3) * df * (1 - share)
    freedom, se = 1 / (share**2 / (count - 1) + 1 / observed), np.sqrt(total)
    reach = se * stats.t.ppf((1 + level) / 2, freedom)
    columns = {"estimate": mean, "se": se, "low": mean - reach, "high": mean + reach}
    columns |= {"p": 2 * stats.t.sf(np.abs(mean / se), freedom), "df": freedom}
    return pd.DataFrame(columns | {"missing": share + (1 - share) * 2 / (freedom + 3)})


def _terms(values: Any, covariance: bool = False) -> pd.Series:
    """Return a number for each term. A table of them, as a multinomial model has, is flattened."""
    if covariance and np.ndim(values) == 2:
        return pd.Series(np.diag(values), getattr(values, "index", None))
    if isinstance(values, pd.DataFrame):
        return values.stack()
    return values.rename(None) if isinstance(values, pd.Series) else pd.Series(np.ravel(values))
