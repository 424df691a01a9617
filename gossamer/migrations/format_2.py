"""The migration from saved format 2, in which each model named its own parts."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, Schema
from gossamer.data.codings import ColumnCoding
from gossamer.data.events import Events
from gossamer.data.tables.assembly import Original
from gossamer.errors import GossamerError
from gossamer.inference.draws import Draws
from gossamer.inference.graph import Edges
from gossamer.inference.loop import Trace
from gossamer.models.baselines.recent import RecentScorer
from gossamer.models.baselines.scorer import ItemScorer, RandomScorer
from gossamer.models.blend.events.horizon import HorizonModel
from gossamer.models.blend.events.members import Members
from gossamer.models.blend.events.scorer import EventBlendScorer
from gossamer.models.blend.fit import BlendFit
from gossamer.models.blend.network import Network
from gossamer.models.blend.signals.content import Content
from gossamer.models.blend.signals.description import PRIOR_EDGES, Description
from gossamer.models.blend.signals.nmf import NMFMember
from gossamer.models.blend.signals.recency import RecencyFeatures
from gossamer.models.blend.signals.time import TimeFeatures
from gossamer.models.blend.signals.user_neighbours import UserNeighbours
from gossamer.models.blend.values.training import relearned
from gossamer.models.ggp.process import GGP
from gossamer.models.graph_filter.scorer import FilterScorer
from gossamer.models.graph_filter.settings import FilterFit
from gossamer.models.graph_filter.spectrum import Spectrum
from gossamer.models.knn.fit import NeighbourFit
from gossamer.models.likelihoods import LIKELIHOODS, Gaussian, Table
from gossamer.models.likelihoods.censored import Censored
from gossamer.models.likelihoods.columns import Columns
from gossamer.models.likelihoods.poisson import Poisson, Presence, Weighted
from gossamer.models.nmf.fit import NMFFit
from gossamer.models.nmf.posterior import NMFPosterior, NMFSide
from gossamer.models.nmf.scorer import NMFScorer
from gossamer.models.vbpca.exposure import Exposure, FeatureRange
from gossamer.models.vbpca.features import Design
from gossamer.models.vbpca.fit import VBPCAFit
from gossamer.models.vbpca.pca import Principal
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide, VertexPrior
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.serving.covariates import Covariates
from gossamer.serving.encodings import Column
from gossamer.serving.fit import Fit
from gossamer.stored import Tree, from_tree, to_tree

Checked = TypeVar("Checked")


def fit_of(tree: Tree, models: dict[str, Any]) -> Fit[Any]:
    if (name := tree["model"]) not in _MODELS:
        raise GossamerError(f"This version cannot open your own model {name!r}. Fit it again.")
    # VBPCA's drift and its correction of tables were no part of its model, and are now Blend's.
    given = {key: value for key, value in tree["settings"].items() if key != "vbpca__time"}
    settings = models[name].set_params(**given | ({"time": False} if name == "vbpca" else {}))
    kind, scorer_of = _MODELS[name]

    def fit(old: Tree, scorer: Tree) -> Fit[Any]:
        seen = _edges(old["seen"], scorer.get("vbpca", scorer))
        made: Fit[Any] = kind(settings, seen, scorer_of(settings, seen, scorer))
        return _checked(made)

    stock = fit(tree, tree["scorer"])
    if (own := tree["scorer"].get("own")) is None:
        return stock
    training = fit(own["training"], own["training"]["scorer"]) if own["training"] else stock
    return replace(stock, scorer=_own(own, stock, training))


def _checked(made: Checked) -> Checked:
    """Pass an object through the present format, which checks its arrays."""
    again: Checked = from_tree(to_tree(made))
    return again


def _edges(old: Tree, scorer: Tree | None = None) -> Interactions:
    """A table's layout was part of VBPCA's `scorer`."""
    users, items, schema, original = (
        Ids(old["users"]),
        Ids(old["items"]),
        Schema(**old["schema"]),
        None,
    )
    values = np.ones(len(old["ends"])) if old["kind"] == "binary" else old["values"]
    matrix = sparse.csr_array((values, old["ends"], old["starts"]), (len(users), len(items)))
    if log := old["events"]:
        log = Events(**log | {"users": Ids(log["users"]), "items": Ids(log["items"])})
    if scorer and "sheet" in scorer:
        schema = replace(schema, own_scales=scorer["likelihood"][0] == "table")
        if sheet := scorer["sheet"]:
            schema = replace(schema, codings=tuple(ColumnCoding(*one) for one in sheet["headings"]))
            original = None if sheet["rows"] is None else Original(users[sheet["rows"]])
    return _checked(Interactions(users, items, matrix, old["kind"], None, schema, log, original))


def _train(old: Tree, seen: Interactions) -> Interactions:
    return _edges(old["train"]) if old["train"] else seen


def _drawing(scorer_of: Any, settings: Any, seen: Interactions, old: Tree) -> Tree:
    """Return the fields of any `PosteriorScorer`."""
    # Format 1 does not mark a fold-in, which lacks the edges that its items were learned from.
    chained = seen.item_degrees.all() if old["chained"] is None else old["chained"]
    fields = {"engine": old["engine"], "samples": old["samples"] and Draws(**old["samples"])}
    if origin := old["origin"]:
        fields["origin"] = scorer_of(settings, _edges(origin["seen"]), origin["scorer"])
        if origin["hidden"] is not None:
            fields["hidden"] = np.isin(np.arange(seen.n_items), origin["hidden"])
    return fields | {"seen": seen if chained else None}


def _nmf_side(old: Tree) -> NMFSide:
    return NMFSide(GGP(*old["prior"]), old["counts"], old["popularity"], old["other_mass"])


def _nmf(settings: Any, seen: Interactions, old: Tree) -> NMFScorer:
    starts, (name, *numbers) = old["starts"], old["likelihood"]
    return NMFScorer(
        posteriors=tuple(
            NMFPosterior(_nmf_side(s["users"]), _nmf_side(s["items"])) for s in starts
        ),
        traces=tuple(Trace(**start["trace"]) for start in starts),
        likelihood={"counts": Poisson, "binary": Presence, "weights": Weighted}[name](*numbers),
        fixed=settings.fixed,
        **_drawing(_nmf, settings, seen, old),
    )


def _covariates(old: list[Any] | None) -> Covariates | None:
    return Covariates(tuple(Column(*column) for column in old)) if old else None


def _vbpca(settings: Any, seen: Interactions, old: Tree) -> VBPCAScorer:
    sides, (name, *numbers) = (old["users"], old["items"]), old["likelihood"]
    likelihood: Any = LIKELIHOODS[name](*numbers)
    if isinstance(likelihood, Table):
        nested: Any = likelihood.columns, likelihood.column_noise
        likelihood = replace(
            likelihood, columns=Columns(*nested[0]), column_noise=Gaussian(*nested[1])
        )
    users, items = (
        VBPCASide(VertexPrior(**side["prior"]), side["features"], side["mean"], side["spread"])
        for side in sides
    )
    posterior = _checked(VBPCAPosterior(users, items, likelihood, old["weights"]))
    if exposure := old["exposure"]:
        priors = tuple(GGP(*prior) for prior in exposure["priors"])
        ranges = (FeatureRange(**exposure[side]) for side in ("for_users", "for_items"))
        exposure = Exposure(
            priors, tuple(map(_nmf_side, exposure["items"])), exposure["rows"], *ranges
        )
    of_users, of_items = (Design(side["center"], _covariates(side["covariates"])) for side in sides)
    return VBPCAScorer(
        posterior=posterior,
        trace=Trace(**old["trace"]),
        exposure=exposure,
        designs=(of_users, of_items),
        principal=Principal(**old["principal"]) if old["principal"] else Principal.of(posterior),
        most_rank=settings.rank if isinstance(settings.rank, int) else old["most_rank"],
        **_drawing(_vbpca, settings, seen, old),
    )


def _knn(settings: Any, seen: Interactions, old: Tree) -> Any:
    names = ("k", "alpha", "damping", "popularity")[: 3 + seen.implicit]
    return settings.scorer(_train(old, seen), seen, {name: old[name] for name in names})


def _filter(settings: Any, seen: Interactions, old: Tree) -> FilterScorer:
    spectrum = Spectrum(old["values"], old["steps"], old["step_size"])
    chosen = {"ridge": old["ridge"], "popularity": old["popularity"]}
    return FilterScorer(train=_train(old, seen), seen=seen, spectrum=spectrum, **chosen)


def _recent(settings: Any, seen: Interactions, old: Tree) -> RecentScorer:
    numbers = {name: old[name] for name in ("now", "half_life", "repeating")}
    trend, own = ItemScorer(scores=old["scores"]), settings.name == "repeat"
    return RecentScorer(seen=seen, trend=trend, own=own, **numbers)


def _unwhitened(side: Tree, features: Array) -> Array:
    return np.asarray(features @ np.linalg.inv(side["whitening"]) + side["center"])


def _description(side: Tree) -> Description:
    """Features were dense, centred and whitened. The whitening is now part of the products."""
    covariates = Covariates(tuple(Column(*column) for column in side["covariates"]))
    features, count = side["features"], len(covariates.columns)
    columns = _unwhitened(side, features).round(4) * features.any(axis=1, keepdims=True)
    stretches, axes = np.linalg.eigh(side["whitening"] @ side["whitening"].T)
    axes *= np.sqrt(1 - stretches / stretches[-1])
    rows = Edges.of(sparse.csr_array(columns * np.sqrt(stretches[-1])))
    weights = np.full(count, stretches[-1])
    return Description(covariates, np.ones(len(axes)), np.zeros(count), weights, axes, rows)


def _content(train: Interactions, seen: Interactions, old: Tree) -> Content:
    users, items = (side and _description(side) for side in (old["users"], old["items"]))
    if users is None:
        return Content(train, seen, None, items)
    degrees, side = train.item_degrees[:, None], old["users"]
    sums = old["audiences"][:-1, 1 : 1 + len(users.idf)] * (degrees + PRIOR_EDGES)
    means = (sums - PRIOR_EDGES * side["usual_profile"]) / degrees.clip(1)
    sums = _unwhitened(side, means) * degrees * np.sqrt(users.weights[0])
    return Content(train, seen, users, items, Edges.of(sparse.csr_array(sums)))


def _members(settings: Any, seen: Interactions, old: Tree) -> Members:
    knn = _knn(settings.knn, seen, old["knn"])
    nmf = NMFMember.of(None, seen, train := knn.train)  # type: ignore[arg-type]
    nmf = replace(nmf, fitted=_nmf(settings.nmf, nmf.edges, old["nmf"]))
    if old["filter"]:
        graph_filter = replace(_filter(settings.filter, seen, old["filter"]), train=train)
    else:  # format 1
        graph_filter = replace(
            settings.filter.scorer(train, settings.filter.validated(train, 0), 0), seen=seen
        )
    if time := old["time"]:
        nearest = Edges(time["starts"], time["ends"], time["cosines"], seen.n_items)
        parts = RecencyFeatures(seen, time["now"], time["ahead"]), time["items"], nearest
        shares = time["repeat_share"], time["visits_per_user"]
        time = TimeFeatures(*parts, UserNeighbours(train, time["visits"]), *shares)
    return Members(nmf, knn, graph_filter, _content(train, seen, old), time)


def _blend(settings: Any, seen: Interactions, old: Tree) -> Any:
    """A blend of events keeps its network as its base. One of values learns again."""
    if not seen.implicit:
        vbpca = _checked(_vbpca(settings.vbpca, seen, old["vbpca"]))
        return relearned(settings.vbpca, vbpca, _train(old, seen), seen)
    members, lists, lead = _members(settings, seen, old), old["lists"] or {}, None
    if combination := old["combination"]:
        signals = (name.replace("sequel", "conditional") for name in combination["signals"])
        base, lead = Network(tuple(signals), **combination["network"]), combination["lead"]
    else:  # format 1
        weight, smoothing = old["geometric"]["weight"], old["geometric"]["smoothing"]
        powers, scales = np.array([1 - weight, weight]), {"nmf.score": 1e-30}
        scales["knn.score"] = smoothing / members.knn.unit
        bias = float(powers @ np.log([1e-30, smoothing]))
        base = replace(Network.geometric(scales, bias), linear=powers)
    if (outlook := old["outlook"]) and members.time:
        activity = Network(tuple(members.time.recency.users), **outlook["activity"])
        outlook = HorizonModel(**outlook | {"activity": activity})
    return EventBlendScorer(
        members=members,
        base=base,
        lead=lead,
        hidden=np.isin(np.arange(seen.n_items), old["hidden"]),
        horizon_model=outlook,
        learned_on=old["learned_on"],
        listed=lists.get("codes"),
        listed_scores=lists.get("scores"),
    )


def _own(old: Tree, stock: Fit[Any], training: Fit[Any]) -> Any:
    from gossamer.inference.pyro.own_model import OwnModel
    from gossamer.serving.bayesian.own_scorer import OwnScorer

    numbers, kept = (
        {part["name"]: np.asarray(part["values"], float) for part in old[name]}
        for name in ("state", "kept")
    )
    signed = old["signature"].astype(float)
    if isinstance(stock.scorer.observation, Censored):
        signed[:32] = np.nan  # the moments of 16 censored values, which were estimated by sampling
    return OwnScorer(
        stock=stock.scorer,
        own=OwnModel(
            owners=old["owners"], kept=kept, tied=old["tied"], name=old["class"], numbers=numbers
        ),
        kind=stock.seen.kind,
        training=(training.seen, training.scorer),
        history=None if training is stock else stock.seen,
        signed=signed,
    )


_BY_ITEM = Fit, lambda settings, seen, old: ItemScorer(**old)
_MODELS: dict[str, Any] = {
    "vbpca": (VBPCAFit, _vbpca),
    "nmf": (NMFFit, _nmf),
    "knn": (NeighbourFit, _knn),
    "graph-filter": (FilterFit, _filter),
    "blend": (BlendFit, _blend),
    "random": (Fit, lambda settings, seen, old: RandomScorer(seen=seen, **old)),
    **dict.fromkeys(("trending", "repeat"), (Fit, _recent)),
    **dict.fromkeys(("popularity", "item-mean", "always-up"), _BY_ITEM),
}
