"""The peer libraries, as models that `gossamer.evaluation.compare` can score."""

import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import sparse

from experiments.extensions.own_model import over_items, ranked
from gossamer.threads import thread_count


def predictor(data, predict):
    """Wrap `predict(user codes, item codes)`, in which -1 is unknown, as a fitted model."""

    def answer(pairs):
        mean = predict(data.users.codes(pairs["user"]), data.items.codes(pairs["item"]))
        table = pd.DataFrame({"mean": np.clip(mean, data.values.min(), data.values.max())})
        return table.assign(probability=(1 + table["mean"]) / 2) if data.kind == "votes" else table

    return SimpleNamespace(predict=answer)


@dataclass(frozen=True)
class HPF:
    """hpfrec's hierarchical Poisson factorization."""

    rank: int
    sweeps: int = 100

    def fit(self, data, seed):
        from hpfrec import HPF

        options = {"ncores": thread_count(), "random_seed": seed + 1, "verbose": False}
        model = HPF(k=self.rank, maxiter=self.sweeps, check_every=None, reindex=False, **options)
        model.fit(
            pd.DataFrame({"UserId": data.user_codes, "ItemId": data.item_codes, "Count": 1.0})
        )

        def fold_in(history, hidden_items):
            seen = over_items(history, data.items)

            def recommend(users, n, candidates):
                offered = data.items.codes(candidates)
                rows = (seen[row].indices for row in history.users.codes(users))
                frames = (pd.DataFrame({"ItemId": row, "Count": 1.0}) for row in rows)
                scores = (
                    np.stack([model.predict_factors(f) for f in frames]) @ model.Beta[offered].T
                )
                best = np.argsort(-scores, axis=1)[:, :n]
                return ranked(users, data.items[offered[best]], np.take_along_axis(scores, best, 1))

            return SimpleNamespace(recommend=recommend)

        return SimpleNamespace(fold_in=fold_in)


class Rusket:
    """rusket's ALS at rank 128, with 15 iterations."""

    def fit(self, data, seed):
        import rusket

        model = rusket.ALS(factors=128, iterations=15, regularization=10, alpha=20, seed=seed)
        model.fit(over_items(data, data.items))

        def recommend(users, n, candidates):
            lists, rows = model.batch_recommend(n, format="pandas"), data.users.codes(users)
            codes, scores = (lists[c].to_numpy().reshape(-1, n)[rows] for c in ("item_id", "score"))
            return ranked(np.asarray(users), data.items[codes], scores)

        return SimpleNamespace(recommend=recommend)


class SimilaripyKNN:
    """Lists by RP3beta, with 300 neighbours for each item."""

    def fit(self, data, seed):
        import similaripy

        seen, options = sparse.csr_array(over_items(data, data.items)), {"verbose": False}
        table = similaripy.rp3beta(seen.T, alpha=0.7, beta=0.15, k=300, **options)

        def recommend(users, n, candidates):
            top = similaripy.dot_product(seen, table, k=n, filter_cols=seen, **options)
            lists = {"user": data.users[top.row], "item": data.items[top.col], "score": top.data}
            lists = pd.DataFrame(lists).query("score > 0 and user in @users")
            ranks = lists.groupby("user")["score"].rank("first", ascending=False)
            return lists.assign(rank=ranks.astype(int))

        return SimpleNamespace(recommend=recommend)


def smurff_means(data, pairs):
    """Predict some pairs by 200 of smurff's Gibbs sweeps at rank 16, of which 50 are warm-up."""
    import smurff

    train, mean = sparse.coo_matrix(data.matrix, dtype=float), data.values.mean()
    train.data = train.data - mean
    user, item = data.users.codes(pairs["user"]), data.items.codes(pairs["item"])
    known = (user >= 0) & (item >= 0)
    test = sparse.coo_matrix((np.ones(known.sum()), (user[known], item[known])), train.shape)
    options = {"num_threads": thread_count(), "verbose": 0, "seed": 0}
    session = smurff.TrainSession(num_latent=16, burnin=50, nsamples=150, **options)
    session.addTrainAndTest(train, test, smurff.AdaptiveNoise(1.0, 10.0))
    found = {tuple(one.coords): one.pred_avg for one in session.run()}
    shifts = np.array([found.get(pair, 0.0) for pair in zip(user, item, strict=True)])
    return np.clip(mean + shifts, data.values.min(), data.values.max())


