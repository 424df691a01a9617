"""What the Pyro models and guides share: local parameters, the edges, and minibatches."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from typing import Any, ClassVar, Self, TypeAlias, cast

import numpy as np
import pyro
import torch
from numpy.typing import ArrayLike
from pyro.nn import PyroModule, PyroParam
from torch import Tensor
from torch.distributions import constraints

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError, require_count
from gossamer.inference.draws import Draw
from gossamer.threads import pyro_lock, serial_blas, thread_count

Pairs: TypeAlias = tuple[ArrayLike | Tensor, ArrayLike | Tensor]
"""The codes of some pairs' users, and of their items."""


def tensor(values: ArrayLike) -> Tensor:
    """Copy numbers to float64: in float32, gamma draws of a small shape underflow."""
    return torch.tensor(np.asarray(values, np.float64, order="C"))


def parameter(values: ArrayLike, constraint: constraints.Constraint = constraints.real) -> Tensor:
    """Return what becomes a learned tensor once it is an attribute of a `LocalModule`."""
    return cast(Tensor, PyroParam(tensor(values), constraint))


def array(values: Tensor) -> Array:
    return np.array(values.detach().cpu().numpy(), np.float64)


def rows_of(values: Tensor, rows: Tensor | None) -> Tensor:
    """Return some vertices' rows of a parameter, or all of them."""
    return values if rows is None else values.index_select(0, rows)


def _store_for(modules: tuple[object, ...]) -> AbstractContextManager[Any]:
    """Give an autoguide an empty store, or it would take the parameters of an earlier one."""
    foreign = any(isinstance(m, PyroModule) and not isinstance(m, LocalModule) for m in modules)
    return pyro.get_param_store().scope() if foreign else nullcontext()


@contextmanager
def running(seed: int, device: str, *modules: object) -> Iterator[torch.device]:
    """Take this thread's turn with Pyro, move modules to a device, and seed torch.

    The caller's random state is left as it was.
    """
    require_count("seed", seed, least=0)
    try:
        place = torch.zeros(1, dtype=torch.float64, device=device).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise GossamerError(f"torch cannot use device={device!r}: {cause}") from error
    gpus = [place] if place.type == "cuda" else []
    with pyro_lock(), torch.random.fork_rng(gpus), serial_blas(), _store_for(modules):
        if torch.get_num_threads() > thread_count():  # torch was loaded after they were set
            torch.set_num_threads(thread_count())
        for module in modules:
            if isinstance(module, torch.nn.Module):
                module.to(place)
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.default_generators[place.index].manual_seed(seed)
        with pyro.validation_enabled(False):
            yield place


def _local(parameters: bool) -> AbstractContextManager[None]:
    return pyro.settings.context(module_local_params=parameters)


class LocalModule(PyroModule):
    """A `PyroModule` whose parameters are its own, and never enter the global parameter store.

    Attributes
    ----------
    adopted : dict
        For each name in a `pyro.param` statement that `refine` found, the attribute that holds it.
    """

    def __init__(self, name: str = "") -> None:
        with pyro_lock(), _local(True):
            super().__init__(name)
        self.adopted: dict[str, str] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Entered under the setting, the context would swap the global store out. That detaches the
        # parameters of an autoguide from it, and hides those of `pyro.param` from `refine`.
        with pyro_lock(), _local(False), self._pyro_context, _local(True):
            if not self.adopted:
                return super().__call__(*args, **kwargs)
            values = {name: getattr(self, attribute) for name, attribute in self.adopted.items()}
            with pyro.poutine.substitute(data=values):
                return super().__call__(*args, **kwargs)

    def copy(self) -> Self:
        """Return a copy on the CPU, which further training leaves alone."""
        with pyro_lock():
            # A run may leave a site's value in an attribute, and torch will not copy its graph.
            held = (value for part in self.modules() for value in vars(part).values())
            detached = {id(v): v.detach() for v in held if isinstance(v, Tensor) and not v.is_leaf}
            return deepcopy(self, detached).cpu()

    def hold(self, **constants: ArrayLike) -> None:
        """Keep arrays as tensors that follow the module from one device to another."""
        for name, values in constants.items():
            held = self._buffers.get(name)
            self.register_buffer(name, tensor(values) if held is None else tensor(values).to(held))


