"""Small data with known structure."""

import numpy as np
import pandas as pd

import gossamer as gs


def clustered(kind, users=150, items=60, density=0.25, seed=0):
    """A frame with two tastes, which shape both who meets what and the values."""
    rng = np.random.default_rng(seed)
    alike = np.equal.outer(np.arange(users) % 2, np.arange(items) % 2)
    rate = density * np.where(alike, 1.7, 0.3) * rng.gamma(3, 1 / 3, items)
    counts = rng.poisson(rate * rng.gamma(3, 1 / 3, (users, 1)))
    user, item = np.nonzero(counts)
    taste = np.where(alike, 1.0, -1.0)[user, item] + rng.normal(0, 0.8, len(user))
    values = {
        "votes": np.where(taste > 0, 1, -1),
        "ratings": np.clip(np.round(3 + taste), 1, 5),
        "counts": counts[user, item],
        "binary": np.ones(len(user)),
    }
    labels = {"user": [f"u{u}" for u in user], "item": 10 * item + 7}
    return pd.DataFrame({**labels, "value": values[kind]})


def interactions(kind, **options):
    return gs.Interactions.from_frame(clustered(kind, **options), kind=kind)


def planted(size, per_vertex, rank, noise=0.5, seed=0):
    """Measurements from a square matrix of low rank."""
    rng = np.random.default_rng(seed)
    cells = np.unique(rng.integers(size * size, size=size * per_vertex))
    user, item = np.divmod(cells, size)
    scores, loadings = rng.normal(size=(2, size, rank))
    values = (scores[user] * loadings[item]).sum(axis=1) + rng.normal(0, noise, len(user))
    frame = pd.DataFrame({"user": user, "item": item, "value": values})
    return gs.Interactions.from_frame(frame, kind="ratings"), scores @ loadings[:50].T


def unsteady_graph():
    """Return a graph whose rare items have one sigma and whose common items have another."""
    parts = [
        gs.simulate.graphex(-1, sigma, 1000, size, kind="binary", tau_items=tau).to_frame()
        for sigma, size, tau in ((0.7, 5, 1), (-0.5, 20_000, 300))
    ]
    parts[1]["item"] += parts[0]["item"].max() + 1
    return gs.Interactions.from_frame(pd.concat(parts)[["user", "item"]], kind="binary")


def shorten_chains(monkeypatch):
    """Cut the Gibbs chains to a tenth, for a test that needs draws but not their accuracy."""
    monkeypatch.setattr("gossamer.inference.chains._WARMUP", 5)
    monkeypatch.setattr("gossamer.inference.chains._DRAWS", 10)
    for name, count in {"_DRAWS": 8, "_LEAPFROGS": 2, "ADAPTING": 2}.items():
        monkeypatch.setattr(f"gossamer.serving.bayesian.own_chains.{name}", count)
    monkeypatch.setattr("gossamer.models.nmf.chain._RANKS", ())


def shorten_blend(monkeypatch):
    """Train a blend's networks for a few steps, for a test that does not judge its lists."""
    monkeypatch.setattr("gossamer.models.blend.network._EPOCHS", 1)
    monkeypatch.setattr("gossamer.models.blend.network._FEWEST_STEPS", 10)
