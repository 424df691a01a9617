"""The learner of a table's column: extremely randomised trees (Geurts, Ernst and Wehenkel 2006).

scikit-learn grows them. They are kept as plain arrays, so a saved fit answers without it.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.stored import Stored

_TREES, _BAG_SHARE = 48, 0.75
_FEATURE_SHARE, _MOST_FEATURES = 0.7, 16  # that are tried at a split
_LEAST_SPLIT = 4  # the rows that a node needs to split
_LEAVES = 500  # about the most that a tree has


@dataclass(frozen=True, eq=False)
class Forest(Stored):
    """Trees whose nodes lie in depth-first order, so that a left child follows its parent.

    A row goes `right` if its `feature` is above the `threshold`. At a leaf, `right` is negative,
    and its complement is a row of `values`.
    """

    roots: Annotated[Array, int, None]
    feature: Annotated[Array, int, "nodes"]
    threshold: Annotated[Array, "nodes"]
    right: Annotated[Array, int, "nodes"]
    values: Annotated[Array, None, "outputs"]

    @classmethod
    def of(cls, trees: list[Any]) -> Self:
        """Copy some of scikit-learn's trees."""
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        feature, threshold, right, values = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("feature", "threshold", "children_right", "value")
        )
        leaf = right < 0
        right = np.where(leaf, -np.cumsum(leaf, dtype=int), right + np.repeat(roots, sizes))
        nodes = (feature * ~leaf).astype("i2"), threshold.astype("f4"), right.astype("i4")
        return cls(roots, *nodes, values[leaf, :, 0].astype("f4"))

    def check(self) -> None:
        inner, count = np.flatnonzero(self.right >= 0), len(self.right)
        onward = (inner < self.right[inner]).all() and self.right.max() < count
        rooted = 0 <= self.roots.min() <= self.roots.max() < count
        if not (onward and rooted and ~self.right.min() < len(self.values)):
            raise ValueError("a tree has a branch that leads to no leaf")

    def __call__(self, features: Array) -> Array:
        """Return the mean of each row's leaves, shape (rows, outputs)."""
        node = np.repeat(self.roots, len(features))
        moving = np.arange(len(node))
        while len(moving := moving[self.right[node[moving]] >= 0]):
            at = node[moving]
            above = features[moving % len(features), self.feature[at]] > self.threshold[at]
            node[moving] = np.where(above, self.right[at], at + 1)
        leaves = ~self.right[node].reshape(len(self.roots), -1)
        return np.asarray(sum(self.values[leaf].astype(float) for leaf in leaves) / len(leaves))


def grown(features: Array, targets: Array, seed: list[int]) -> tuple[Forest, Array]:
    """Return a forest, and each row's mean over the trees that did not see it."""
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor

    rng, (count, width) = np.random.RandomState(np.random.MT19937(seed)), features.shape
    bags = np.arange(_TREES) < _BAG_SHARE * _TREES
    bags = bags[rng.random((count, _TREES)).argsort(axis=1)]
    settings = {
        "max_features": min(int(np.ceil(_FEATURE_SHARE * width)), _MOST_FEATURES),
        "min_samples_split": max(_LEAST_SPLIT, 2 * count // _LEAVES),
        "random_state": rng,
    }
    trees, unseen = [], np.zeros(targets.shape)
    with config_context(skip_parameter_validation=True):  # it takes longer than a small tree
        for bag in bags.T:
            tree = ExtraTreeRegressor(**settings)
            trees.append(tree.fit(features[bag], targets[bag], check_input=False).tree_)
            unseen[~bag] += trees[-1].value[trees[-1].apply(features[~bag]), :, 0]
    return Forest.of(trees), unseen / (~bags).sum(axis=1, keepdims=True)
