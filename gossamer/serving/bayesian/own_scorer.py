"""The scorer of a Pyro model of the user's own. Every answer comes from running that model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from itertools import islice, repeat
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr

from gossamer.arrays import Array, joined_columns
from gossamer.data import Interactions
from gossamer.errors import require_count
from gossamer.inference.draws import ENDS, Draw
from gossamer.inference.graph import Edges
from gossamer.inference.pyro import svi
from gossamer.inference.pyro.modules import array, running, tensor
from gossamer.inference.pyro.own_model import OwnModel
from gossamer.inference.pyro.sites import draws_of
from gossamer.inference.ranking import Ranking, top_rescored
from gossamer.serving.bayesian.own_chains import hamiltonian_chains
from gossamer.serving.bayesian.replicates import Replicates, Subset, collected
from gossamer.serving.bayesian.scorer import PosteriorScorer
from gossamer.serving.bayesian.uncertainty import GUIDE_DRAWS, every_draw, one_draw, stream
from gossamer.serving.propensity import positive_chance
from gossamer.serving.scorer import ByPairs, ItemCache, Propensity, Scorer
from gossamer.stored import OTHER_USERS, UNSAVED
from gossamer.threads import spans

_PAIRS_AT_ONCE = 1 << 15
_SHORTLIST = 20  # items beyond a list's length that the mean proposes, and the draws then score
# Each draw is a run of the model. With `_moments`, few of them give a steady prediction.
_PREDICTING_DRAWS, _VALUES_PER_DRAW = 60, 16
_KEPT_BYTES = 2**30
_SIGNATURE_PAIRS = 16


@dataclass(frozen=True, eq=False)
class _OneDraw:
    """Runs the model at one draw. Its `number` is None for the mean of all draws."""

    scorer: "OwnScorer"
    draw: Draw
    number: int | None

    def traces(
        self, user: Array, item: Array, whole: bool = False
    ) -> Iterator[tuple[Array, dict[str, Any]]]:
        """Yield the places of some of the pairs, and the model's trace of them.

        Unless it is to be `whole`, a trace may lack the sites of the vertices.
        """
        own, stock = self.scorer.own, self.scorer.stock
        (n_users, n_items), posterior = stock.sizes, stock.starts[stock.best_start][0]
        terms = self.terms(user, item) if own.swept and not whole else None
        groups = (user < 0) + 2 * (item < 0)
        for group in np.flatnonzero(np.bincount(groups)):
            unknown = ((), ("user",), ("item",), ("user", "item"))[group]
            sites = own.sites(self.draw, posterior, self.number, unknown)
            members = np.flatnonzero(groups == group)
            for places in (members[part] for part in spans(len(members), _PAIRS_AT_ONCE)):
                # An unknown id takes another vertex's place in each draw, to get none's traits.
                rows = np.where(user[places] < 0, (self.number or 0) % n_users, user[places])
                columns = np.where(item[places] < 0, (self.number or 0) % n_items, item[places])
                f = None if terms is None else terms[places]
                yield places, own.run(sites, rows, columns, f)

    def terms(self, user: Array, item: Array) -> Array:
        return self.scorer.stock.pair_terms(self.draw.users[user], self.draw.items[item])

    def score(self, user: Array, item: Array) -> Array:
        """Return the pairs' expected values."""
        result = np.empty(len(user))
        with running(self.number or 0, "cpu"):
            for places, nodes in self.traces(user, item):
                result[places] = self.scorer.own.coding.moments(nodes["value"])[0]
        return result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OwnScorer(Scorer):
    """A pair's score is its expected value.

    Attributes
    ----------
    stock : PosteriorScorer
        The posterior of the stock sites. What a fit shows of those, such as `rank`, is read there.
    own : OwnModel
    kind : str
        Of the data.
    guide : callable
        Makes the stock Pyro guide of a posterior.
    training : (Interactions, PosteriorScorer)
        What the model was made from. A fit that is `folded` in saves it, to make the model again.
    history, hidden
        A fold-in's edges, and the mask of any items that it hid.
    signed : ndarray or None
        In a file, the `signature`.
    """

    stock: PosteriorScorer
    own: OwnModel
    kind: str
    guide: Annotated[Any, UNSAVED] = None
    training: Annotated[tuple[Interactions, PosteriorScorer], OTHER_USERS]
    history: Interactions | None = None
    hidden: Annotated[Array | None, int, "items"] = None
    signed: Annotated[Array | None, None] = None

    def state(self) -> dict[str, object]:
        return super().state() | {"signed": self.signature()}

    @property
    def folded(self) -> bool:
        return self.history is not None

    @property
    def covariates(self) -> tuple[bool, bool]:
        return self.stock.covariates

    @property
    def train(self) -> Interactions:
        return self.training[0]

    def facts(self) -> dict[str, Any]:
        return {"pyro_model": type(self.own.model).__name__} | self.stock.facts()

    def with_starts(self, starts: list[Any]) -> Self:
        return replace(self, stock=self.stock.with_starts(starts))

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking | None:
        return self.stock.similar(item, n, shrinkage)

    def propensity(self) -> Propensity | None:
        if (propensity := self.stock.propensity()) is None:
            return None
        if self.kind == "votes":
            return Propensity(propensity.exposure, lambda mean: (mean.clip(-1, 1) + 1) / 2)
        values = self.train.values
        return Propensity(
            propensity.exposure, partial(positive_chance, float(values.mean()), float(values.std()))
        )

    def _draws(self, most: int | None = None) -> Iterator[_OneDraw]:
        """Yield all draws, or about `most` of them. Of chains, those are evenly spaced."""
        samples = self.stock.samples
        step = max(len(samples.users) // most, 1) if samples and most else 1
        draws = enumerate(every_draw(self.stock, most or GUIDE_DRAWS))
        return (_OneDraw(self, draw, number) for number, draw in islice(draws, 0, None, step))

    @cached_property
    def _kept(self) -> list[_OneDraw] | None:
        size = 4 * _PREDICTING_DRAWS * sum(self.stock.sizes) * (self.stock.rank + 2)
        return list(self._draws(_PREDICTING_DRAWS)) if size < _KEPT_BYTES else None

    def _predicting(self) -> Iterable[_OneDraw]:
        return self._kept or self._draws(_PREDICTING_DRAWS)

    @cached_property
    def _mean_draw(self) -> _OneDraw:
        count, totals = 0, [0.0, 0.0, 0.0]
        for count, one in enumerate(self._predicting(), 1):  # noqa: B007
            parts = one.draw.users, one.draw.items, one.draw.weights
            totals = [total + part.astype(float) for total, part in zip(totals, parts, strict=True)]
        users, items, weights = (np.asarray(total) / count for total in totals)
        return _OneDraw(self, Draw(users, items, weights), None)

    def _summary(self, user: Array, item: Array, full: bool) -> dict[str, Array]:
        """Return the values' `mean` and `sd`; if `full`, their interval or an edge's chance too."""
        coding, drawn = self.own.coding, []
        means, terms, variance, chance = [], [], np.zeros(len(user)), np.zeros(len(user))
        interval = full and not coding.events and self.kind != "votes"
        for one in self._predicting():
            mean, values = np.empty(len(user)), np.empty((_VALUES_PER_DRAW, len(user)), np.float32)
            with running(one.number or 0, "cpu"):
                for places, nodes in one.traces(user, item):
                    mean[places], spread = coding.moments(site := nodes["value"])
                    variance[places] += spread
                    if full and coding.events:
                        chance[places] += coding.any_event(site)
                    if interval:
                        values[:, places] = coding.decode(array(site["fn"].sample((len(values),))))
            drawn += [values] if interval else []
            means.append(mean)
            terms.append(one.terms(user, item))
        mean, doubt = _moments(
            np.array(means), np.array(terms, float), *self.stock.moments(user, item)
        )
        columns = {"mean": mean, "sd": np.sqrt(variance / len(means) + doubt)}
        if interval:
            low, high = np.quantile(np.concatenate(drawn), ENDS, axis=0).astype(float)
            columns |= {"low": low, "high": high}
        return columns | ({"probability": chance / len(means)} if coding.events else {})

    def _summaries(self, user: Array, item: Array, full: bool) -> dict[str, Array]:
        blocks = spans(len(user), _PAIRS_AT_ONCE) or [slice(0)]
        return joined_columns([self._summary(user[block], item[block], full) for block in blocks])

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        columns = self._summaries(user, item, full=True)
        if self.kind == "votes" and not self.own.coding.events:
            mean, sd = columns["mean"], columns["sd"]
            # A model that reads votes as numbers predicts their sign.
            chance = ndtr(mean / sd) if self.own.coding.literal else (mean + 1) / 2
            return columns | {"mean": mean.clip(-1, 1), "probability": chance}
        limits = getattr(self.stock.observation, "limits", (-np.inf, np.inf))
        return {
            name: values.clip(*limits) if name in ("mean", "low", "high") else values
            for name, values in columns.items()
        }

    def score(self, user: Array, item: Array) -> Array:
        return self._summaries(user, item, full=False)["mean"]

    def sd(self, user: Array, item: Array) -> Array:
        return self._summaries(user, item, full=False)["sd"]

    @cached_property
    def _chained(self) -> "OwnScorer":
        """This scorer, with draws from the model's own chains in place of the guide's."""
        (train, trained), own = self.training, self.own
        if self.stock.engine == "nuts" and not self.folded:
            return replace(self, stock=replace(self.stock, seen=train, changed=own))

        def sampler() -> PosteriorScorer:
            # A fold-in's file has no sites of the training users, so no chain starts from those.
            changed = replace(own, kept=own.shared)
            if self.folded:
                changed = own.for_users(trained.starts[0][0], train)
            return replace(trained, seen=train, changed=changed, samples=None, cache=ItemCache())

        origin = trained.cache.once("own chain", sampler)
        if self.history is not None:
            following = {"seen": self.history, "origin": origin, "hidden": self.hidden}
            if not (origin.chain and len(own.model.edge_user)):
                return self
            return replace(self, stock=replace(self.stock, changed=own, **following))  # type: ignore[arg-type]
        if origin.chain:
            return replace(self, stock=origin)
        stock, kept = hamiltonian_chains(self.stock, own, train)
        own = replace(own, kept=kept)
        return replace(self, stock=replace(stock, seen=train, changed=own), own=own)

    @property
    def sampled(self) -> Any:
        return self._chained.stock

    def drawn_scores(self, user: Array, item: Array) -> Iterator[Array]:
        draws = enumerate(every_draw(self.sampled))
        return (_OneDraw(self._chained, one, number).score(user, item) for number, one in draws)

    @property
    def coordinate_sds(self) -> tuple[Array, ...]:
        return tuple(self.sampled.coordinate_sds)

    def rough_coordinate_sds(self) -> tuple[Array, ...]:
        return self.coordinate_sds

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        proposed, depth = ByPairs(self._mean_draw.score).top, 2 * n + _SHORTLIST
        return top_rescored(proposed, self.score, user, items, seen, depth, n)

    def drawn(self, seed: int) -> ByPairs:
        require_count("seed", seed, least=0)
        rng = np.random.default_rng(seed)
        if (samples := self.sampled.samples) is None:
            return ByPairs(_OneDraw(self._chained, one_draw(self.sampled, rng), seed).score)
        # A sample goes with the new sites of its own number.
        number = int(rng.integers(len(samples.users)))
        return ByPairs(next(islice(self._chained._draws(), number, None)).score)

    def replicates(self, chosen: Subset, count: int, rng: np.random.Generator) -> Replicates:
        own, pairs = self._chained.own, (chosen.user, chosen.item)
        observed = own.coding.encode(chosen.values) * chosen.present
        given = tensor(observed).to(own.model.edge_value)
        sites: dict[str, list[Array]] = {name: [] for name in own.new}

        def of_pairs(number: int, draw: Draw) -> Array:
            rows, one = np.empty((3, len(observed))), _OneDraw(self._chained, draw, number)
            rows[0] = one.terms(*pairs)
            with running(int(rng.integers(2**31)), "cpu"):
                for places, nodes in one.traces(*pairs):
                    site = nodes["value"]
                    rows[1, places] = array(site["value"])
                    rows[2, places] = array(site["fn"].log_prob(given[places]))
            for name, kept in own.new.items():
                sites[name].append(draw.sites.get(name, kept[number % len(kept)]))
            return rows

        drawn = collected(stream(self.sampled, count), chosen, of_pairs)
        labelled = dict(self._labelled(name, np.array(one), chosen) for name, one in sites.items())
        return Replicates(*drawn, observed, labelled)

    def _labelled(self, name: str, draws: Array, chosen: Subset) -> tuple[str, Any]:
        """Return a new site's plain name, and the names of its axes with its selected draws."""
        side, label = self.own.owners[name], name.removeprefix("model.")
        axes = [f"{label}_dim_{at}" for at in range(draws.ndim - 1)]
        if side != "all":
            at = draws.shape[1:].index(self.stock.sizes[side == "item"])
            axes[at] = side
            draws = draws.take(chosen.items if side == "item" else chosen.users, axis=at + 1)
        return label, (tuple(axes), draws)

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return self.fold_described(seen, hidden, None, np.full(seen.n_users, -1))

    def fold_described(
        self, seen: Interactions, hidden: Array, table: pd.DataFrame | None, earlier: Array
    ) -> Self:
        stock = self.stock.fold_described(seen, hidden, table, earlier)
        posterior = stock.starts[0][0]
        own = self.own.for_users(posterior, seen)
        folded = replace(self, stock=stock, own=own, history=seen, hidden=hidden)
        if not len(own.model.edge_user):
            return folded
        if own.swept and stock.own_solver:
            posterior, drawn = import_module(stock.own_solver).fold_in(own, posterior)
        else:
            posterior, drawn = folded._users_by_svi(hidden)
        own = replace(own, kept=own.kept | drawn)
        return replace(folded, stock=stock.with_users(posterior), own=own)

    def _users_by_svi(self, hidden: Array) -> tuple[Any, dict[str, Array]]:
        """Return a fold-in's posterior, and draws of its users' new sites."""
        own, posterior = self.own, self.stock.starts[0][0]
        guide, draws = self.guide(posterior), (d for _ in repeat(None) for d in self._predicting())

        def given() -> dict[str, torch.Tensor]:
            one = next(draws)
            sites = own.model.hide(own.sites(one.draw, posterior, one.number), hidden)
            return {name: sites[name] for name in sites.keys() - own.of("user")}

        further = svi.fold_in(own.model, guide, given)
        with running(0, "cpu"):
            return guide.posterior(own.model), draws_of(further, GUIDE_DRAWS, own.of("user"))

    def signature(self) -> Array:
        """Return a few answers, by which a loaded model is known for the one that was saved."""
        user, item = (np.linspace(0, n - 1, _SIGNATURE_PAIRS).astype(int) for n in self.stock.sizes)
        with running(0, "cpu"):
            ((_, nodes),) = next(self._draws()).traces(user, item, whole=True)
            sites = (nodes[name] for name in sorted(self.own.owners.keys() & nodes.keys()))
            priors = [site["fn"].log_prob(site["value"]).mean().item() for site in sites]
            return np.concatenate([*self.own.coding.moments(nodes["value"]), priors])


def _moments(means: Array, terms: Array, center: Array, spread: Array) -> tuple[Array, Array]:
    """Return the mean and the variance of the draws' `means`, with less noise than their own.

    The draws' `terms` have a known mean `center` and variance `spread`. So only the part of `means`
    that is not linear in them has to be estimated: they serve as a control variate.
    """
    errors, variance = terms - terms.mean(axis=0), terms.var(axis=0)
    slope = (errors * means).mean(axis=0) / (variance + 1e-300)
    mean = means.mean(axis=0) + slope * (center - terms.mean(axis=0))
    rest = (means - slope * errors).var(axis=0)
    return mean.clip(means.min(axis=0), means.max(axis=0)), rest + slope**2 * spread
