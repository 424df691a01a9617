"""Sparse and dense exchangeable graphs."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gossamer.arrays import Array
from gossamer.data.ids import Ids
from gossamer.data.interactions import Interactions
from gossamer.errors import GossamerError, require_choice, require_count, require_positive
from gossamer.memory import require_memory
from gossamer.models.ggp.process import GGP, require_sigma
from gossamer.models.simulate.atoms import Atoms, Envelope


@dataclass(frozen=True, eq=False)
class SideTruth:
    """The parameters of the users, or of the items. A vertex's id is its row.

    Attributes
    ----------
    prior : GGP or None
        None for `graphon`.
    popularity : ndarray, shape (n,)
    affinity : ndarray, shape (n, K)
    """

    prior: GGP | None
    popularity: Array
    affinity: Array

    @property
    def weights(self) -> Array:
        """Popularity times affinity, shape (n, K). The dot product across a pair is its rate."""
        return np.asarray(self.popularity[:, None] * self.affinity)


@dataclass(frozen=True, eq=False)
class GraphTruth:
    """The parameters behind a simulated graph."""

    users: SideTruth
    items: SideTruth


def graphex(
    sigma_users: float = 0.2,
    sigma_items: float = 0.2,
    size_users: float = 400,
    size_items: float = 400,
    rank: int = 10,
    kind: Literal["counts", "binary"] = "counts",
    seed: int = 0,
    *,
    tau_users: float = 1.0,
    tau_items: float = 1.0,
    shape_users: float = 0.1,
    shape_items: float = 0.1,
    rate_users: float | None = None,
    rate_items: float | None = None,
    return_truth: bool = False,
) -> Any:
    """Draw a graph from the sparse NMF's prior.

    With the default taus and rates, it has about ``rank * size_users * size_items`` events.

    Parameters
    ----------
    sigma_users, sigma_items : float
        Below 1. From 0 up that side is sparse; below 0 it has finitely many vertices.
    size_users, size_items : float
        How much of each process is observed. That side's vertices grow in proportion.
    rank : int
    kind : {"counts", "binary"}
    seed : int
    tau_users, tau_items : float
        A larger one makes every vertex of that side less popular.
    shape_users, shape_items, rate_users, rate_items : float
        Of the gamma affinities. A rate equals its shape by default, which gives a mean of 1.
    return_truth : bool

    Returns
    -------
    Interactions, or (Interactions, GraphTruth)
    """
    rng = _generator(rank, kind, seed)
    users = _prior("users", sigma_users, tau_users, size_users, shape_users, rate_users)
    items = _prior("items", sigma_items, tau_items, size_items, shape_items, rate_items)
    _require_room(rank * users.mean_mass * items.mean_mass, 0)
    envelopes = Envelope(users, items, rank), Envelope(items, users, rank)
    _require_room(0, rank * sum(envelope.expected.sum() for envelope in envelopes))
    return _connect(envelopes[0].draw(rng), envelopes[1].draw(rng), kind, rng, return_truth)


def graphon(
    n_users: int = 1000,
    n_items: int = 1000,
    mean_rate: float = 0.05,
    rank: int = 10,
    kind: Literal["counts", "binary"] = "binary",
    seed: int = 0,
    *,
    shape: float = 0.3,
    return_truth: bool = False,
) -> Any:
    """Draw a dense exchangeable graph: its density does not depend on its size.

    Every vertex has independent gamma features, and a pair's rate is their dot product.

    Parameters
    ----------
    n_users, n_items : int
        Those that get no edge are left out.
    mean_rate : float
        A pair's expected number of events. When small, it is about the density.
    rank, kind, seed, return_truth
        As for `graphex`.
    shape : float
        Of the features.

    Returns
    -------
    Interactions, or (Interactions, GraphTruth)
    """
    rng = _generator(rank, kind, seed)
    require_count("n_users", n_users)
    require_count("n_items", n_items)
    require_positive("mean_rate", mean_rate)
    require_positive("shape", shape)
    _require_room(mean_rate * n_users * n_items, rank * (n_users + n_items))
    users, items = (
        Atoms(np.full(n, (mean_rate / rank) ** 0.5), rng.gamma(shape, 1 / shape, (rank, n)))
        for n in (n_users, n_items)
    )
    return _connect(users, items, kind, rng, return_truth)


def _generator(rank: int, kind: str, seed: int) -> np.random.Generator:
    require_count("rank", rank)
    require_count("seed", seed, least=0)
    require_choice("kind", kind, ("counts", "binary"))
    return np.random.default_rng(seed)


def _prior(
    side: str, sigma: float, tau: float, size: float, shape: float, rate: float | None
) -> GGP:
    require_sigma(f"sigma_{side}", sigma)
    rate = shape if rate is None else rate
    for name, value in (("tau", tau), ("size", size), ("shape", shape), ("rate", rate)):
        require_positive(f"{name}_{side}", value)
    return GGP(sigma, tau, size, shape, rate)


def _require_room(events: float, affinities: float) -> None:
    require_memory(64 * events + 16 * affinities, "This graph", "Lower the sizes or the rank.")


def _connect(
    users: Atoms, items: Atoms, kind: str, rng: np.random.Generator, return_truth: bool
) -> Any:
    """Draw each component's number of events, and then their two ends independently."""
    events = rng.poisson(users.mass * items.mass)
    if not events.any():
        raise GossamerError("The simulated graph has no edges. Raise the sizes.")
    components = np.repeat(np.arange(len(events), dtype=np.int32), events)
    codes, ids, drawn = [], [], []
    for atoms, order in ((users, np.asarray), (items, rng.permutation)):
        ends = np.concatenate([order(atoms.ends(k, count, rng)) for k, count in enumerate(events)])
        dust = np.flatnonzero(ends == len(atoms.popularity))
        ends[dust] += np.arange(len(dust))
        # Shuffled, so that an id says nothing of popularity.
        seen = rng.permutation(np.flatnonzero(np.bincount(ends)))
        code = np.empty(seen.max() + 1, np.int32)
        code[seen] = np.arange(len(seen))
        codes.append(code[ends])
        ids.append(Ids(np.arange(len(seen))))
        drawn.append((atoms, components[dust], seen))
    values = np.ones(len(components))
    data = Interactions.from_codes(ids[0], ids[1], codes[0], codes[1], values, "counts")
    data = data.binary() if kind == "binary" else data
    return (data, GraphTruth(*(_truth(*side, rng) for side in drawn))) if return_truth else data


def _truth(atoms: Atoms, dust: Array, seen: Array, rng: np.random.Generator) -> SideTruth:
    listed = atoms.with_dust(dust, rng)
    return SideTruth(atoms.prior, listed.popularity[seen], listed.affinity.T[seen])
