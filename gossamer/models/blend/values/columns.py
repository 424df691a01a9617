"""What the rest of a table's row says of a column beyond straight lines, such as in groups."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import scipy

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.holdouts import sampled
from gossamer.models.blend.forest import Forest, grown
from gossamer.models.likelihoods import Table
from gossamer.models.vbpca.prediction import LatentPrediction
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.stored import Stored
from gossamer.threads import each, spans

# The cells that the trees learn from are capped, as they set the time and a saved file's size.
_FEWEST_ROWS, _MOST_CELLS, _MOST_ITEMS = 30, 100_000, 300
_CELLS_AT_ONCE = 2**18
_ROUNDS = 2  # over a row's gaps, so that each is filled from the others' corrected fills
_RARE_SHARE = 0.02  # of the rows: too few to learn about emptier ones from
_PRIOR_CASES = 20  # which say that a correction explains nothing of a column
_LEAST_CHANCE = 1e-12
_LONGEST_SHIFT = 8.0  # of f, whose sd over the rows is at most 1
_MOST_SHARE = 0.95  # of a move, and of the way to a column's limit: no label is ever ruled out
_LEAST_SD = 0.2  # of the column's mean sd, so that one confident error does not outweigh the rest
_PENALTIES = np.geomspace(0.1, 1e5, 13)


@dataclass(frozen=True, eq=False)
class ColumnCorrection(Stored):
    """It moves VBPCA's expected values by `shares` of each of their `_moves`.

    Attributes
    ----------
    codes : ndarray
        The column's item, or one for each label.
    forest : Forest
        It gives the values, less `center` and over `scale`, and then VBPCA's errors in its sds,
        of which none is below `least_sd`.
    line : ndarray
        The weights of the latent values, and last an intercept, that give those errors too.
    bounds : ndarray
        The least and the most, over `scale`, by which an unseen row was moved.
    limits : ndarray
        The least and the most that a value can be.
    least_cells : float
        Hardly any row had fewer other cells, so below this the correction fades.
    unexplained : float
        The share of VBPCA's squared errors that it leaves.
    """

    codes: Annotated[Array, int, "outputs"]
    forest: Forest
    line: Annotated[Array, "items+1", "outputs"]
    shares: Annotated[Array, 3]
    least_sd: float
    center: float
    scale: float
    bounds: Annotated[Array, 2]
    limits: Annotated[Array, 2]
    least_cells: float
    unexplained: float

    def check(self) -> None:
        items = np.append(self.codes, self.forest.feature)
        known = 0 <= items.min() <= items.max() < len(self.line) - 1
        if not known or self.forest.values.shape[1] != 2 * len(self.codes):
            raise ValueError("the trees are not those of the columns")

    def support(self, cells: Array) -> Array:
        """Return from 0 to 1 how like the fitted rows those with so many cells are."""
        return np.asarray(np.minimum(cells / self.least_cells, 1))

    def __call__(self, latents: Array, means: Array, sds: Array, cells: Array) -> Array:
        """Correct the `means` of some rows, shape (rows, codes), given their `_latents`."""
        # Unlike a matrix product, this rounds each row's result the same in any batch.
        line = np.einsum("ri,io->ro", latents, self.line[:-1]) + self.line[-1]
        base = (means - self.center) / self.scale, np.maximum(sds, self.least_sd) / self.scale
        shifts = (_moves(self.forest(latents), line, *base) * self.shares).sum(axis=-1)
        shifts = self.support(cells)[:, None] * np.clip(shifts, *self.bounds)
        room = (_MOST_SHARE * (limit - means) for limit in self.limits)
        return _as_chances(means + np.clip(self.scale * shifts, *room))


def _moves(trees: Array, line: Array, means: Array, sds: Array) -> Array:
    """Return three guesses of the errors of some `means`, along a last axis.

    The trees' values follow steps best. Their errors, and the line's, keep a straight relation.
    """
    values, errors = np.hsplit(trees, 2)
    return np.stack([values - means, sds * errors, sds * line], axis=-1)


def _line(features: Array, targets: Array) -> tuple[Array, Array]:
    """Return a ridge regression's weights and its leave-one-out results, at their best penalty."""
    design = np.column_stack([features, np.ones(len(features))])
    sizes, axes = np.linalg.eigh(design.T @ design)
    turned = design @ axes
    products, squares = turned.T @ targets, turned**2

    def fitted(penalty: float) -> tuple[Array, Array]:
        inverse = 1 / (sizes + penalty)[:, None]
        misses = (targets - turned @ (inverse * products)) / (1 - squares @ inverse)
        return axes @ (inverse * products), targets - misses

    return min(map(fitted, _PENALTIES), key=lambda one: ((targets - one[1]) ** 2).sum())


