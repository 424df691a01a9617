"""The figures of Sharma, Veitch, Naulet and Roy's talk, and edge holdout against p-sampling."""

import numpy as np
import pandas as pd

import gossamer as gs
from experiments.harness import Experiment
from experiments.papers.graph_studies import FILES, graph, heldout_checks
from gossamer.evaluation import LookupHeldout, Split, sparsity
from gossamer.evaluation.degrees_result import SideCheck
from gossamer.report.figures import new_figure
from gossamer.report.plots.checks import draw_degrees

KEPT = 0.8


def density_curves(run):
    names = ["simulated sparse", "simulated dense", *([] if run.quick else FILES)]
    figure, axes = new_figure(2, height=3.8)
    tables = []
    for name in names:
        curve = run.step(
            ["density", name],
            lambda name=name: sparsity(graph(name, run.quick, run.seed)).to_dict()["density"],
        )
        curve = pd.DataFrame(curve)
        tables.append(curve.assign(data=name))
        for panel, side in zip(axes, ("users", "items"), strict=True):
            density = curve[f"{side}_sampled"]
            style = "--" if name.startswith("simulated") else "-"
            panel.loglog(curve["p"], density / density.iloc[-1], style, label=name)
            panel.set(xlabel=f"share of the {side} kept", ylabel="density, over the whole graph's")
            panel.xaxis.set_major_formatter("{x:.0%}")
            panel.yaxis.set_major_formatter("{x:g}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    run.figure("density", figure)
    run.table("density", pd.concat(tables).query("p in (0.01, 1) or 0.099 < p < 0.101"))


def predictive_degrees(run):
    def compute():
        data = graph("simulated sparse", run.quick, run.seed)
        checks = heldout_checks(data, run.quick, run.seed)
        return {model: vars(check.items) for model, check in checks.items()}

    figure, axes = new_figure(2)
    rows = []
    for panel, (model, saved) in zip(axes, run.step(["degrees"], compute).items(), strict=True):
        side = SideCheck(**{k: np.array(x) if isinstance(x, list) else x for k, x in saved.items()})
        draw_degrees(panel, side, "item")
        panel.set_title(f"{model.capitalize()} prior: distance {side.distance:.3f}")
        counts = {
            "items": side.observed.sum(),
            "predicted_items": round(side.predicted.sum(1).mean()),
        }
        rows.append({"prior": model, "distance": side.distance, **counts})
    run.figure("predictive_degrees", figure)
    run.table("predictive_degrees", rows)


def holdout_row(name, protocol, quick, seed):
    data = graph(name, quick, seed).binary()
    if protocol == "edges":
        kept = np.random.default_rng(seed).random(len(data)) < KEPT
        split = Split(data.select(kept), data.select(~kept))
    else:
        split = LookupHeldout(KEPT).split(data, seed)
    models = {"nmf": gs.SparseNMF(4 if quick else 32, 1), "popularity": gs.Popularity()}
    result = gs.evaluation.comparison(split, models, seed=seed)
    scored, trained, whole = result.heldout, sparsity(split.train), sparsity(data)
    user_degrees = data.user_degrees[data.users.codes(scored.users)]
    item_degrees = data.item_degrees[data.items.codes(scored.items)]
    return {
        "data": name,
        "holdout": protocol,
        "edges_scored": len(scored) / len(split.heldout),
        # Medians over the scored edges, of degrees in the whole graph.
        "user_degree": np.median(user_degrees[scored.user_codes]),
        "item_degree": np.median(item_degrees[scored.item_codes]),
        **{f"ndcg_{model}": result.table.loc[model, "ndcg"] for model in models},
        "sigma_users": trained.users.sigma,
        "whole_users": whole.users.sigma,
        "sigma_items": trained.items.sigma,
        "whole_items": whole.items.sigma,
    }


def holdouts(run):
    names = ["simulated sparse", *([] if run.quick else ["movietweetings", "anime"])]
    cases = [(name, protocol) for name in names for protocol in ("edges", "p-sampling")]
    rows = [
        run.step(["holdout", *case], lambda case=case: holdout_row(*case, run.quick, run.seed))
        for case in cases
    ]
    run.table("holdout", rows)


def main():
    run = Experiment("talk", __doc__)
    density_curves(run)
    predictive_degrees(run)
    holdouts(run)


if __name__ == "__main__":
    main()
