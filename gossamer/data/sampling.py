"""Random subgraphs and cores."""

import numpy as np
import pandas as pd

from gossamer.arrays import Array, splitmix
from gossamer.data.ids import Ids
from gossamer.data.interactions import Interactions
from gossamer.errors import GossamerError, require_count
from gossamer.threads import spans

# Under one seed, draws for different purposes are independent only if their streams differ.
SPLIT_USERS, SPLIT_ITEMS, _THINNED_EDGES, SPLIT_EDGES = range(4)
_SAMPLED_USERS, _SAMPLED_ITEMS = 11, 12


def uniforms(keys: Array, seed: int, stream: int) -> Array:
    """Return a number in [0, 1) for each integer key, which depends on no other key."""
    require_count("seed", seed, least=0)
    salts = np.random.SeedSequence([seed, stream]).generate_state(2, np.uint64)
    bits = splitmix(splitmix(keys.astype(np.uint64) + salts[0]) + salts[1])
    return np.asarray((bits >> np.uint64(11)) * 2.0**-53)


def id_keys(ids: Ids) -> Array:
    """Return a 64-bit key for each id: the integer itself, or a hash of other text."""
    integers = ids.integer_count()
    texts = pd.util.hash_array(ids.values[integers:].astype(object), categorize=False)
    return np.append(ids.values[:integers].astype(np.int64).view(np.uint64), texts)


def id_uniforms(ids: Ids, seed: int, stream: int) -> Array:
    """Return a number in [0, 1) for each id, which depends on no other id."""
    return uniforms(id_keys(ids), seed, stream)


def _share(p: float) -> float:
    if not 0 < p <= 1:
        raise GossamerError(f"p must be above 0 and at most 1, not {p!r}.")
    return p


def sample_users(data: Interactions, p: float, seed: int = 0) -> Interactions:
    """Keep each user with probability `p`, and drop the items that are left without an edge."""
    return data.select(id_uniforms(data.users, seed, _SAMPLED_USERS)[data.user_codes] < _share(p))


def sample_items(data: Interactions, p: float, seed: int = 0) -> Interactions:
    """Keep each item with probability `p`, and drop the users who are left without an edge."""
    return data.select(id_uniforms(data.items, seed, _SAMPLED_ITEMS)[data.item_codes] < _share(p))


def edge_uniforms(data: Interactions, seed: int, stream: int) -> Array:
    """Return a number in [0, 1) for each edge, which depends on its two ids alone.

    The labels of one cell of a table share theirs: held out apart, each would give the rest away.
    """
    users, items = splitmix(id_keys(data.users) + np.uint64(1)), id_keys(data.items)
    for coding in (coding for coding in data.schema.codings if coding.split):
        labels = data.items.codes(coding.items)
        items[labels[labels >= 0]] = id_keys(Ids.encode([coding.name])[0])[0]
    return uniforms(users[data.user_codes] + items[data.item_codes], seed, stream)


def thin(data: Interactions, p: float, seed: int = 0) -> Interactions:
    """Keep each edge with probability `p`. With one seed, a smaller `p` gives a subset."""
    return data.select(edge_uniforms(data, seed, _THINNED_EDGES) < _share(p))


def k_core(data: Interactions, users: int, items: int | None = None) -> Interactions:
    """Return the largest subgraph in which every degree reaches its side's cutoff.

    Parameters
    ----------
    users, items : int
        The least degree of a user, and of an item (by default the same).
    """
    items = users if items is None else items
    require_count("The users' cutoff", users)
    require_count("The items' cutoff", items)
    kept = np.arange(len(data))
    while len(kept):
        user, item = data.user_codes[kept], data.item_codes[kept]
        stay = (np.bincount(user) >= users)[user] & (np.bincount(item) >= items)[item]
        if stay.all():
            return data.select(np.bincount(kept, minlength=len(data)) > 0)
        kept = kept[stay]
    raise GossamerError(
        f"Nothing is left when users need {users} edges and items {items}. Lower the cutoffs."
    )


def digest(data: Interactions) -> int:
    """Return a 64-bit checksum of the edges, their ids and their values."""
    users, items, total = splitmix(id_keys(data.users) + np.uint64(1)), id_keys(data.items), 0
    for part in spans(len(data), 2**16):
        pairs = splitmix(users[data.user_codes[part]] + items[data.item_codes[part]])
        total += int(splitmix(pairs + data.values[part].view(np.uint64)).sum())
    return total % 2**64