def _as_chances(means: Array) -> Array:
    """Make the means of a category's labels add up to 1, and leave those of one item alone."""
    if means.shape[1] == 1:
        return means
    chances = np.maximum(means, _LEAST_CHANCE)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _table(vbpca: VBPCAScorer) -> Table:
    assert isinstance(vbpca.observation, Table)
    return vbpca.observation


def _latents(vbpca: VBPCAScorer, seen: Interactions, rows: Array) -> tuple[Array, Array]:
    """Return some rows' latent values, with VBPCA's f in the gaps, and where those are."""
    table, cells = _table(vbpca), seen.matrix[rows].tocoo()
    latents, gaps = np.empty(cells.shape, np.float32), np.ones(cells.shape, bool)
    latents[cells.coords], gaps[cells.coords] = table.at(cells.col).typical_latents(cells.data), 0
    row, item = np.nonzero(gaps)
    latents[gaps] = vbpca.guide_moments(rows[row], item)[0]
    return latents, gaps


def _base(vbpca: VBPCAScorer, rows: Array, codes: Array) -> tuple[Array, Array]:
    """Return VBPCA's means and sds, shape (rows, codes)."""
    found = vbpca.predict(np.repeat(rows, len(codes)), np.tile(codes, len(rows)))
    return _as_chances(found["mean"].reshape(len(rows), -1)), found["sd"].reshape(len(rows), -1)


def _as_latents(table: Table, item: int, means: Array) -> Array:
    """A mean between two levels lies between their latent values."""
    if not (steps := table.columns.steps[item]):
        return table.at(np.full(len(means), item)).typical_latents(means)
    levels = table.columns.levels[item, :steps]
    return np.asarray(
        np.interp(means, levels, table.at(np.full(steps, item)).typical_latents(levels))
    )


def _learned(
    vbpca: VBPCAScorer, data: Interactions, earlier: Array, codes: Array, seed: int
) -> ColumnCorrection | None:
    """The column is hidden from every row. Its loadings hardly depend on one cell, so they stay.

    `earlier` has the code in `vbpca` of each row of `data`.
    """
    own = np.isin(data.item_codes, codes)
    rows = np.flatnonzero(np.bincount(data.user_codes[own]) == len(codes))
    values = data.matrix[rows][:, codes].toarray().astype(float)
    if len(rows) < _FEWEST_ROWS or not np.ptp(values, axis=0).any() or own.all():
        return None
    rest = data.select(~own, keep_ids=True)
    folded = vbpca.fold_described(rest, np.zeros(data.n_items, bool), None, earlier)
    (latents, _), (means, sds) = _latents(folded, rest, rows), _base(folded, rows, codes)
    center, scale = float(values.mean()), float(values.std())
    values, means = (values - center) / scale, (means - center) / scale
    # The errors of a measurement grow with its sd. Those of a level all count alike.
    least_sd = scale if _table(vbpca).columns.ordered[codes[0]] else _LEAST_SD * sds.mean()
    least_sd = max(float(least_sd), 1e-9 * scale)
    sds = np.maximum(sds, least_sd) / scale
    errors = (values - means) / sds

    trees, out_of_bag = grown(latents, np.hstack([values, errors]), [seed, codes[0]])
    line, left_out = _line(latents, errors)
    moves = _moves(out_of_bag, left_out, means, sds)
    shares = scipy.optimize.nnls((moves / sds[..., None]).reshape(-1, 3), errors.ravel())[0]
    shifts = moves @ (shares := np.minimum(shares, _MOST_SHARE))
    gains = (errors**2 - (errors - shifts / sds) ** 2).sum(axis=1)
    if gains.mean() <= gains.std() / np.sqrt(len(rows)):
        return None
    return ColumnCorrection(
        codes,
        trees,
        line,
        shares,
        least_sd=least_sd,
        center=center,
        scale=scale,
        bounds=np.array([shifts.min(initial=0), shifts.max(initial=0)]),
        limits=_table(vbpca).columns.levels[codes[0], [0, -1]],
        least_cells=max(float(np.quantile(rest.user_degrees[rows], _RARE_SHARE)), 1.0),
        unexplained=float(1 - gains.sum() / (errors**2).sum() / (1 + _PRIOR_CASES / len(rows))),
    )


