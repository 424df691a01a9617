"""Extending the sparse NMF: a likelihood for counts that come in bursts, such as plays."""

import numpy as np
import pyro
import torch

import gossamer as gs
from experiments.harness import Experiment
from gossamer.report.figures import new_figure

BURSTINESS = 0.9


class Bursts(gs.models.NMFModel):
    """Each Poisson event is a burst of logarithmic size, so a count is negative binomial.

    The chance of 0 is still exp(-rate), which the model's sum over the other pairs relies on.
    """

    def __init__(self, posterior, data, binary):
        super().__init__(posterior, data, binary=False)
        half = torch.tensor(0.5, dtype=torch.float64)
        self.burstiness = pyro.nn.PyroParam(half, pyro.distributions.constraints.unit_interval)

    def distribution(self, rate):
        shape = rate / -torch.log1p(-self.burstiness)
        return pyro.distributions.NegativeBinomial(shape, probs=self.burstiness)


def compare(size, seed, **steps):
    shapes = {"shape_users": 0.3, "shape_items": 0.3}
    events, truth = gs.simulate.graphex(
        0.2, 0.2, size, size, 4, seed=seed, return_truth=True, **shapes
    )
    edge = np.repeat(np.arange(len(events)), events.values.astype(int))
    plays = np.bincount(edge, np.random.default_rng(seed).logseries(BURSTINESS, len(edge)))
    data = gs.Interactions.from_frame(events.to_frame().assign(value=plays), kind="counts")

    fits = {
        name: gs.SparseNMF(4, likelihood=name, **shapes).fit(data, seed)
        for name in ("counts", "binary")
    }
    fits["bursts"] = fits["binary"].refine(fits["binary"].model(Bursts), seed=seed, **steps)

    # Every true rate up to a common factor, since a burst is several plays.
    rates = truth.users.weights @ truth.items.weights.T
    rates, rows = rates / rates.sum(), []
    for name, fit in fits.items():
        found = fit.posterior.users.means @ fit.posterior.items.means.T
        error = (rates * np.log((rates + 1e-300) / (found / found.sum()))).sum()
        learned = fit.model().burstiness.item() if name == "bursts" else None
        rows.append({"likelihood": name, "kl_from_true_rates": error, "burstiness": learned})
    return rows


def main():
    experiment = Experiment("bursty_counts", __doc__)
    size, steps = (20, {"max_steps": 20}) if experiment.quick else (60, {})
    rows = experiment.step("compare", lambda: compare(size, experiment.seed, **steps))
    table = experiment.table("bursty_counts", rows)
    figure, (panel,) = new_figure()
    panel.barh(table["likelihood"], table["kl_from_true_rates"])
    panel.set(xlabel="KL divergence from the true rates")
    experiment.figure("bursty_counts", figure)


if __name__ == "__main__":
    main()
