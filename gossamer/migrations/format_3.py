"""The migration from saved format 3, in which a ridge regression had weights for each column."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gossamer.models.blend.values.training import relearned
from gossamer.serving.fit import Fit
from gossamer.stored import Tree, from_tree


def fit_of(tree: Tree, homes: Mapping[str, str]) -> Fit[Any]:
    """A blend of a table learns again."""
    fit: Fit[Any] = from_tree(_without_groups(tree["fit"]), homes)
    if tree["fit"]["scorer"].get("frequencies") is None:
        return fit
    settings: Any = fit.settings
    old = fit.scorer
    return replace(fit, scorer=relearned(settings.vbpca, old.vbpca, old.train.seen, old.seen))


def _without_groups(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return list(map(_without_groups, node))
    if not isinstance(node, dict):
        return node
    node = {key: _without_groups(part) for key, part in node.items() if key != "frequencies"}
    grouped = {"Linear": ("center", "weights"), "Ridge": ("unexplained",)}
    return node | {name: node[name][0] for name in grouped.get(node.get("class"), ())}
