"""Gibbs sampling for VBPCA, hyperparameters included."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from gossamer.arrays import Array
from gossamer.inference.draws import Draw
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import LANES, padded_zeros
from gossamer.inference.kernels.variates import Stream, each_with_stream
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.likelihoods.censored import Latents
from gossamer.models.vbpca import gibbs_kernels as kernels
from gossamer.models.vbpca.gaussians import Vertices, prior_precisions
from gossamer.models.vbpca.hyperprior import Hyperprior
from gossamer.models.vbpca.posterior import PINNED_VARIANCE, VBPCAPosterior, VertexPrior, thinness
from gossamer.models.vbpca.prior import VARIANCE_LIMITS, first_relevance, gram
from gossamer.threads import summed

# A draw lands on the far side of its conditional mean (Adler 1981). That leaves the posterior as it
# is, and shortens the random walk that the two sides otherwise take around each other.
_RELAXATION = -0.5
_MOST_RELEVANCE = 1e4  # times the first value; beyond it, a regression's matrix is near singular
_GROUPS = slice(0, -1), slice(-1, None)  # the factors and the bias, as in `VertexPrior.relevance`


class DrawnSide(Vertices):
    """One side's vertices in a chain, with their features and their edges."""

    relaxation = _RELAXATION

    def __init__(self, values: Array, features: Array, edges: Edges, *, users: bool) -> None:
        super().__init__(values, users=users)
        self.features, self.edges, self.thinness = features, edges, thinness(edges.degrees)

    def grams(self, prior: VertexPrior) -> tuple[Array, Array]:
        """Return the features' products, weighted as in `sums`, for the factors and the bias."""
        if not prior.widening:
            return prior.gram, prior.gram
        return gram(self.features / np.sqrt(prior.spreads(self.thinness)[:, :1])), prior.gram

    def sums(self, prior: VertexPrior) -> tuple[Array, Array]:
        """Sum the squares, and the products with the features, each over its vertex's spread."""
        values = self.values()
        weighted = values / prior.spreads(self.thinness)
        squares = np.einsum("ik,ik->k", weighted, values, dtype=float)
        return squares, (self.features.T @ weighted).astype(float)

    def free_values(self, prior: VertexPrior) -> Array:
        """Return the factors and the bias, with 0 for a bias that the model lacks."""
        values = self.values()
        values[:, prior.variances == 0] = 0
        return values

    def squared_errors(self, other: Vertices, likelihood: Likelihood) -> Array:
        return np.asarray((self.edges.values - self.f(self.edges, other, likelihood)) ** 2)

    def draw_latents(
        self,
        latents: Latents,
        items: Vertices,
        likelihood: Likelihood,
        weights: Array,
        rng: np.random.Generator,
    ) -> None:
        """Give the users' edges new draws of their latent values."""
        precisions = likelihood.edge_precisions(self.edges, weights / likelihood.noise_level)
        f = self.f(self.edges, items, likelihood)
        self.edges = latents.drawn(likelihood, f, precisions, rng)

    def draw(
        self,
        other: Vertices,
        prior: VertexPrior,
        likelihood: Likelihood,
        weights: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, Array, Array]:
        """Draw the vertices, given the other side and the users' noise `weights`.

        Returns their `sums`, and the G and g of `kernels.draw_vertices`.
        """
        edges, size, offset = self.edges, len(self.slots), float(likelihood.offset)
        terms = likelihood.draw_terms(edges.values, lambda: self.f(edges, other, likelihood), rng)
        scales = [np.ones(edges.rows, np.float32), np.ones(len(other.mean), np.float32)]
        if likelihood.quadratic:
            scales[not self.users] = (weights / likelihood.noise_level).astype(np.float32)
            if (by_item := likelihood.item_precisions()) is not None:
                scales[self.users] = by_item.astype(np.float32)
        given = offset, (*terms, *scales[::-1]), (self.slots, self.one)
        coefficients, width = prior.coefficients.astype(np.float32), self.mean.shape[1]
        precisions = prior_precisions(prior), np.exp(np.float32(-prior.widening) * self.thinness)

        def block(rows: slice, stream: Stream) -> tuple[Array, Array]:
            totals, means = np.zeros((size + 2, size)), self.features[rows] @ coefficients
            lanes = padded_zeros(6, (size * (size + 1) // 2 + 1) * LANES)
            scratch = padded_zeros(LANES, (width + 1) * width), lanes
            state = (means, *precisions), self.relaxation, self.mean, other.mean, stream
            where = edges.arrays, rows.start, rows.stop
            kernels.draw_vertices(*where, *given, *state, scratch, totals)
            return totals, (means.T @ self.features[rows]).astype(float)

        totals, crosses = summed(each_with_stream(block, edges.blocks(size), rng))
        return totals[-1], crosses.T, totals[:-1]

    def stretch(self, factors: Array) -> None:
        """Multiply each coordinate by its factor."""
        whole = np.ones(self.mean.shape[1], np.float32)
        whole[self.slots] = factors
        self.mean *= whole


def _accepts(
    law: Hyperprior, variances: Array, k: int, new: float, gain: float, rng: np.random.Generator
) -> bool:
    """Judge a new k-th variance by its prior, and by the `gain` of the other log densities."""
    allowed = PINNED_VARIANCE < new < VARIANCE_LIMITS[1]
    return (
        allowed and gain + law.log_ratio(variances.tolist(), k, new) > -rng.standard_exponential()
    )


def draw_stretch(
    stretch: Array, variances: Array, learned: Array, law: Hyperprior, rng: np.random.Generator
) -> Array:
    """Draw a factor for each `learned` coordinate's vertices and prior sd together.

    Given the vertices, a variance is known too well to move far. This step holds their standard
    scores instead (Yu and Meng 2011). The edges propose, and the variance's prior accepts.
    """
    variances, factors = variances.copy(), np.ones(len(variances))
    curvature = stretch[:-1] + np.tril(stretch[:-1], -1).T
    for k in np.flatnonzero(learned & (np.diag(curvature) > 0)).tolist():
        slope, sd = stretch[-1, k] - curvature[k] @ factors, curvature[k, k] ** -0.5
        new = 1 + sd * (sd * slope + rng.standard_normal())
        if new > 0 and _accepts(law, variances, k, variances[k] * new**2, -math.log(new), rng):
            variances[k], factors[k] = variances[k] * new**2, new
    return factors


def draw_prior(
    prior: VertexPrior,
    sums: tuple[Array, Array],
    grams: tuple[Array, Array],
    learned: Array,
    law: Hyperprior,
    rng: np.random.Generator,
) -> VertexPrior:
    """Draw the `learned` variances with the coefficients integrated out, and then those.

    The vertices propose each variance, and its prior accepts.
    """
    (squares, crosses), count, coordinates = sums, prior.gram[0, 0], range(len(learned))
    variances, coefficients = prior.variances.copy(), np.zeros_like(crosses)
    for relevance, products, group in zip(prior.relevance.T, grams, _GROUPS, strict=True):
        if not (variances[group].any() and (relevance.any() or learned[group].any())):
            continue
        roots = np.sqrt(relevance)[:, None]
        precision = roots * products * roots.T
        precision.flat[:: len(roots) + 1] += 1
        factor = dpotrf(precision.T, lower=1, clean=0, overwrite_a=1)[0]
        half = dtrtrs(factor, roots * crosses[:, group], lower=1)[0]
        if learned[group].any():
            residual = np.maximum(squares[group] - (half**2).sum(axis=0), 0)
            proposed = residual / rng.chisquare(count, len(residual))
            for k, new in zip(coordinates[group], proposed.tolist(), strict=True):
                if _accepts(law, variances, k, new, 0.0, rng):
                    variances[k] = new
        half += np.sqrt(variances[group]) * rng.standard_normal(half.shape)
        coefficients[:, group] = roots * dtrtrs(factor, half, lower=1, trans=1)[0]
    return replace(prior, variances=variances, coefficients=coefficients)


def draw_relevance(prior: VertexPrior, law: Hyperprior, rng: np.random.Generator) -> VertexPrior:
    """Draw the features' relevance, given their coefficients."""
    (shape, constant), relevance = law.relevance, prior.relevance.copy()
    unit = first_relevance(prior.gram[0, 0], prior.gram)
    for column, group in zip(relevance.T, _GROUPS, strict=True):
        if column.any() and (variances := prior.variances[group]).any():
            # Under ARD a covariate's effect would be shrunk, so on the bias it has a wide prior.
            ard = len(unit) - (prior.covariates if group is _GROUPS[1] else 0)
            scales = np.full(len(unit), law.covariate_scale)
            scales[:ard] = law.draw_shared_scale(column[:ard], unit[:ard], rng) * unit[:ard]
            scales[0] = constant
            signal = prior.coefficients[:, group] ** 2 @ (1 / variances)
            drawn = rng.standard_gamma(shape + len(variances) / 2, len(scales))
            column[:] = np.minimum((scales + signal / 2) / drawn, _MOST_RELEVANCE * unit)
    return replace(prior, relevance=relevance)


class VBPCASampler:
    """A chain that begins at the means of a posterior.

    Parameters
    ----------
    start : VBPCAPosterior
        Its priors' `gram` must be that of its features.
    edges : Edges
        By user, with values on the likelihood's scale.
    rng : numpy.random.Generator
    learn : bool
        Whether the hyperparameters are sampled.
    law : Hyperprior, optional
        Their prior, if they are. By default, the one that suits the likelihood.
    """

    def __init__(
        self,
        start: VBPCAPosterior,
        edges: Edges,
        rng: np.random.Generator,
        learn: bool = True,
        law: Hyperprior | None = None,
    ) -> None:
        self.users = DrawnSide(start.users.mean, start.users.features, edges, users=True)
        self.items = DrawnSide(start.items.mean, start.items.features, edges.flipped, users=False)
        self.priors = [start.users.prior, start.items.prior]
        self.grams = self.users.grams(start.users.prior), self.items.grams(start.items.prior)
        self.likelihood = self.first_likelihood = start.likelihood
        self.weights = start.weights[:, 0] / start.weights[:, 1]
        self.rng, self.learn, self.law = rng, learn, law or Hyperprior.of(start.likelihood)
        self.latents = Latents.of(edges, start.likelihood)

    def sweep(self) -> None:
        if self.latents:
            given = self.items, self.likelihood, self.weights, self.rng
            self.users.draw_latents(self.latents, *given)
            self.items.edges = self.users.edges.flipped
        for side, (own, other) in enumerate([(self.users, self.items), (self.items, self.users)]):
            prior, law, rng = self.priors[side], self.law, self.rng
            # Only the product of the two sides' scales is identified, so the users' stay at 1.
            learned = self.learn & prior.learned(ard=not own.users)
            squares, crosses, factors = self.draw_vertices(own, other, prior, learned)
            own.stretch(factors)
            prior = replace(prior, variances=prior.variances * factors**2)
            sums = squares * factors**2, crosses * factors
            prior = draw_prior(prior, sums, self.grams[side], learned, law, rng)
            self.priors[side] = draw_relevance(prior, law, rng) if self.learn else prior
        self.draw_likelihood()

    def draw_vertices(
        self, own: DrawnSide, other: DrawnSide, prior: VertexPrior, learned: Array
    ) -> tuple[Array, Array, Array]:
        """Draw one side. Return its `sums`, and the factors by which to `stretch` it."""
        squares, crosses, stretch = own.draw(other, prior, self.likelihood, self.weights, self.rng)
        return squares, crosses, draw_stretch(stretch, prior.variances, learned, self.law, self.rng)

    def draw_likelihood(self) -> None:
        if self.likelihood.quadratic:
            edges, law, rng = self.users.edges, self.law.noise, self.rng
            squares = self.users.squared_errors(self.items, self.likelihood)
            errors = edges.row_totals(squares)
            if self.learn:
                self.likelihood = self.likelihood.draw_item_noise(edges, squares, law, rng)
                self.likelihood = self.likelihood.draw_noise(errors, edges.degrees, law, rng)
            self.weights = self.likelihood.draw_weights(errors, edges.degrees, rng)

    def draw(self) -> Draw:
        (users, items), likelihood = self.priors, self.likelihood
        hyper = {"item_bias_variance": items.variances[-1]}
        if users.variances[-1]:
            hyper["user_bias_variance"] = users.variances[-1]
        if self.items.rank:
            hyper["factor_variance"] = items.variances[:-1].sum()
        hyper |= {name: getattr(likelihood, name) for name in likelihood.parameters()}
        ratio = self.first_likelihood.noise_level / likelihood.noise_level
        vertices = self.users.free_values(users), self.items.free_values(items)
        sites = {"user_coefficients": users.coefficients.T}
        sites["item_coefficients"] = items.coefficients.T
        given = users, likelihood, ratio
        return Draw(*vertices, ratio * self.weights, hyper, given, sites=sites)


class NewUsers:
    """Users who follow a chain's items, and have no effect on them.

    `edges` and `features` have a last row for an unknown user.
    """

    def __init__(
        self,
        edges: Edges,
        features: Array,
        likelihood: Likelihood,
        start: Array,
        rng: np.random.Generator,
    ) -> None:
        edges, self.used = edges.compact()
        self.users, self.rng = DrawnSide(start, features, edges, users=True), rng
        self.weights, self.latents = np.ones(edges.rows), Latents.of(edges, likelihood)

    def follow(self, draw: Draw, sweeps: int) -> Draw:
        (prior, likelihood, ratio), users = draw.given, self.users
        items = Vertices(draw.items[self.used], users=False)
        likelihood = likelihood.at(self.used)
        for _ in range(sweeps):
            if self.latents:
                users.draw_latents(self.latents, items, likelihood, self.weights, self.rng)
            if likelihood.quadratic:
                errors = users.edges.row_totals(users.squared_errors(items, likelihood))
                self.weights = likelihood.draw_weights(errors, users.edges.degrees, self.rng)
            users.draw(items, prior, likelihood, self.weights, self.rng)
        weights = ratio * self.weights
        return replace(draw, users=users.free_values(prior), weights=weights, trained=draw.users)
