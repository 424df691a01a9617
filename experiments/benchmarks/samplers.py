"""The Gibbs samplers: simulation-based calibration, agreement with NUTS, and effective draws."""

import time
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse, stats

import gossamer as gs
from experiments.harness import Experiment, fixed_split
from gossamer.inference.chains import mixing
from gossamer.inference.graph import Edges
from gossamer.models.ggp.process import GGP
from gossamer.models.likelihoods.gaussian import Gaussian
from gossamer.models.likelihoods.logistic import Logistic
from gossamer.models.nmf.gibbs import NMFSampler
from gossamer.models.nmf.posterior import NMFPosterior, NMFSide
from gossamer.models.vbpca.gibbs import VBPCASampler
from gossamer.models.vbpca.hyperprior import Hyperprior
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide, VertexPrior, thinness
from gossamer.models.vbpca.prior import first_relevance
from gossamer.models.vbpca.scorer import observations

KINDS = "ratings", "votes", "counts", "binary"
SHAPES = {"shape_users": 0.5, "shape_items": 0.5}
# Under the default's heavy tails, most draws are so extreme that the data would test nothing.
LAW = Hyperprior(2.0, 1.0, log_sd=0.6, concentration=4.0, relevance=(4.0, 3.0), noise=(4.0, 3.0))
USUAL = GGP(-0.3, 1.0, 8.0, 1.0, 1.0)  # the centre of the NMF's hyperpriors
GRAPHS = {"sparse": (0.4, 40), "dense": (-0.7, 50)}  # sigma and size
RANK, RANKED_DRAWS, PAIRS, WARMUP = 2, 19, 300, 50


def observed_pairs(users, items):
    """Return a mask of two thirds of the pairs."""
    return np.add.outer(np.arange(users), np.arange(items)) % 3 > 0


def drawn_side(degrees, users, rng):
    """Draw one side of VBPCA from its prior, hyperparameters included."""
    count, (shape, scale) = len(degrees), LAW.relevance
    features = np.column_stack([np.ones(count), np.linspace(-1, 1, count)]).astype(np.float32)
    gram = features.T.astype(float) @ features
    total, bias = rng.lognormal(np.log([LAW.factor_median, LAW.bias_median]), LAW.log_sd)
    shares = rng.dirichlet(np.full(RANK, LAW.concentration / RANK))
    variances = np.append(np.ones(RANK) if users else total * shares, bias)
    shared = first_relevance(count, gram)[1] * rng.gamma(shape, scale / shape, 2)
    relevance = np.array([[scale, scale], shared]) / rng.standard_gamma(shape, (2, 2))
    prior = VertexPrior(variances, np.zeros((2, RANK + 1)), relevance, gram, widening=0.7)
    prior = replace(
        prior, coefficients=rng.normal(0, (variances * relevance[:, prior.groups]) ** 0.5)
    )
    sds = (variances * prior.spreads(thinness(degrees))) ** 0.5
    vertices = rng.normal(features @ prior.coefficients, sds)
    return VBPCASide(prior, features, vertices, vertices)


def drawn_vbpca(kind, rng, users=10, items=8):
    """Draw all of VBPCA's unknowns. The noise weights are the ratios of `weights`' columns."""
    likelihood, weights = Logistic(0.5), np.ones((users, 2))
    if kind == "ratings":
        shape = float(np.exp(rng.uniform(np.log(2), np.log(1000))))
        likelihood = Gaussian(0.5, noise=LAW.noise[1] / rng.gamma(LAW.noise[0]), noise_shape=shape)
        weights[:, 0] = rng.gamma(shape, 1 / shape, users)
    observed = observed_pairs(users, items)
    sides = drawn_side(observed.sum(1), True, rng), drawn_side(observed.sum(0), False, rng)
    return VBPCAPosterior(*sides, likelihood, weights)


def log_odds(users, items):
    return users[:, :-1] @ items[:, :-1].T + users[:, -1:] + items[:, -1]


def drawn_edges(users, items, weights, likelihood, rng):
    """Draw values for the `observed_pairs`."""
    f = likelihood.offset + log_odds(users, items)
    values = likelihood.draw(f, weights[:, None], rng)
    values = values if likelihood.quadratic else 2 * values - 1
    observed = observed_pairs(len(users), len(items))
    return Edges.of(sparse.csr_array(observed), values[observed])


