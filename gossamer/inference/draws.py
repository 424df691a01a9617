"""Draws from a guide or a chain, without torch. They are on the first axis."""

from dataclasses import dataclass

from gossamer.arrays import Array
from gossamer.io.archive import Record, Tree


@dataclass(frozen=True, eq=False)
class Draws:
    """Joint draws of some users and some items, one chain after another.

    Attributes
    ----------
    users, items : ndarray, shape (draws, n, rank + 1)
        Factors and then the bias, or affinities and then the popularity.
    weights : ndarray, shape (draws, users)
        The users' noise weights, which are 1 in a model that has none.
    diverging : ndarray of bool, shape (chains, draws in each), or None
        For draws from NUTS, which transitions diverged.
    """

    users: Array
    items: Array
    weights: Array
    diverging: Array | None = None

    def take(self, users: Array, items: Array) -> "Draws":
        parts = self.users[:, users], self.items[:, items], self.weights[:, users]
        return Draws(*parts, self.diverging)

    def saved(self) -> Tree:
        vertices = {"users": self.users, "items": self.items}
        return vertices | {"weights": self.weights, "diverging": self.diverging}

    @classmethod
    def restore(cls, record: Record, n_users: int, n_items: int, rank: int) -> "Draws":
        diverging = record.array("diverging", None, None, kinds="i")
        users = record.array("users", diverging.size, n_users, rank + 1)
        items = record.array("items", diverging.size, n_items, rank + 1)
        return cls(users, items, record.array("weights", diverging.size, n_users), diverging)
