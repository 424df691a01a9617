"""Moving a model's additions together with the biases that trade against them.

An effect of genre can be undone by the biases of that genre's items. So it is well known given the
biases and far less known without them, and steps that hold the biases crawl. Here each addition
takes the biases along, by their linear response to it. Any fixed response is a valid change of
variables, for an optimiser and a sampler alike.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gossamer.arrays import Array
from gossamer.inference.graph import Edges
from gossamer.inference.hamiltonian import Metric
from gossamer.inference.pyro.density import Density
from gossamer.models.likelihoods.quadrature import expected_terms
from gossamer.models.vbpca.posterior import VertexPrior

_PROBE, _LONGEST_PROBE = 1e-4, 0.3
_ROUNDS = 15


class Biases(NamedTuple):
    """One side's biases. Their prior is taken with its coefficients integrated out."""

    values: Array
    features: Array
    regression: Array
    precision: float

    @classmethod
    def of(cls, values: Array, features: Array, prior: VertexPrior) -> "Biases":
        precision = 1 / prior.variances[-1] if prior.variances[-1] else 0.0
        return cls(values.astype(float), features, prior.coefficient_posterior()[0][1], precision)

    @classmethod
    def about(cls, values: Array, features: Array, prior: VertexPrior) -> "Biases":
        """Hold the coefficients, as for a fold-in."""
        free = cls.of(values - features @ prior.coefficients[:, -1], features, prior)
        return free._replace(regression=0 * free.regression)

    def coefficients(self, biases: Array) -> Array:
        return np.asarray(self.regression @ (self.features.T @ biases.astype(np.float32)))

    def explained(self, biases: Array) -> Array:
        return np.asarray(self.features @ self.coefficients(biases).astype(np.float32))