def vbpca_quantities(users, items, priors, likelihood):
    f = log_odds(users, items)
    return {
        "observed score": f[0, 1],
        "unobserved score": f[0, 0],
        "user bias variance": priors[0].variances[-1],
        "item bias variance": priors[1].variances[-1],
        "factor variance": priors[1].variances[:-1].sum(),
        "relevance": priors[1].relevance[1, 0],
        **{name: getattr(likelihood, name) for name in likelihood.parameters()},
    }


def vbpca_trial(kind, rng):
    """Return the true quantities, a sampler that starts elsewhere, and how to read a draw."""
    truth = drawn_vbpca(kind, rng)
    vertices = truth.users.mean, truth.items.mean
    edges = drawn_edges(*vertices, truth.weights[:, 0], truth.likelihood, rng)
    sampler = VBPCASampler(drawn_vbpca(kind, rng), edges, rng, law=LAW)
    true = vbpca_quantities(*vertices, (truth.users.prior, truth.items.prior), truth.likelihood)
    return (
        true,
        sampler,
        lambda d: vbpca_quantities(d.users, d.items, sampler.priors, sampler.likelihood),
    )


def drawn_graph(kind, rng):
    """Draw the hyperparameters from the chain's own priors, and then a small graph."""
    while True:
        sigmas, sizes = rng.normal(USUAL.sigma, size=2), np.exp(rng.uniform(0, 6, 2))
        graph = dict(zip(("tau_users", *SHAPES), rng.lognormal(size=3), strict=True))
        if sigmas.max() >= 1 or sizes.prod() * graph["tau_users"] ** (sigmas[0] - 1) > 5000:
            continue
        given = *sigmas, *sizes, RANK, kind, int(rng.integers(2**31))
        with suppress(gs.GossamerError):  # no edge
            data, truth = gs.simulate.graphex(*given, **graph, return_truth=True)
            # To choose by the data changes no posterior, and keeps the sizes far from their limits.
            if min(data.n_users, data.n_items) >= 8 and 20 < len(data) < 400:
                names = "user_sigma", "item_sigma", "user_tau", "user_shape", "item_shape"
                return data, truth, dict(zip(names, (*sigmas, *graph.values()), strict=True))


def nmf_trial(kind, rng):
    """As `vbpca_trial`, with all that a default chain learns."""
    data, truth, hyper = drawn_graph(kind, rng)
    sides = [
        NMFSide(USUAL, np.outer(degrees, [0.5, 0.5]), degrees / 10, np.full(RANK, 5.0))
        for degrees in (data.user_degrees, data.item_degrees)
    ]
    learned = {"sigma", "tau", "size", "shape"}, {"sigma", "size", "shape"}
    sampler = NMFSampler(
        NMFPosterior(*sides), Edges.of(data.matrix), kind == "binary", learned, rng
    )
    pairs = {
        "busiest rate": (data.user_degrees.argmax(), data.item_degrees.argmax()),
        "rate": (0, 0),
    }
    true = {name: truth.users.weights[u] @ truth.items.weights[i] for name, (u, i) in pairs.items()}

    def read(draw):
        users, items = (side[:, :-1] * side[:, -1:] for side in (draw.users, draw.items))
        rates = {name: users[u] @ items[i] for name, (u, i) in pairs.items()}
        return rates | {name: draw.hyper[name] for name in hyper}

    return true | hyper, sampler, read