class MyFM:
    """Gibbs sampling at rank 16 with 200 draws, and a probit, which for stars is ordered.

    As in Bayesian SVD++, a user's features are their id and the items that they met, and an item's
    are its id and the users who met it.
    """

    def fit(self, data, seed):
        import myfm

        def described(met):
            """Return each vertex's features, and last none for an unknown one."""
            weights = sparse.diags_array(np.maximum(met.sum(axis=1), 1) ** -0.5)
            known = sparse.hstack([sparse.eye_array(met.shape[0]), weights @ met])
            return sparse.csr_matrix(sparse.vstack([known, sparse.csr_array((1, known.shape[1]))]))

        met = data.binary().matrix
        sides = described(met), described(met.T)

        def blocks(*codes):
            both = zip(codes, sides, strict=True)
            return [myfm.RelationBlock(code % side.shape[0], side) for code, side in both]

        levels, stars = np.unique(data.values, return_inverse=True)
        votes = data.kind == "votes"
        model = (myfm.MyFMClassifier if votes else myfm.MyFMOrderedProbit)(16, random_seed=seed)
        model.fit(
            None,
            data.values > 0 if votes else stars,
            X_rel=blocks(data.user_codes, data.item_codes),
            n_iter=200,
            n_kept_samples=195,
            group_shapes=[data.n_users, data.n_items, data.n_items, data.n_users],
        )

        def predict(*pairs):
            chances = model.predict_proba(None, blocks(*pairs), n_workers=thread_count())
            return 2 * chances - 1 if votes else chances @ levels

        return predictor(data, predict)


@dataclass(frozen=True)
class VBPCAPy:
    rank: int
    sweeps: int

    def fit(self, data, seed):
        import vbpca_py

        options = {"return_diagnostics": False, "rmsstop": None, "num_cpu": thread_count()}
        model = vbpca_py.VBPCA(self.rank, maxiters=self.sweeps, random_state=seed, **options)
        with warnings.catch_warnings(action="ignore"):
            model.fit(matrix := sparse.csr_matrix(data.matrix))

        def predict(user, item):
            rows, columns = model.transform(matrix)[user], model.components_.T[item]
            shifts = (user >= 0) * np.einsum("pk,pk->p", rows, columns)
            return np.where(item >= 0, np.ravel(model.mean_)[item] + shifts, data.values.mean())

        return predictor(data, predict)


class SurpriseKNN:
    """Item-wise `KNNWithMeans` with the cosine and 51 neighbours."""

    def fit(self, data, seed):
        import surprise

        frame = pd.DataFrame(
            {"user": data.user_codes, "item": data.item_codes, "value": data.values}
        )
        reader = surprise.Reader(rating_scale=(data.values.min(), data.values.max()))
        options = {"name": "cosine", "user_based": False}
        model = surprise.KNNWithMeans(k=51, sim_options=options, verbose=False)
        model.fit(surprise.Dataset.load_from_df(frame, reader).build_full_trainset())

        def predict(user, item):
            return [
                model.predict(*pair).est for pair in zip(user.tolist(), item.tolist(), strict=True)
            ]

        return predictor(data, predict)


class LensKitKNN:
    def fit(self, data, seed):
        from lenskit.data import ItemList, RecQuery, from_interactions_df
        from lenskit.knn import ItemKNNScorer

        frame = {"user_id": data.user_codes, "item_id": data.item_codes, "rating": data.values}
        dataset, model = from_interactions_df(pd.DataFrame(frame)), ItemKNNScorer(max_nbrs=51)
        model.train(dataset)

        def predict(user, item):
            means = np.full(len(user), np.nan)
            for code, rows in pd.Series(user).groupby(user).indices.items():
                if code >= 0:
                    query = RecQuery(user_id=code, user_items=dataset.user_row(code))
                    means[rows] = model(query, ItemList(item_ids=item[rows])).scores()
            return np.nan_to_num(means, nan=data.values.mean())

        return predictor(data, predict)
