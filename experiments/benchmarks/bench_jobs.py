"""The benchmark's jobs, each with its contenders."""

from functools import partial

import gossamer as gs
from experiments.benchmarks import peers
from experiments.benchmarks.contenders import (
    all_lists,
    als_top_20,
    command,
    first_interval,
    first_user,
    gibbs_means,
    nmf_sweep,
    on_data,
    on_fit,
    pandas_read,
    python,
    sampling,
    saving,
    scored,
    scratch,
    similaripy_nearest,
    split_of,
    sweep,
    top_20,
    uniform_lists,
    vbpca_sweep,
)
from experiments.benchmarks.tuned_peers import Irspack
from experiments.extensions.own_model import ALS
from experiments.harness import data_path


def against_peers():
    gowalla, anime = "implicit/gowalla", "ratings/anime"
    rankers = {
        "gossamer": gs.Blend(),
        "rusket": peers.Rusket(),
        "implicit": ALS(128, 10, 20),
        "irspack": Irspack("RP3betaRecommender", {"beta": 0, "top_k": 1000}),
        "similaripy": peers.SimilaripyKNN(),
    }
    yield (
        "Blend fit and all lists, gowalla",
        {label: partial(all_lists, gowalla, model) for label, model in rankers.items()},
    )
    yield (
        "Graph filter lists for all, gowalla",
        {
            "gossamer": partial(all_lists, gowalla, gs.GraphFilter(), with_fit=False),
            "rusket": partial(all_lists, gowalla, peers.Rusket(), with_fit=False),
        },
    )
    yield (
        f"200 Gibbs sweeps, rank 16, {anime}",
        {
            "gossamer": partial(sampling, anime, gibbs_means),
            "smurff": partial(sampling, anime, lambda *given: partial(peers.smurff_means, *given)),
        },
    )
    for rank in (32, 128):
        yield (
            f"NMF sweep, rank {rank}, gowalla",
            {
                "gossamer": partial(nmf_sweep, gowalla, rank),
                "hpfrec": partial(sweep, gowalla, partial(peers.HPF, rank), 1, 5),
            },
        )
    for name in ("citeulike-a", "anime"):
        fit_time = partial(scored, f"implicit/{name}", timed=["fit_seconds"])
        yield (
            f"NMF to hpfrec's NDCG, {name}",
            {
                "gossamer": partial(fit_time, [gs.SparseNMF(100, 1, max_sweeps=24, tol=0)]),
                "hpfrec": partial(fit_time, [peers.HPF(100)]),
            },
        )
    for name in ("votes/epinions", "ratings/anime"):
        for rank in (8, 16):
            yield (
                f"VBPCA sweep, rank {rank}, {name}",
                {
                    "gossamer": partial(vbpca_sweep, name, rank),
                    "vbpca-py": partial(sweep, name, partial(peers.VBPCAPy, rank), 1, 5),
                },
            )
    for name in ("votes/vtaiwan", "votes/house", "ratings/movielens-small", "ratings/anime"):
        yield (
            f"Blend fit and predict, {name}",
            {
                "gossamer": partial(scored, name, [gs.Blend()]),
                "myFM": partial(scored, name, [peers.MyFM()]),
            },
        )
    yield (
        f"VBPCA fit and predict, rank 8, {anime}",
        {
            "gossamer": partial(scored, anime, [gs.VBPCA(8)]),
            "vbpca-py": partial(scored, anime, [peers.VBPCAPy(8, 100)]),
        },
    )
    models = {
        "gossamer": gs.ItemKNN(51),
        "Surprise": peers.SurpriseKNN(),
        "LensKit": peers.LensKitKNN(),
    }
    yield (
        "k-NN fit and predict, ratings/anime",
        {label: partial(scored, "ratings/anime", [model]) for label, model in models.items()},
    )
    yield (
        "Top 20 for every user, rank 128, gowalla",
        {
            "gossamer": partial(top_20, gowalla),
            "implicit": partial(on_fit, gowalla, ALS(128), als_top_20),
        },
    )
    yield (
        "51 nearest items, gowalla",
        {
            "gossamer": partial(
                on_data, gowalla, lambda d: gs.ItemKNN(51, 1, 0, 0).fit(d).similar_items(n=51)
            ),
            "similaripy": partial(similaripy_nearest, gowalla),
        },
    )
    for name, model in (("gossamer", gs.SparseNMF(128, 1)), ("implicit", ALS(128))):
        for label, history in (
            ("one user", first_user),
            ("all test users", lambda split: split.lookup),
        ):

            def serve(fit, split, history=history):
                users = history(split)
                fit.fold_in(users, None).recommend(users.users, 20, None)

            job = f"Fold in and recommend, {label}, rank 128, anime"
            yield job, {name: partial(on_fit, "implicit/anime", model, serve)}
    for name in ("votes/vtaiwan/train", "votes/epinions/train", "implicit/epinions-reviews/all"):
        readers = {"gossamer": gs.read, "pandas": pandas_read}
        yield (
            f"Read, {name}",
            {
                label: lambda read=read, name=name: partial(read, data_path(f"{name}.csv.gz"))
                for label, read in readers.items()
            },
        )
    for label, job in (
        ("NMF", partial(nmf_sweep, gowalla, 128)),
        ("VBPCA", partial(vbpca_sweep, "votes/epinions", 16)),
    ):
        yield f"Threads, {label} sweep", {"gossamer": job, "on one thread": partial(job, 1)}
    for name, model in (
        ("votes/vtaiwan", gs.VBPCA()),
        (anime, gs.VBPCA()),
        ("implicit/movietweetings", gs.SparseNMF()),
    ):
        yield (
            f"First interval, {name}",
            {
                "the fit": partial(on_data, name, model.fit),
                "first interval": partial(first_interval, name, model),
            },
        )
    for label, sizes in (
        ("more users and items", lambda count: (count // 15, count // 30)),
        ("the same users and items", lambda count: (3000, 2000)),
    ):
        yield (
            f"k-NN lists on uniform ratings, {label}",
            {f"{n:,} ratings": partial(uniform_lists, n, *sizes(n)) for n in (30_000, 300_000)},
        )
    yield (
        "Start-up",
        {
            "gossamer --help": lambda: partial(python, "-m", "gossamer", "--help"),
            "import torch": lambda: partial(python, "-c", "import torch"),
        },
    )


def features(name):
    """The jobs that have no peer, on one data set."""
    model = gs.SparseNMF() if name.startswith("implicit") else gs.VBPCA()
    small = gs.SparseNMF(16, 1)
    yield "split", partial(on_data, name, gs.evaluation.LookupHeldout().split)
    yield "fit", partial(on_data, name, model.fit)
    yield "predict", partial(on_fit, name, model, lambda fit, split: fit.predict(split.heldout))
    yield "recommend to all", partial(on_fit, name, model, lambda fit, _: fit.recommend())
    yield "similar items of all", partial(on_fit, name, model, lambda fit, _: fit.similar_items())
    yield (
        "fold in one",
        partial(on_fit, name, model, lambda fit, split: fit.fold_in(first_user(split))),
    )
    yield "fold in all", partial(on_fit, name, model, lambda fit, split: fit.fold_in(split.train))
    yield "save", partial(saving, name, model, "save")
    yield "load", partial(saving, name, model, "load")
    yield "sparsity test", partial(on_data, name, lambda data: gs.evaluation.sparsity(data))
    yield "forecast", partial(on_data, name, lambda data: gs.evaluation.forecast(data, 5))
    yield (
        "degree check",
        partial(on_fit, name, small, lambda fit, _: gs.evaluation.degree_check(fit)),
    )
    for line in (
        "info DATA",
        "fit DATA -o MODEL",
        "predict MODEL DATA -o OUT",
        "recommend MODEL -o OUT",
        "evaluate DATA",
        "report DATA -o PAGE",
    ):
        yield f"gossamer {line.split()[0]}", partial(command, name, line)
    yield "gossamer recommend for one user", partial(command, name, "recommend MODEL USER")


def further_features():
    """The jobs that suit one kind of data, each on a set of that kind."""
    votes, clicks, vbpca = "votes/vtaiwan", "implicit/movietweetings", gs.VBPCA()

    def anew(name, model, work):
        """Time a fit's first answer, since it keeps its draws."""
        model.fit(split_of(name).train).save(path := scratch("model.nc"))
        return lambda: work(gs.load(path))

    def by_time(path, **options):
        return partial(gs.Blend().fit, gs.read(data_path(f"timed/{path}/train.csv.gz"), **options))

    def impute():
        table = split_of(votes).train.to_frame().pivot(index="user", columns="item").droplevel(0, 1)
        return lambda: vbpca.fit(gs.Interactions.from_frame(table, layout="wide")).impute()

    on_votes = {
        "Gibbs draws": lambda fit: fit.gibbs(),
        "ideal points": lambda fit: fit.ideal_points(),
        "opinion groups": lambda fit: fit.groups(),
        "next questions": lambda fit: fit.ask_next(),
    }
    for label, work in on_votes.items():
        yield f"{label}, {votes}", partial(anew, votes, vbpca, work)
    yield f"fit and fill in a table, {votes}", impute
    stars = "ratings/movielens-small"
    yield f"ordinal fit, {stars}", partial(on_data, stars, gs.VBPCA(likelihood="ordinal").fit)
    for model in (gs.GraphFilter(), gs.Blend()):
        label = type(model).__name__
        yield f"{label} fit, {clicks}", partial(on_data, clicks, model.fit)
        yield (
            f"{label} top 10 for all, {clicks}",
            partial(anew, clicks, model, lambda fit: fit.recommend()),
        )
    yield (
        "Blend fit with times, timed/movietweetings",
        partial(by_time, "movietweetings", value=False),
    )
    yield "gossamer compile", partial(command, "simulated", "compile", cold=True)


def jobs(quick):
    """Return each job's contenders, ours first."""
    table = {}
    for job, contenders in [] if quick else against_peers():
        table.setdefault(job, {}).update(contenders)
    for name in (
        ["simulated"] if quick else ["votes/vtaiwan", "votes/epinions", "implicit/movietweetings"]
    ):
        table |= {f"{label}, {name}": {"gossamer": job} for label, job in features(name)}
    table |= {label: {"gossamer": job} for label, job in ([] if quick else further_features())}
    table["simulate a graph"] = {"gossamer": lambda: gs.simulate.graphex}
    first = partial(command, "simulated", "evaluate DATA")
    table["First run of gossamer evaluate"] = {
        "gossamer": first,
        "compiling": partial(first, cold=True),
    }
    return table