def learned_columns(
    vbpca: VBPCAScorer, data: Interactions, seed: int
) -> tuple[ColumnCorrection, ...]:
    """Return the corrections that out-of-bag rows support."""
    if data.n_items > _MOST_ITEMS:
        return ()
    columns = [data.items.codes(one.items) for one in data.schema.codings]
    columns = columns or list(np.arange(data.n_items)[:, None])
    some = sampled(data, _MOST_CELLS / (data.n_users * len(columns)), seed)
    if some.n_items < data.n_items:
        some = data.select((some.users.codes(data.users) >= 0)[data.user_codes], keep_ids=True)
    earlier = data.users.codes(some.users)
    return tuple(filter(None, each(lambda one: _learned(vbpca, some, earlier, one, seed), columns)))


def _corrected_rows(
    corrections: tuple[ColumnCorrection, ...], vbpca: VBPCAScorer, seen: Interactions, rows: Array
) -> Array:
    """Return each cell's expected value, NaN unless it is corrected, and the stretch of its sd."""
    table, cells = _table(vbpca), seen.user_degrees[rows]
    first, gaps = _latents(vbpca, seen, rows)
    latents, wanted, stretch = first.copy(), np.full(gaps.shape, np.nan), np.ones(gaps.shape)
    lacking = [(one, np.flatnonzero(gaps[:, one.codes].all(axis=1))) for one in corrections]
    steps = [(one, at, _base(vbpca, rows[at], one.codes)) for one, at in lacking if len(at)]
    for correction, at, base in steps * _ROUNDS:
        block = np.ix_(at, correction.codes)
        latents[block] = first[block]  # the trees know their own column only by VBPCA's f
        wanted[block] = correction(latents[at], *base, cells[at])
        explained = correction.support(cells[at, None]) * (1 - correction.unexplained)
        stretch[block] = np.sqrt(1 - explained)
        for item in correction.codes:
            latents[at, item] = _as_latents(table, item, wanted[at, item])
    return np.stack([wanted, stretch])


def corrected_cells(
    corrections: tuple[ColumnCorrection, ...],
    vbpca: VBPCAScorer,
    seen: Interactions,
    base: LatentPrediction,
) -> LatentPrediction:
    """Shift each gap's f to where it has its corrected mean. The likelihood then does the rest."""
    from scipy.optimize.elementwise import find_root

    user, item = base.user, base.item
    wanted, stretch = np.full(len(user), np.nan), np.ones(len(user))
    known = np.flatnonzero((user >= 0) & (item >= 0))
    rows, row = np.unique(user[known], return_inverse=True)

    def block(part: slice) -> None:
        within = (part.start <= row) & (row < part.stop)
        found, pairs = _corrected_rows(corrections, vbpca, seen, rows[part]), known[within]
        wanted[pairs], stretch[pairs] = found[:, row[within] - part.start, item[pairs]]

    each(block, spans(len(rows), _CELLS_AT_ONCE // seen.n_items))
    base, shift = replace(base, stretch=stretch), np.zeros(len(user))

    def excess(shifts: Array, pairs: Array) -> Array:
        shift[pairs] = shifts
        return np.asarray(replace(base, shift=shift).columns()["mean"][pairs] - wanted[pairs])

    pairs, ends = np.flatnonzero(~np.isnan(wanted)), (-_LONGEST_SHIFT, _LONGEST_SHIFT)
    if len(pairs):
        root = find_root(excess, ends, args=(pairs,), tolerances={"xatol": 1e-7})
        shift[pairs] = np.where(root.success, root.x, np.where(root.f_bracket[0] > 0, *ends))
    return replace(base, shift=shift)
