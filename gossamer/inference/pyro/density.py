"""A Pyro model's log density, as a function of one vector of unconstrained numbers."""

from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Transform, biject_to

from gossamer.arrays import Array
from gossamer.inference.pyro.modules import EdgeModel, array, running, tensor

_PRIOR_DRAWS, _JITTER = 31, 0.01  # the jitter moves a product of new sites off its saddle


class Evaluation(NamedTuple):
    """The log density, and its terms for each edge.

    If they were asked for, `gradient` is that of the vector, and `slopes` that of each edge's f.
    """

    total: float
    edges: Array
    gradient: Array
    slopes: Array


class _Scoring(Messenger):
    """Gives sites their values, from `free` numbers or as `given`, and takes each one's term."""

    def __init__(self, free: dict[str, Tensor], given: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.free, self.given = free, given
        self.transforms: dict[str, Transform] = {}
        self.terms: dict[str, Tensor] = {}
        self.edges: list[Tensor] = []

    def _pyro_sample(self, msg: Any) -> None:
        if (name := msg["name"]) in self.given:
            msg["value"] = self.given[name]
        elif name in self.free:
            onto = self.transforms[name] = biject_to(msg["fn"].support)
            msg["value"] = onto(self.free[name])
            self.terms[f"{name} volume"] = onto.log_abs_det_jacobian(self.free[name], msg["value"])

    def _pyro_post_sample(self, msg: Any) -> None:
        if not (site_is_subsample(msg) or msg["infer"].get("_deterministic")):
            term = scale_and_mask(msg["fn"].log_prob(msg["value"]), msg["scale"], msg["mask"])
            self.terms[msg["name"]] = term
            self.edges += [term] * any(plate.name == "edges" for plate in msg["cond_indep_stack"])


class _Starting(_Scoring):
    """Frees the sites with some `names`, at their `given` values or else amid their priors."""

    def __init__(self, names: Container[str], given: Mapping[str, Tensor]) -> None:
        super().__init__({}, given)
        self.names = names

    def _pyro_sample(self, msg: Any) -> None:
        if (name := msg["name"]) in self.names:
            law, inverse = msg["fn"], biject_to(msg["fn"].support).inv
            if name in self.given:
                free = inverse(self.given[name])
            else:
                free = inverse(law.sample((_PRIOR_DRAWS,))).median(0).values
                with suppress(NotImplementedError):
                    free = torch.where((mean := inverse(law.mean)).isfinite(), mean, free)
                free = free + _JITTER * torch.randn_like(free)
            self.free[name] = free.double()
        super()._pyro_sample(msg)

    def _pyro_post_sample(self, msg: Any) -> None:
        pass


def terms_of(model: EdgeModel, given: Mapping[str, Tensor], f: Array | None) -> dict[str, Array]:
    """Return each site's terms of the log density."""
    with torch.no_grad(), model.taking(f), _Scoring({}, given) as scoring:
        model()
    return {name: array(term) for name, term in scoring.terms.items()}


class Density:
    """The vector has some latent sites, and then some parameters. Other sites are `given`.

    Parameters
    ----------
    model : EdgeModel
    names : collection of str
        The sites, which begin at their values in `given` if that has them.
    given : dict of ndarray
    f : ndarray or None
        Any terms of the edges, if calls will give those in place of the vertices.
    parameters : dict of Tensor
        Unconstrained ones of the model. Each call writes them.
    """

    def __init__(
        self,
        model: EdgeModel,
        names: Container[str],
        given: Mapping[str, Array] | Mapping[str, Tensor],
        f: Array | None,
        parameters: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.model, self.parameters = model, dict(parameters or {})
        values = {name: tensor(value) for name, value in given.items()}
        with running(0, "cpu"), torch.no_grad(), model.taking(f), _Starting(names, values) as first:
            model()
        self.given = {name: value for name, value in values.items() if name not in first.free}
        parts = first.free | self.parameters
        ends = np.cumsum([0, *(part.numel() for part in parts.values())])
        self.places = {
            name: np.arange(*ends[at : at + 2]).reshape(part.shape)
            for at, (name, part) in enumerate(parts.items())
        }
        """Where the entries of each site and parameter are in the vector."""
        self.sites, self._transforms = list(first.free), first.transforms
        self.start = np.concatenate([[], *(array(part).ravel() for part in parts.values())])

    def values(self, vectors: Array) -> dict[str, Array]:
        """Return the sites in a vector, or in each of some. Supports are as in the last call."""
        with torch.no_grad():
            return {
                name: array(onto(tensor(vectors[..., self.places[name]])))
                for name, onto in self._transforms.items()
            }

    def __call__(self, vector: Array, f: Array | None, gradient: bool = False) -> Evaluation:
        with self.model.taking(f) as terms, torch.set_grad_enabled(gradient):
            parts = {name: tensor(vector[at]) for name, at in self.places.items()}
            for name, parameter in self.parameters.items():
                parameter.data.copy_(parts.pop(name))
            inputs = [*parts.values(), *self.parameters.values()]
            inputs += [] if terms is None else [terms]
            for one in inputs:
                one.requires_grad_()
            with _Scoring(parts, self.given) as scoring:
                self.model()
            total = torch.stack([term.sum() for term in scoring.terms.values()]).sum()
            slopes = [np.zeros(0)]
            if gradient:
                found = torch.autograd.grad(total, inputs, materialize_grads=True)
                slopes = [np.nan_to_num(one.numpy().ravel(), posinf=0, neginf=0) for one in found]
        self._transforms = scoring.transforms
        edges = sum(scoring.edges[1:], scoring.edges[0]).numpy(force=True)
        by_edge = np.zeros(0) if f is None else slopes.pop()
        value = float(np.nan_to_num(total.item(), nan=-np.inf, neginf=-np.inf))
        return Evaluation(value, edges, np.concatenate([[], *slopes]), by_edge)