class EdgeModel(LocalModule):
    """A model of the values on a graph's edges.

    ``model()`` observes every edge. ``model(users)`` observes the edges of the users with those
    distinct codes, scaled so that a uniform sample of users gives an unbiased ELBO.
    ``model(pairs=(user, item))`` observes nothing, and draws the site "value" for those pairs.

    Attributes
    ----------
    pair_user, pair_item : Tensor, shape (pairs,)
        Within `distribution`, the codes of the pairs that it is asked about.
    """

    owners: ClassVar[dict[str, str]]
    """For each of the stock model's latent sites, "user" or "item" if it has a row for each."""

    def __init__(self, data: Interactions, values: Array) -> None:
        super().__init__("model")
        self.trained = False
        self.pair_user: Tensor | None = None
        self.pair_item: Tensor | None = None
        self.given_f: Tensor | None = None
        self._observe(data, tensor(values))

    def _observe(self, data: Interactions, values: Tensor) -> None:
        self.n_users, self.n_items = data.n_users, data.n_items
        self.register_buffer("edge_user", torch.tensor(data.user_codes, dtype=torch.int64))
        self.register_buffer("edge_item", torch.tensor(data.item_codes, dtype=torch.int64))
        self.register_buffer("edge_value", values)

    def for_users(self, posterior: Any, data: Interactions, values: Array) -> Self:
        """Return a copy that models the users of a fold-in, and observes `values` on its edges."""
        model = self.copy()
        model._observe(data, tensor(values).to(self.edge_value))
        return model

    @abstractmethod
    def sites(self, draw: Draw, posterior: Any) -> dict[str, Array]:
        """Return the values of the stock latent sites in a draw of the known vertices."""

    @contextmanager
    def taking(self, f: Array | None) -> Iterator[Tensor | None]:
        """Run with these terms of the edges, and without the vertices that would give them."""
        with pyro_lock(), pyro.validation_enabled(False):
            self.given_f = None if f is None else tensor(f)
            try:
                yield self.given_f
            finally:
                self.given_f = None

    def closed_form_sds(self, posterior: Any) -> dict[str, Array]:
        """Return the posterior sds of the sites of which `sites` gives only the means."""
        return {}

    def check(self, nodes: dict[str, Any]) -> None:
        """Refuse a change that this model cannot bear, given a trace that draws some pairs."""

    def hide(self, sites: dict[str, Tensor], hidden: Array) -> dict[str, Tensor]:
        """Return sites under which users pay nothing for missing the items of a mask."""
        return sites

    @property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """The codes at both ends of every edge."""
        return self.edge_user, self.edge_item

    @contextmanager
    def edges(
        self, users: Tensor | None, pairs: Pairs | None
    ) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        """Enter the plate "edges". Yield each one's place among `users`, its item and its value."""
        for part in self.modules():  # a `PyroSample` first read in the plate would be one per edge
            for name in getattr(part, "_pyro_samples", ()):
                getattr(part, name)
        user, item, value, scale = *self.pairs, self.edge_value, 1.0
        if pairs is not None:
            (user, item), value = self._checked(pairs, users), None
        elif users is not None:
            places = user.new_full((self.n_users,), -1)
            places[users] = torch.arange(len(users), device=user.device)
            kept = places[user] >= 0
            user, item, value = places[user[kept]], item[kept], value[kept]
            # The plate's own scale, all edges over these, would be biased: degrees differ.
            scale = self.n_users / len(users)
            if not len(user):  # a plate cannot be empty
                user, item, value = user.new_zeros(1), self.edge_item[:1], self.edge_value[:1]
                scale = torch.finfo(value.dtype).tiny
        self.pair_user, self.pair_item = user if users is None else users[user], item
        try:
            with pyro.plate("edges", len(user), dim=-1), pyro.poutine.scale(scale=scale):
                yield user, item, value
        finally:
            self.pair_user = self.pair_item = None

    def _checked(self, pairs: Pairs, users: Tensor | None) -> tuple[Tensor, Tensor]:
        if users is not None:
            raise GossamerError("Give a minibatch of users, or pairs to draw, but not both.")
        user, item = (torch.as_tensor(codes).to(self.edge_user) for codes in pairs)
        if ((user < 0) | (user >= self.n_users) | (item < 0) | (item >= self.n_items)).any():
            raise GossamerError("pairs must hold codes of users and items that the fit knows.")
        return user, item


class Guide(LocalModule):
    """A mean-field guide whose parameters are those of coordinate ascent."""

    def __init__(self) -> None:
        super().__init__("guide")

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        with pyro_lock():
            super().__call__(*args, **kwargs)
            if "new_sites" in self._modules:  # which `refine` adds, if a model has any
                self.new_sites(*args, **kwargs)

    @abstractmethod
    def draw_users(self) -> object:
        """Sample the users' sites alone."""

    @abstractmethod
    def settled(self) -> list[Tensor]:
        """Return the parameters that `settle` sets, which need no gradient steps."""

    @abstractmethod
    def settle(self, model: Any) -> None:
        """Move the few global parameters that have a closed form to it."""

    @abstractmethod
    def posterior(self, model: Any) -> Any:
        """Return these parameters and the model's as arrays."""
