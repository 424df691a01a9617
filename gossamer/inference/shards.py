"""Where the users' part of a fit lives: in one shard here, or in many on a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from gossamer.arrays import Array

Held = TypeVar("Held")
Held_co = TypeVar("Held_co", covariant=True)
Made = TypeVar("Made")


class Shards(Protocol[Held_co]):
    """One object for each group of users. Other shards among `arguments` give their own object."""

    def apply(self, step: Callable[..., Any], *arguments: object) -> Any:
        """Run `step(shard, *arguments)`, which may change the shard; return the results' sum.

        A result is a number, an array, or a tuple of those, which is summed by position.
        """

    def gather(self, read: Callable[..., Any], *arguments: object) -> list[Any]:
        """Return `read(shard, *arguments)` of every shard."""

    def join(self, read: Callable[..., Any], *arguments: object) -> tuple[Array, ...]:
        """Return the arrays that `read` gives, with a row for every user, in the users' order."""

    def derive(self, make: Callable[..., Made], *arguments: object) -> "Shards[Made]":
        """Return the shards that `make(shard, *arguments)` builds, each where its users are."""

    def numbered(self, step: Callable[..., None], *arguments: object) -> None:
        """Run `step(shard, its number, *arguments)`."""


@dataclass
class Local(Generic[Held]):
    """All users in one shard, in this process."""

    shard: Held

    def apply(self, step: Callable[..., Any], *arguments: object) -> Any:
        return step(self.shard, *(a.shard if isinstance(a, Local) else a for a in arguments))

    def gather(self, read: Callable[..., Any], *arguments: object) -> list[Any]:
        return [self.apply(read, *arguments)]

    def join(self, read: Callable[..., Any], *arguments: object) -> tuple[Array, ...]:
        return tuple(self.apply(read, *arguments))

    def derive(self, make: Callable[..., Made], *arguments: object) -> Shards[Made]:
        return Local(self.apply(make, *arguments))

    def numbered(self, step: Callable[..., None], *arguments: object) -> None:
        self.apply(step, 0, *arguments)
