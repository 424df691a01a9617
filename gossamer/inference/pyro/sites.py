"""Finding what a user has added to a Pyro model, and giving new latent sites a guide."""

import re
from collections.abc import Callable, Container, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import biject_to, constraints

from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.inference.pyro.modules import EdgeModel, LocalModule, Pairs, array, tensor

# A new site's guide begins narrow, at the median of a few draws from its prior.
_PRIOR_DRAWS, _FIRST_SCALE = 31, 0.1


class _InFloat64(Messenger):
    """A prior with plain numbers draws float32, whose rounding can push a chance above 1."""

    def _pyro_post_sample(self, msg: Any) -> None:
        if isinstance(msg["value"], Tensor) and msg["value"].dtype == torch.float32:
            msg["value"] = msg["value"].double()


def nodes_of(program: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Run a model or a guide once, without gradients, and return its sites by name."""
    with torch.no_grad():
        return dict(pyro.poutine.trace(_InFloat64()(program)).get_trace(*args, **kwargs).nodes)


def latent(nodes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: site
        for name, site in nodes.items()
        if site["type"] == "sample" and not site["is_observed"] and not site_is_subsample(site)
    }


def parameters_of(program: Callable[..., Any]) -> list[Tensor]:
    """Return the unconstrained tensors behind the `pyro.param` sites of a model or a guide."""
    program()  # an autoguide makes its parameters at the first call
    sites = pyro.poutine.trace(program, param_only=True).get_trace().nodes.values()
    return list({id(leaf := _leaf(site)): leaf for site in sites}.values())


def _leaf(site: Mapping[str, Any]) -> Tensor:
    value: Any = site["value"]
    leaf: Tensor = value.unconstrained() if hasattr(value, "unconstrained") else value
    return leaf


def adopt_parameters(module: LocalModule) -> None:
    """Turn a module's `pyro.param` statements into attributes, which are trained and saved."""
    store, own = pyro.get_param_store(), {id(parameter) for parameter in module.parameters()}
    before = set(store.keys())
    for name, site in nodes_of(module).items():
        if site["type"] != "param" or name not in store or id(_leaf(site)) in own:
            continue
        if hasattr(module, attribute := re.sub(r"\W", "_", name)):
            raise GossamerError(f"pyro.param({name!r}) has the name of an attribute. Rename it.")
        constraint = store.get_state()["constraints"][name]  # a later statement may not repeat it
        setattr(module, attribute, PyroParam(site["value"].detach().double().clone(), constraint))
        module.adopted[name] = attribute
    for name in set(store.keys()) - before:
        del store[name]


def attributes(model: EdgeModel) -> dict[str, Any]:
    """Return all that a model and its parts hold, by its path."""
    found: dict[str, Any] = {}
    for path, part in model.named_modules():
        own = vars(part) | part._parameters | part._buffers | getattr(part, "_pyro_samples", {})
        found |= {path: part} | {f"{path}.{name}": value for name, value in own.items()}
    return found


def is_changed(model: EdgeModel, stock: EdgeModel) -> bool:
    """Return whether a model differs from the stock one by more than its learned values."""
    mine, theirs = ({path: type(v) for path, v in attributes(m).items()} for m in (model, stock))
    return mine != theirs or not np.array_equal(array(model.edge_value), array(stock.edge_value))


def tied_to_users(model: EdgeModel, stock: EdgeModel) -> list[str]:
    """Return the names of the added arrays that have an entry for each training user or edge."""
    lengths, known = {model.n_users, len(model.edge_user)} - {model.n_items}, attributes(stock)
    before = attributes(model)
    nodes_of(model)  # what a run sets anew, such as a site's value, is no part of the model
    return [
        path.lstrip(".").removesuffix("_unconstrained")
        for path, value in attributes(model).items()
        if path not in known and value is before.get(path)
        if isinstance(value, Tensor | np.ndarray) and lengths & {*value.shape}
    ]


def owner(site: dict[str, Any], model: EdgeModel) -> str:
    """Return "user", "item" or "edge" if a site has an entry for each of those, or else "all"."""
    plates, shape = [plate.name for plate in site["cond_indep_stack"]], site["value"].shape
    if "edges" in plates:
        return "edge"
    # With as many users as items, only the names can tell.
    if model.n_items in shape and "item" in " ".join([site["name"], *plates]):
        return "item"
    return "user" if model.n_users in shape else "item" if model.n_items in shape else "all"


class _Site(NamedTuple):
    """`axis` is the one that a minibatch of users selects from, if there is one."""

    name: str
    support: constraints.Constraint
    plates: list[tuple[str, int]]
    batch_axes: int
    per_edge: bool
    axis: int | None


class NewSites(LocalModule):
    """A guide for the latent sites of a `program` that another guide does not sample.

    Each number is normal, and is then mapped to its site's support. `start` may hold earlier draws.
    """

    def __init__(
        self,
        program: Callable[..., Any],
        model: EdgeModel,
        guide: Callable[..., Any],
        start: dict[str, Array] | None = None,
    ) -> None:
        super().__init__("new_sites")
        covered, self.n_users = latent(nodes_of(guide)), model.n_users
        missing = {n: site for n, site in latent(nodes_of(program)).items() if n not in covered}
        self.sites = [self._described(site, program, model) for site in missing.values()]
        for number, (name, site) in enumerate(missing.items()):
            earlier = (start or {}).get(name)
            draws = site["fn"].sample((_PRIOR_DRAWS,)) if earlier is None else tensor(earlier)
            free = biject_to(site["fn"].support).inv(draws).double().cpu()
            loc = free.median(0).values
            scale = torch.full_like(loc, _FIRST_SCALE) if earlier is None else free.std(0) + 1e-6
            setattr(self, f"loc_{number}", PyroParam(loc))
            setattr(self, f"scale_{number}", PyroParam(scale, constraints.positive))

    @staticmethod
    def _described(site: dict[str, Any], program: Callable[..., Any], model: EdgeModel) -> _Site:
        name, support, axis = site["name"], site["fn"].support, None
        if (whose := owner(site, model)) == "user" and program is model:
            some = nodes_of(model, model.edge_user[:1])[name]["value"].shape
            axis = next((at for at, n in enumerate(site["value"].shape) if n != some[at]), None)
        plates = [(plate.name, plate.dim) for plate in site["cond_indep_stack"] if plate.vectorized]
        return _Site(name, support, plates, len(site["fn"].batch_shape), whose == "edge", axis)

    def forward(self, users: Tensor | None = None, pairs: Pairs | None = None) -> dict[str, Tensor]:
        drawn = {}
        for number, site in enumerate(self.sites):
            if site.per_edge and pairs is not None:
                continue  # other pairs draw theirs from the prior
            loc, scale = getattr(self, f"loc_{number}"), getattr(self, f"scale_{number}")
            with ExitStack() as stack:
                for name, dim in site.plates:
                    stack.enter_context(pyro.plate(name, dim=dim))
                if users is not None and site.axis is not None:
                    loc, scale = (each.index_select(site.axis, users) for each in (loc, scale))
                    stack.enter_context(pyro.poutine.scale(scale=self.n_users / len(users)))
                normal = dist.Normal(loc, scale).to_event(loc.dim() - site.batch_axes)
                guide = dist.TransformedDistribution(normal, biject_to(site.support).with_cache())
                drawn[site.name] = pyro.sample(site.name, guide)
        return drawn


def draws_of(guide: Callable[..., Any], count: int, names: Container[str]) -> dict[str, Array]:
    """Return `count` draws of those latent sites of a guide that have one of the `names`."""
    traces = (latent(nodes_of(guide)) for _ in range(count))
    runs = [{n: array(site["value"]) for n, site in run.items() if n in names} for run in traces]
    return {name: np.stack([run[name] for run in runs]) for name in runs[0]}
