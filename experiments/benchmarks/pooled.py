"""Analyses of drawn tables: the bias of an estimate, and how often its interval holds the truth.

In each design the effect of x is 0.5, and about a third of one or two columns is missing at random.
"""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import gossamer as gs

EFFECT, DRAWS = 0.5, 10
DESIGNS = [
    *("yes/no x, gaps in y", "yes/no x, gaps in x", "skewed x, gaps in y", "skewed x, gaps in x"),
    *("category, gaps in y", "category, gaps in x", "logistic, gaps in y", "logistic, gaps in x"),
    *("panel, gaps in y", "normal x, gaps in both"),
]


def simulated(design, rng, rows):
    """Return a whole table, and the same with gaps. They depend on w, or those of x alone on y."""
    x, z, w = rng.multivariate_normal(np.zeros(3), 0.6 * np.eye(3) + 0.4, rows).T
    kind, gaps = design.split(", ")
    table, rest = pd.DataFrame({"z": z, "w": w}), 0.5 * z
    if kind == "category":
        table["x"] = np.array(list("cab"))[np.digitize(x + rng.normal(size=rows), [-0.6, 0.6])]
        x, rest = table["x"] == "b", rest - 0.5 * (table["x"] == "c")
    elif kind == "panel":
        level = rng.normal(0, 1.5, rows)[person := np.arange(rows) // 5]
        x, rest = x + level / 2, rest + level
        table = table.assign(x=x, id=[f"p{one}" for one in person])
    else:
        table["x"] = x = {"yes/no x": 1.0 * (x > 0), "skewed x": np.exp(x)}.get(kind, x)
    f = np.asarray(EFFECT * x + rest)
    table["y"] = y = 1.0 * (rng.random(rows) < expit(f)) if kind == "logistic" else rng.normal(f)
    causes = {"y": {"y": w}, "x": {"x": (y - y.mean()) / y.std()}, "both": {"x": w, "y": z}}
    hidden = {name: rng.logistic(size=rows) < one - 0.7 for name, one in causes[gaps[8:]].items()}
    return table, table.assign(**{name: table[name].mask(one) for name, one in hidden.items()})


def analysed(design, table):
    """Return the estimate of x's effect and its variance, by the usual regression."""
    x = table["x"].to_numpy()
    x = np.column_stack([x == "b", x == "c"]) if design.startswith("category") else x
    data, lost = pd.DataFrame(np.column_stack([x, table["z"], table["y"]]).astype(float)), 1
    if design.startswith("panel"):
        data, lost = (
            data - data.groupby(table["id"].values).transform("mean"),
            table["id"].nunique(),
        )
    design_matrix, y = np.column_stack([data.iloc[:, :-1], np.ones(len(data))]), data.iloc[:, -1]
    logistic, weights = design.startswith("logistic"), np.zeros(design_matrix.shape[1])
    for _ in range(8 if logistic else 1):
        mean = expit(design_matrix @ weights) if logistic else design_matrix @ weights
        inverse = np.linalg.inv(
            design_matrix.T * (mean * (1 - mean) if logistic else 1) @ design_matrix
        )
        weights += inverse @ design_matrix.T @ (y - mean)
    squares = ((y - design_matrix @ weights) ** 2).sum() / (len(y) - lost - len(weights) + 1)
    return weights[0], inverse[0, 0] * (1 if logistic else squares)


def by_chained_equations(table, seed):
    """scikit-learn takes numbers, so labels are 0/1 columns, and the highest of them is drawn."""
    numbers = pd.get_dummies(table.drop(columns="id", errors="ignore"), dtype=float)
    labels = [name for name in numbers if name.startswith("x_")]
    numbers.loc[table["x"].isna(), labels] = np.nan
    for draw in range(DRAWS):
        imputer = IterativeImputer(sample_posterior=True, random_state=DRAWS * seed + draw)
        filled = imputer.set_output(transform="pandas").fit_transform(numbers)
        x = filled[labels].idxmax(axis=1).str[2:] if labels else filled["x"]
        yield table.assign(x=x, y=filled["y"])


def by_gossamer(table, seed):
    return gs.VBPCA(likelihood="table").fit(table, seed).impute(draws=DRAWS, seed=seed)


def pooled(design, replications, rows=400, imputers=(by_gossamer, by_chained_equations)):
    """Yield each imputer's figures. The whole tables' own error is taken off the bias.

    The slower peer gets a third of the replications.
    """
    for imputer in imputers:
        found = []
        for seed in range(replications if imputer is by_gossamer else -(-replications // 3)):
            whole, table = simulated(design, np.random.default_rng([1, seed]), rows)
            estimates, variances = zip(
                *(analysed(design, one) for one in imputer(table, seed)), strict=True
            )
            result = gs.pool(estimates, variances, df=rows - 3).iloc[0]
            error = result["estimate"] - analysed(design, whole)[0]
            found.append((error / EFFECT, result["low"] <= EFFECT <= result["high"]))
        errors, held = np.transpose(found)
        bias = {"bias": errors.mean(), "se": errors.std() / len(errors) ** 0.5}
        yield {"imputer": imputer.__name__[3:], **bias, "coverage": held.mean()}