class Ridge:
    """A model's `density` along the ridge. The biases are the users', and then any of the items'.

    Attributes
    ----------
    response : scipy.sparse.csr_array, shape (vertices, additions)
    metric : Metric
        Of the additions' posterior, with the biases following them.
    """

    def __init__(self, density: Density, edges: Edges, owners: dict[str, str]) -> None:
        self.density, self.edges, size = density, edges, len(density.start)
        user = np.repeat(np.arange(edges.rows), edges.degrees)
        self._ends = user, edges.rows + edges.ends.astype(np.intp)
        self._vertices = edges.rows + edges.columns
        self.response = sparse.csr_array((self._vertices, size))
        self.metric = Metric.diagonal(np.full(size, _PROBE))
        model, shared = density.model, [np.zeros(0, int)]
        # One probe serves a site's entries for all vertices, since no edge depends on two of them.
        self._locals: list[tuple[Array, int]] = []
        for name, places in density.places.items():
            count = {"user": model.n_users, "item": model.n_items}.get(owners[name])
            if count in places.shape:
                columns = np.moveaxis(places, places.shape.index(count), -1).reshape(-1, count)
                self._locals += [(one, edges.rows * (owners[name] == "item")) for one in columns]
            else:
                shared.append(places.ravel())
        self._shared = np.concatenate(shared)

    @property
    def probes(self) -> int:
        return len(self._shared) + len(self._locals)

    def _by_vertex(self, terms: Array) -> Array:
        return np.asarray(sum(np.bincount(ends, terms, self._vertices) for ends in self._ends))

    def shifts(self, move: Array) -> tuple[Array, Array]:
        """Return by how much the biases follow a move, and each edge's f."""
        biases = self.response @ move
        return biases, biases[self._ends[0]] + biases[self._ends[1]]

    def parts(self, stacked: Array) -> list[Array]:
        return np.split(stacked, [self.edges.rows])

    def at(
        self, origin: Array, f: Array, sides: Sequence[Biases], vector: Array, slope: bool = True
    ) -> tuple[float, Array]:
        """Return the log density and its gradient, where `f` and `sides` are those of `origin`."""
        moved, shift = self.shifts(vector - origin)
        found, pulls = self.density(vector, f + shift, slope), np.zeros(self._vertices)
        total = found.total
        for side, change, pull in zip(sides, self.parts(moved), self.parts(pulls), strict=False):
            biases = side.values + change
            pull[:] = side.precision * (side.explained(biases) - biases)
            total += pull @ biases / 2
        if not slope:
            return total, found.gradient
        return total, found.gradient + (self._by_vertex(found.slopes) + pulls) @ self.response

    def _probes(self) -> list[Array]:
        return [*self._shared[:, None], *(places for places, _ in self._locals)]

    def _metric(self, gradient: Callable[[Array], Array], vector: Array, lengths: Array) -> Metric:
        """Measure the curvature by how far each probe lowers the gradient."""
        columns, diagonal = np.zeros((len(vector), len(self._shared))), np.ones(len(vector))
        first = gradient(vector)
        for at, places in enumerate(self._probes()):
            (moved := vector.copy())[places] += (length := lengths[places].clip(0, _LONGEST_PROBE))
            fall = first - gradient(moved)
            diagonal[places] = fall[places] / length
            if at < len(self._shared):
                columns[:, at] = fall / length
        return Metric.of(self._shared, columns, diagonal)

    def hold(self, vector: Array, f: Array) -> Array:
        """Return each number's sd, given the other numbers and the vertices."""
        lengths = self.metric.alone
        return self._metric(lambda one: self.density(one, f, True).gradient, vector, lengths).alone

    def find(self, vector: Array, f: Array, variance: Array, sides: Sequence[Biases]) -> None:
        """Set `response`. Slopes are averaged over each f's `variance`, which smooths any kink."""

        def slopes(places: Array, shift: float) -> Array:
            (moved := vector.copy())[places] += _PROBE
            terms = expected_terms(
                lambda one: self.density(moved, one).edges, f + shift, variance, 2
            )
            return terms[0] / _PROBE

        first = slopes(self._shared[:0], 0)
        curvature = first - slopes(self._shared[:0], _PROBE)
        # An edge of negative curvature counts as its mirror image, so that the system is definite.
        signs, curvature = np.sign(curvature), np.abs(curvature)
        pulls = [self._by_vertex(signs * (slopes(places, 0) - first)) for places in self._probes()]
        give, count = np.zeros(self._vertices), len(self._shared)
        stiffness = self.parts(self._by_vertex(curvature))
        for side, part, own in zip(sides, self.parts(give), stiffness, strict=False):
            part[:] = 1 / (own + side.precision) if side.precision else 0
        shared = np.reshape(pulls[:count], (count, self._vertices)).T
        blocks = [sparse.csr_array(self._solved(shared, give, sides, curvature))]
        for (places, low), pull in zip(self._locals, pulls[count:], strict=True):
            own = (give * pull)[low : low + len(places)]
            blocks.append(sparse.diags_array(own, offsets=-low, shape=(self._vertices, len(own))))
        order = np.argsort(np.concatenate(self._probes()))
        self.response = sparse.hstack(blocks, "csr")[:, order]

    def _solved(
        self, pulls: Array, give: Array, sides: Sequence[Biases], curvature: Array
    ) -> Array:
        """Return the biases at which some `pulls` are balanced, by Gauss and Seidel's method."""
        graph, biases = self.edges.with_values(curvature).matrix(), np.zeros_like(pulls)
        own, pulled, gives = self.parts(biases), self.parts(pulls), self.parts(give[:, None])
        for _ in range(_ROUNDS):
            for at, side in reversed(list(enumerate(sides))):
                others = graph.T @ own[0] if at else graph @ own[1]
                prior = side.precision * side.explained(own[at])
                own[at][:] = gives[at] * (pulled[at] - others + prior)
        return biases

    def measure(self, origin: Array, f: Array, sides: Sequence[Biases], vector: Array) -> None:
        """Set `metric`."""
        lengths = self.metric.alone
        self.metric = self._metric(lambda one: self.at(origin, f, sides, one)[1], vector, lengths)
