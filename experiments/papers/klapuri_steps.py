"""The models of Klapuri et al., and one step of their sparsification as a pure function."""

import threading
import time
import warnings

import numpy as np
import pandas as pd
from scipy import sparse

import gossamer as gs
from gossamer import metrics
from gossamer.evaluation.scoring import score_values, standard_error
from gossamer.memory import available

KEPT, STEPS = 0.9, 45
# The paper names only the largest of its four.
KS = (3, 11, 25, 51)
KNN, FULL_KNN, PAPER, DEFAULT = "k-NN", "k-NN, full matrix", "VBPCA, paper's", "VBPCA, default"
ALWAYS_UP = "always up"
_BLOCK = 512
_TURN = threading.Lock()


class FullMatrixKNN:
    """The paper's "k-NN full": every similarity of two items first, and then equation 2."""

    def fit(self, data, seed=0):
        self.data, votes = data, data.matrix
        self.means = votes.sum(axis=0) / data.item_degrees
        rows, lengths = sparse.csr_array(votes.T), np.sqrt(data.item_degrees)
        self.similarity = np.empty((data.n_items, data.n_items), np.float32)
        for start in range(0, data.n_items, _BLOCK):
            block = slice(start, start + _BLOCK)
            products = (rows[block] @ votes).toarray()
            self.similarity[block] = products / np.outer(lengths[block], lengths)
        return self

    def predict(self, pairs):
        votes = self.data.matrix
        user, item = self.data.users.codes(pairs["user"]), self.data.items.codes(pairs["item"])
        mean = np.where(user < 0, 1.0, np.append(self.means, votes.data.mean())[item])
        known = np.flatnonzero((user >= 0) & (item >= 0))
        for row, asked in pd.Series(known).groupby(user[known]).indices.items():
            asked, edges = known[asked], slice(*votes.indptr[row : row + 2])
            voted = votes.indices[edges]
            weights = self.similarity[np.ix_(item[asked], voted)]
            nearest = np.argsort(-weights, axis=1, kind="stable")[:, : KS[-1]]
            weights = np.take_along_axis(weights, nearest, axis=1)
            deviations = (votes.data[edges] - self.means[voted])[nearest]
            sizes = np.maximum(np.abs(weights).sum(axis=1), 1e-30)
            mean[asked] += (weights * deviations).sum(axis=1) / sizes
        return pd.DataFrame({"mean": mean})


def _scored(model, train, test, seed):
    """Return a model's scores, and the CPU seconds of its fit and of its predictions too."""
    began = time.process_time()
    with warnings.catch_warnings():
        # The paper allows 1,000 sweeps, and takes what it has then.
        warnings.simplefilter("ignore", gs.ConvergenceWarning)
        fit = model.fit(train, seed=seed)
    fitted = time.process_time()
    scores = score_values(fit, test)
    return scores, {"fit_seconds": fitted - began, "seconds": time.process_time() - began}


def _accuracies(votes, predicted):
    return {
        "error": metrics.classification_error(votes, predicted),
        "class_accuracy": metrics.class_average_accuracy(votes, predicted),
        "down_accuracy": metrics.down_accuracy(votes, predicted),
        "up_accuracy": metrics.up_accuracy(votes, predicted),
    }


def run_step(split, step, seed, rank=14, repeats=1, full_matrix=False):
    """Return a row of scores for each model, after the training votes lose 10% `step` times.

    The steps are nested, and all are scored on the whole test set. VBPCA's figures are means of
    `repeats` starts. `gap` is a model's error less k-NN's, and `gap_se` is paired over users.
    """
    train, test = split.thinned(KEPT**step, seed).train, split.heldout
    models = {KNN: gs.ItemKNN(k=KS), PAPER: gs.VBPCA.paper(rank), DEFAULT: gs.VBPCA()}
    models[ALWAYS_UP] = gs.AlwaysUp()
    if full_matrix and 8 * train.n_items**2 < available():
        models[FULL_KNN] = FullMatrixKNN()
    if step == 0:
        models |= {"k-NN, by user": gs.ItemKNN(by="user"), "random": gs.Random()}
    rows, reference = [], None
    for name, model in models.items():
        starts = range(repeats if name in (PAPER, DEFAULT) else 1)
        runs = [_scored(model, train, test, seed + start) for start in starts]
        figures = [_accuracies(test.values, s.output["mean"]) | times for s, times in runs]
        row = {"model": name, **pd.DataFrame(figures).mean().to_dict()}
        influence = np.mean([scores.influences["error"] for scores, _ in runs], axis=0)
        if name == KNN:
            reference, output = (row["error"], influence), runs[0][0].output
            for k in KS:
                row[f"error_k{k}"] = metrics.classification_error(test.values, output[f"mean_{k}"])
        gap = {"gap": row["error"] - reference[0]}
        gap["gap_se"] = standard_error(influence - reference[1])
        rows.append({"step": step, "votes": len(train), **row, **gap})
    return rows


def run_step_alone(*arguments, **options):
    """Do as `run_step` on a worker. CPU time is the whole process's, so its steps take turns."""
    with _TURN:
        return run_step(*arguments, **options)
