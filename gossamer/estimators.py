"""The table of models, which the command line, `compare`, the report and `load` all read."""

from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gossamer.data.schema import IMPLICIT_KINDS, VALUED_KINDS
from gossamer.errors import GossamerError
from gossamer.io.archive import FORMAT, opened_archive
from gossamer.io.atomic import FilePath
from gossamer.models.baselines.recent import Repeat, Trending
from gossamer.models.baselines.settings import AlwaysUp, ItemMean, Popularity, Random
from gossamer.models.blend.fit import BlendFit, ValueBlendFit
from gossamer.models.blend.settings import Blend
from gossamer.models.graph_filter.settings import FilterFit, GraphFilter
from gossamer.models.knn.fit import NeighbourFit
from gossamer.models.knn.settings import ItemKNN
from gossamer.models.nmf.fit import NMFFit
from gossamer.models.nmf.settings import SparseNMF
from gossamer.models.vbpca.settings import VBPCA
from gossamer.serving.bayesian.fit import BayesianFit
from gossamer.serving.fit import Fit
from gossamer.serving.settings import Settings
from gossamer.stored import from_tree

if TYPE_CHECKING:
    from gossamer.models.vbpca.fit import VBPCAFit

__all__ = [
    "MODELS",
    "VBPCA",
    "AlwaysUp",
    "BayesianFit",
    "Blend",
    "BlendFit",
    "Entry",
    "FilterFit",
    "Fit",
    "GraphFilter",
    "ItemKNN",
    "ItemMean",
    "NMFFit",
    "NeighbourFit",
    "Popularity",
    "Random",
    "Repeat",
    "SparseNMF",
    "Trending",
    "VBPCAFit",
    "ValueBlendFit",
    "load",
]


# These load on first use: they are most of the package, and a saved model needs only one.
_HOMES = {
    "VBPCAFit": "gossamer.models.vbpca.fit",
    "EventBlendScorer": "gossamer.models.blend.events.scorer",
    "ValueBlendScorer": "gossamer.models.blend.values.scorer",
    "OwnScorer": "gossamer.serving.bayesian.own_scorer",
}


def __getattr__(name: str) -> Any:
    if name != "VBPCAFit":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(_HOMES[name]).VBPCAFit


@dataclass(frozen=True)
class Entry:
    """A model's default `settings`, and the `kinds` of data on which it is compared.

    `gossamer fit` takes the first entry that is the `default` for the kind of its data. An entry
    that is `timed` is compared only on data with times.
    """

    settings: Settings
    kinds: tuple[str, ...]
    default: bool = field(default=False, kw_only=True)
    timed: bool = field(default=False, kw_only=True)
    suffix: str = field(default="", kw_only=True)

    @property
    def label(self) -> str:
        return type(self.settings).__name__ + self.suffix


MODELS = [
    Entry(VBPCA(), VALUED_KINDS),
    Entry(SparseNMF(), IMPLICIT_KINDS),
    Entry(ItemKNN(), VALUED_KINDS + IMPLICIT_KINDS),
    Entry(ItemKNN.tuned(), VALUED_KINDS, suffix=" tuned"),
    Entry(GraphFilter(), IMPLICIT_KINDS),
    Entry(Blend(), VALUED_KINDS + IMPLICIT_KINDS, default=True),
    Entry(Trending(), IMPLICIT_KINDS, timed=True),
    Entry(Repeat(), IMPLICIT_KINDS, timed=True),
    Entry(Popularity(), IMPLICIT_KINDS),
    Entry(ItemMean(), VALUED_KINDS),
    Entry(AlwaysUp(), ("votes",)),
    Entry(Random(), VALUED_KINDS + IMPLICIT_KINDS),
]


def by_name() -> dict[str, Settings]:
    """Return each model's default settings, by the name that files and commands know it by."""
    named: dict[str, Settings] = {}
    for entry in MODELS:
        named.setdefault(entry.settings.name, entry.settings)
    return named


def load(path: FilePath, model: type | None = None) -> Any:
    """Open a fit that `Fit.save` wrote. It predicts exactly as it did.

    Parameters
    ----------
    path : path
    model : type, optional
        For a fit of a Pyro model of your own, what you gave to `fit.model`. A file holds no code.
    """
    with opened_archive(path) as (version, tree):
        if version > 1 and tree["model"] not in by_name():
            raise GossamerError(
                f"{path} holds a model called {tree['model']!r}, which is not in "
                "gossamer.estimators.MODELS. Import the code that adds it, and load it again."
            )
        fit: Any
        if version < FORMAT:
            from gossamer.migrations import migrated

            fit = migrated(version, tree, by_name())
        else:
            fit = from_tree(tree["fit"], _HOMES)
        if not hasattr(fit.scorer, "signed"):
            if model is not None:
                raise GossamerError(f"{path} holds a stock model, so leave out model=.")
            return fit
        if model is None:
            name = fit.scorer.own.name
            raise GossamerError(
                f"{path} holds a fit of your own Pyro model {name}, but none of its code. "
                f"Open it in Python with gossamer.load(path, model={name})."
            )
        from gossamer.serving.bayesian.refining import with_code

        return replace(fit, scorer=with_code(fit, model))
