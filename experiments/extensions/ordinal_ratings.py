"""Extending VBPCA: an ordinal likelihood for star ratings, continued from the fast fit."""

import numpy as np
import pyro
import torch
from scipy.special import ndtr

import gossamer as gs
from experiments.harness import Experiment, fixed_split
from gossamer.report.figures import new_figure


class Ordinal(gs.models.VBPCAModel):
    """A rating is the number of learned cut points below f plus its user's logistic noise."""

    def __init__(self, posterior, data):
        super().__init__(posterior, data)
        self.stars, levels = np.unique(data.values, return_inverse=True)
        self.edge_value = torch.tensor(levels)
        halfway = (self.stars[1:] + self.stars[:-1]) / 2
        cuts = torch.tensor((halfway - self.first.center) / self.first.scale)
        self.cuts = pyro.nn.PyroParam(cuts, pyro.distributions.constraints.ordered_vector)

    def distribution(self, f, weight):
        sharpness = (weight / self.noise).sqrt() * np.pi / 3**0.5  # the Gaussian's variance
        return pyro.distributions.OrderedLogistic(f * sharpness, self.cuts * sharpness[..., None])


def compare(train, test, seed, **steps):
    fit = gs.VBPCA(likelihood="gaussian").fit(train, seed)
    model, guide = fit.model(Ordinal), fit.guide()
    own = fit.refine(model, guide, seed=seed, **steps)

    test = fit.predict(test).assign(value=test.values).query("known_user and known_item")
    user, item = fit.users.codes(test["user"]), fit.items.codes(test["item"])
    torch.manual_seed(seed)
    sites = ["f", "user_weight"]
    drawn = pyro.infer.Predictive(model, guide=guide, num_samples=100, return_sites=sites)
    f, weights = map(drawn(pairs=(user, item)).get, sites)
    ordinal = model.distribution(f, weights[:, user]).probs.mean(0).numpy(force=True)
    edges = np.concatenate([[-np.inf], (model.stars[1:] + model.stars[:-1]) / 2, [np.inf]])
    rounded = np.diff(ndtr((edges - test[["mean"]].to_numpy()) / test[["sd"]].to_numpy()))
    truth = test[["value"]].to_numpy() == model.stars
    cases = ("Gaussian, rounded", rounded, fit), ("ordinal", ordinal, own)
    rows = [
        {"likelihood": name, "log_loss": -np.log(chances[truth] + 1e-9).mean()}
        | {"rmse": gs.evaluation.metrics.rmse(test["value"], each.predict(test)["mean"])}
        for name, chances, each in cases
    ]
    shares = {"observed": truth, "Gaussian, rounded": rounded, "ordinal": ordinal}
    return rows, model.stars, {name: each.mean(axis=0) for name, each in shares.items()}


def main():
    experiment = Experiment("ordinal_ratings", __doc__)
    seed, steps = experiment.seed, {"max_steps": 20} if experiment.quick else {}
    if experiment.quick:
        data = gs.simulate.ratings(size_users=30, size_items=30, rank=2, seed=seed)
        split = gs.evaluation.PerUser().split(data, seed)
    else:
        split = fixed_split("ratings/movielens-small")
    rows, stars, shares = experiment.step(
        "compare", lambda: compare(split.train, split.heldout, seed, **steps)
    )
    experiment.table("ordinal_ratings", rows)
    figure, (panel,) = new_figure()
    for name, share in shares.items():
        panel.plot(stars, share, "ko" if name == "observed" else "-", label=name)
    panel.set(xlabel="stars", ylabel="share of test ratings")
    panel.legend(frameon=False)
    experiment.figure("ordinal_ratings", figure)


if __name__ == "__main__":
    main()
