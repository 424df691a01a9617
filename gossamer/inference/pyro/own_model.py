"""A user's changed Pyro model after training, and running it at a draw from its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import pyro
import torch
from torch import Tensor

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.draws import Draw
from gossamer.inference.pyro.coding import Coding
from gossamer.inference.pyro.modules import EdgeModel, running, tensor
from gossamer.inference.pyro.sites import nodes_of
from gossamer.stored import UNSAVED, Stored

_NOT_MADE: Any = None  # a file holds no code, so the user's class has to make these again


@dataclass(frozen=True, eq=False)
class OwnModel(Stored):
    """A changed model, and what the stock posterior does not hold of its own.

    Attributes
    ----------
    model : EdgeModel
    coding : Coding
    owners : dict
        For each latent site, "user", "item" or "edge" if it has an entry for each, or else "all".
    kept : dict of ndarray, shape (draws, ...)
        Draws of the new sites, and after NUTS of the stock ones too. A site without any is drawn
        from its prior.
    tied : list of str
        The model's arrays that fit only the training users, and so rule out a fold-in.
    swept : bool
        Whether the compiled sweep can take it. It can then be run from its edges' f alone.
    name, numbers
        What a file holds in place of the model: its class's name, and its tensors.
    """

    model: Annotated[EdgeModel, UNSAVED] = _NOT_MADE
    coding: Annotated[Coding, UNSAVED] = _NOT_MADE
    owners: dict[str, str] = field(default_factory=dict)
    kept: dict[str, Array] = field(default_factory=dict)
    tied: Sequence[str] = ()
    swept: Annotated[bool, UNSAVED] = False
    name: str = ""
    numbers: dict[str, Array] = field(default_factory=dict)

    def state(self) -> dict[str, object]:
        numbers = {name: each.double().numpy() for name, each in sorted(self._state().items())}
        return super().state() | {"name": type(self.model).__name__, "numbers": numbers}

    @property
    def new(self) -> dict[str, Array]:
        """The draws of the sites that the stock model lacks."""
        return {name: draws for name, draws in self.kept.items() if name not in self.model.owners}

    @property
    def shared(self) -> dict[str, Array]:
        """The part of `new` that holds for any users."""
        return {name: draws for name, draws in self.new.items() if self.owners[name] != "user"}

    def sites(
        self, draw: Draw, posterior: Stored, number: int | None, unknown: tuple[str, ...] = ()
    ) -> dict[str, Tensor]:
        """Return all sites in the draw with this `number`; for None, the new ones' means.

        On the sides that are `unknown`, "user" or "item", every vertex is the unknown one.
        """
        rows = {
            side: np.full(len(vertices) - 1, -1) if side in unknown else slice(-1)
            for side, vertices in (("user", draw.users), ("item", draw.items))
        }
        known = Draw(draw.users[rows["user"]], draw.items[rows["item"]], draw.weights[rows["user"]])
        values = self.model.sites(known, posterior)
        # A chain's own draws of the stock sites drift away from the basis of the other vertices.
        for name, draws in (self.new if unknown or number is None else self.kept).items():
            if self.owners[name] not in unknown:
                values[name] = draws.mean(axis=0) if number is None else draws[number % len(draws)]
        values |= {n: one for n, one in draw.sites.items() if self.owners[n] not in unknown}
        return {name: tensor(value) for name, value in values.items()}

    def run(
        self, sites: dict[str, Tensor], user: Array, item: Array, f: Array | None
    ) -> dict[str, Any]:
        """Return the trace in which the model draws some pairs' values, given its latent sites."""
        with self.model.taking(f):
            return nodes_of(pyro.condition(self.model, sites), pairs=(user, item))

    def of(self, *whose: str) -> set[str]:
        """Return the names of the sites that have one of these owners."""
        return {name for name, owner in self.owners.items() if owner in whose}

    def for_users(self, posterior: Stored, seen: Interactions) -> "OwnModel":
        """Return the model of other users, whose own sites have no draws yet."""
        if self.tied:
            raise GossamerError(
                f"This model cannot take new users: it holds {', '.join(self.tied)} for each "
                "user or edge of its training data. What differs by user must be a latent site."
            )
        edges = seen.without_passes(keep_ids=True)
        model = self.model.for_users(posterior, edges, self.coding.encode(edges.values))
        with running(0, "cpu"):
            drawn = nodes_of(model, pairs=([0], [0]))
        for name in self.of("user") & drawn.keys():
            if model.n_users not in drawn[name]["value"].shape:
                raise GossamerError(
                    f"This model cannot take new users: the size of {name!r} is fixed. Take it "
                    "from self.n_users each time that the site is drawn."
                )
        return replace(self, model=model, kept=self.shared)

    def _state(self) -> dict[str, Tensor]:
        state, data = self.model.state_dict(), {"edge_user", "edge_item", "edge_value"}
        return {name: state[name] for name in state.keys() - data}

    def around(self, model: EdgeModel, coding: Coding, swept: bool) -> "OwnModel":
        """Put the saved numbers into a model that the user's class has just made."""
        own = replace(self, model=model, coding=coding, swept=swept, numbers={})
        saved = self.numbers
        shapes = {name: tuple(values.shape) for name, values in own._state().items()}
        if differing := shapes.items() ^ {name: each.shape for name, each in saved.items()}.items():
            raise GossamerError(
                f"{type(model).__name__} is not the {self.name} that was saved: they differ "
                f"in {', '.join(sorted({name for name, _ in differing}))}."
            )
        model.load_state_dict({n: torch.tensor(each) for n, each in saved.items()}, strict=False)
        model.trained = True
        return own
