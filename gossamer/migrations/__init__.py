"""Opening the models that earlier releases saved. Nothing else knows of their formats."""

from gossamer.migrations import format_1, format_2
from gossamer.serving.fit import Fit
from gossamer.serving.scorer import Scorer
from gossamer.serving.settings import Settings
from gossamer.stored import Tree


def migrated(version: int, tree: Tree, models: dict[str, Settings]) -> Fit[Scorer]:
    """Return the fit that the tree of an older file stands for, given the `models` by name."""
    return format_2.fit_of(format_1.migrated(tree) if version == 1 else tree, models)