def calibration(kind, trials, thin, seed):
    """Rank the truth among independent draws. If the sampler is right, the ranks are uniform."""
    rng, ranks = np.random.default_rng(seed), []
    for _ in range(trials):
        true, sampler, read = (vbpca_trial if kind in KINDS[:2] else nmf_trial)(kind, rng)
        draws = []
        for number in range(RANKED_DRAWS):
            for _ in range(thin * (1 if number else 8)):
                sampler.sweep()
            draws.append(read(sampler.draw()))
        ranks.append((pd.DataFrame(draws) < pd.Series(true)[list(draws[0])]).sum())
    rows = []
    for name, column in pd.DataFrame(ranks).items():
        p_value = stats.chisquare(np.bincount(column // 4, minlength=5)).pvalue
        held = column.between(1, RANKED_DRAWS - 1).mean()
        rows.append({"data": kind, "quantity": name, "held_by_90%": held, "p_uniform": p_value})
    return rows


def nmf_mixing(graph, kind, seed):
    """Return how well the NMF's hyperparameters mix under the default Gibbs engine."""
    sigma, size = GRAPHS[graph]
    data = gs.simulate.graphex(sigma, sigma, size, size, 3, kind, seed, **SHAPES)
    with warnings.catch_warnings(action="ignore", category=gs.ConvergenceWarning):
        table = gs.SparseNMF().fit(data, seed, engine="gibbs").diagnostics()
    process = table.filter(regex="sigma|tau", axis=0)
    row = {"graph": graph, "data": kind, "edges": len(data), "r_hat": process.r_hat.max()}
    return row | {"ess": process.ess.min(), "shape_r_hat": table.r_hat.filter(like="shape").max()}


def timed(run):
    """Return a result and its CPU seconds, so that more threads give no advantage."""
    began = time.process_time()
    return run(), time.process_time() - began


def scores(fit, user, item):
    """Return a sampled fit's draws of some pairs' terms, shape (chains, draws, pairs)."""
    return fit.scorer.terms(fit.samples, user, item).reshape(*fit.samples.shape, -1)


def small_fit(kind, seed):
    graph = {"seed": seed, "rank": RANK, **SHAPES}
    if kind in KINDS[2:]:
        data = gs.simulate.graphex(size_users=10, size_items=10, kind=kind, **graph)
        return gs.SparseNMF(RANK, likelihood=kind, tol=1e-5, **SHAPES).fit(data, seed)
    simulate = partial(gs.simulate.ratings, scale=None) if kind == "ratings" else gs.simulate.votes
    # On a small sparse graph ARD drops every factor, and the two would agree trivially.
    graph |= {"sigma_users": -3, "sigma_items": -3, "size_users": 120, "size_items": 120}
    return gs.VBPCA(4, exposure=False).fit(simulate(factors=2, exposure=0, **graph), seed)


def held_chain(fit, count, rng):
    """Yield a sampler after each sweep, with the hyperparameters held as in `fit.model()`."""
    if fit.seen.kind in KINDS[2:]:
        edges = Edges.of(fit.seen.matrix)
        sampler = NMFSampler(fit.posterior, edges, fit.binary, (set(), set()), rng)
    else:
        edges = observations(fit.seen, fit.posterior.likelihood)
        sampler = VBPCASampler(fit.posterior, edges, rng, learn=False)
    for number in range(-WARMUP, count):
        sampler.sweep()
        if number >= 0:
            yield sampler


def some_edges(fit, rng):
    edge = rng.integers(len(fit.seen), size=PAIRS)
    return fit.seen.user_codes[edge], fit.seen.item_codes[edge]


def warm_up(fit):
    """Load the kernels and ArviZ."""
    with warnings.catch_warnings(action="ignore", category=gs.ConvergenceWarning):
        fit.gibbs(warmup=0, draws=10, chains=1, thin=1)


def unthinned(kind, seed, plan):
    """Return the effective draws a second of chains that keep every sweep, as NUTS does."""
    fit = small_fit(kind, seed)
    warm_up(fit)
    sampled, seconds = timed(partial(fit.gibbs, seed=seed, thin=1, **plan))
    ess = mixing(scores(sampled, *some_edges(fit, np.random.default_rng(seed))))[1]
    return {"unthinned_ess_per_s": np.median(ess) / seconds}


def against_nuts(kind, seed, plans):
    """Compare the speed of `gibbs` with that of Pyro's NUTS, and the two posteriors."""
    fit, rng = small_fit(kind, seed), np.random.default_rng(seed)
    user, item = some_edges(fit, rng)
    warm_up(fit)
    row = {"data": kind, "edges": len(fit.seen)}
    for name, run in (("gibbs", fit.gibbs), ("nuts", fit.sample)):
        sampled, seconds = timed(partial(run, seed=seed, **plans[name]))
        exact = scores(sampled, user, item)
        ess = mixing(exact)[1]
        row[f"{name}_ess_per_s"] = np.median(ess) / seconds
    exact = exact.reshape(-1, PAIRS)
    held = (sampler.draw() for sampler in held_chain(fit, 10 * len(exact), rng))
    draws = np.array([fit.scorer.pair_terms(draw.users[user], draw.items[item]) for draw in held])
    gaps = (draws.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)
    row |= {"gap_in_sds": np.sqrt(np.mean(gaps**2)), "gap_by_chance": np.sqrt(np.mean(1 / ess))}
    return row | {"sd_ratio": np.median(draws.std(axis=0) / exact.std(axis=0))}


def against_myfm(seed):
    """Compare the effective draws of test predictions on anime, counting the whole of each fit.

    myFM has its quickest form: one-hot users and items, and Gaussian noise.
    """
    import myfm

    split = fixed_split("ratings/anime")
    train, test = split.train, split.heldout.to_frame()
    user, item = train.users.codes(test.user), train.items.codes(test.item)
    known = (user >= 0) & (item >= 0)
    user, item, test = user[known], item[known], test[known].reset_index(drop=True)
    some = np.random.default_rng(seed).choice(len(test), PAIRS)

    def one_hot(user, item):
        sides = (user, train.n_users), (item, train.n_items)
        return sparse.hstack([sparse.eye(size, format="csr")[at] for at, size in sides], "csr")

    def row(model, seconds, draws, means):
        ess, rmse = np.median(mixing(draws)[1]), np.sqrt(np.mean((means - test.value) ** 2))
        speed = {"seconds": seconds, "ess": ess, "ess_per_s": ess / seconds}
        return {"model": model, **speed, "rmse": rmse}

    fit, seconds = timed(partial(gs.VBPCA().fit, train, seed, engine="gibbs"))
    ours = row("gossamer", seconds, scores(fit, user[some], item[some]), fit.predict(test)["mean"])
    peer = myfm.MyFMRegressor(rank=16, random_seed=seed)
    plan = {"n_iter": 200, "n_kept_samples": 195, "group_shapes": [train.n_users, train.n_items]}
    design = one_hot(train.user_codes, train.item_codes)
    seconds = timed(partial(peer.fit, design, train.values, **plan))[1]
    design = one_hot(user[some], item[some])
    draws = np.array([sample.predict_score(design, []) for sample in peer.predictor_.samples])
    return [ours, row("myFM", seconds, draws[None], peer.predict(one_hot(user, item)))]


def main():
    def configure(parser):
        parts = ["calibration", "nuts", "mixing", "myfm"]
        parser.add_argument("parts", nargs="*", default=parts[:2], help=f"some of {parts}")
        parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)

    experiment = Experiment("samplers", __doc__, configure)
    quick, seed, parts = experiment.quick, experiment.seed, experiment.args.parts
    kinds = KINDS[:1] if quick else experiment.args.kinds
    if "calibration" in parts:
        sizes = (3, 1) if quick else (100, 12)
        jobs = {kind: partial(calibration, kind, *sizes, seed) for kind in kinds}
        tables = [experiment.step(["calibration", kind], job) for kind, job in jobs.items()]
        experiment.table("calibration", [row for table in tables for row in table])
    if "nuts" in parts:
        plans = {"gibbs": {}, "nuts": {"warmup": 100, "draws": 120, "max_tree_depth": 6}}
        if quick:
            short = {"warmup": 5, "draws": 8, "chains": 1}
            plans = {"gibbs": short, "nuts": short | {"max_tree_depth": 2}}
        long = plans["gibbs"] or {"warmup": 100, "draws": 1000, "chains": 2}
        rows = [
            experiment.step(["nuts", kind], partial(against_nuts, kind, seed, plans))
            | experiment.step(["unthinned", kind], partial(unthinned, kind, seed, long))
            for kind in kinds
        ]
        experiment.table("nuts", rows)
    if "mixing" in parts:
        cases = product(GRAPHS, KINDS[2:], range(seed, seed + 10))
        rows = [experiment.step(["mixing", *case], partial(nmf_mixing, *case)) for case in cases]
        graphs = pd.DataFrame(rows).groupby(["graph", "data"])
        experiment.table("mixing", graphs.median().join(graphs.r_hat.max().rename("worst_r_hat")))
    if "myfm" in parts:
        experiment.table("myfm", experiment.step(["myfm"], partial(against_myfm, seed)))


if __name__ == "__main__":
    main()
