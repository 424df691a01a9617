"""What a row's other columns say beyond straight lines, such as when rows form groups.

The signals are the rest of the row and its random Fourier features (Rahimi and Recht 2007). Those
have a closed-form mean over a gap's uncertainty, so a row with few cells gets little correction.
"""

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.models.likelihoods.table import Table
from gossamer.models.vbpca.posterior import VBPCAPosterior

MOST_COLUMNS = 50
"""With more, all rows are about equally far apart."""

_FREQUENCIES = 150  # each with a sine and a cosine
_PHASE_SD = 1.4  # over the rows


def random_frequencies(columns: int, seed: int) -> Array:
    rng = np.random.default_rng([seed, columns])
    return rng.normal(0, _PHASE_SD / np.sqrt(columns - 1), (columns, _FREQUENCIES)).astype("f4")


def _latents(posterior: VBPCAPosterior, seen: Interactions, rows: Array) -> tuple[Array, Array]:
    """Return the means and the variances of some rows' latent values. A filled cell's is known."""
    table = posterior.likelihood
    assert isinstance(table, Table)
    cells, users = seen.matrix[rows].tocoo(), posterior.users.take(rows, features=False)
    loadings = posterior.items.mean[:, :-1].astype(float)  # float32 would depend on the batch
    means = users.mean[:, :-1] @ loadings.T + posterior.items.mean[:, -1]
    variances = np.einsum("iak,ak->ia", loadings @ users.covariance()[:, :-1, :-1], loadings)
    variances = (variances + table.latent_variances()[:-1]) * (table.counts[table.item[:-1]] > 0)
    means[cells.coords], variances[cells.coords] = (
        table.at(cells.col).typical_latents(cells.data),
        0,
    )
    return means, variances


def column_features(
    posterior: VBPCAPosterior, seen: Interactions, frequencies: Array, user: Array, item: Array
) -> Array:
    """Describe the rest of the row of each known cell, shape (cells, columns + 2 frequencies)."""
    rows, row = np.unique(user, return_inverse=True)
    means, variances = (part[row] for part in _latents(posterior, seen, rows))
    means[np.arange(len(item)), item] = variances[np.arange(len(item)), item] = 0
    phases = (means @ frequencies).astype(np.float32)
    heights = np.exp(variances @ frequencies**2 / -2, dtype=np.float32)
    means *= np.sqrt(_FREQUENCIES / len(frequencies))  # the lines weigh as much as all the waves
    return np.hstack([means, heights * np.cos(phases), heights * np.sin(phases)], dtype=np.float32)
