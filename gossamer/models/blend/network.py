"""The learner of lists: a logistic regression with one small hidden layer beside it."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
import scipy

from gossamer.arrays import Array
from gossamer.stored import Stored

Signals = dict[str, Array]
"""Named numbers for each of some pairs."""

# Adam. The learning rate falls to zero from _LEARNING_RATE over the root of the number of steps.
_BATCH, _EPOCHS, _FEWEST_STEPS = 2048, 25, 200
_LEARNING_RATE, _MEAN_DECAY, _SQUARE_DECAY = 0.6, 0.9, 0.99
# The precision of a Gaussian prior on the hidden layer: few hits leave a plain regression.
_PRECISION = 10.0
# Over the number of hits, the variance below which a contrast of the signals is not magnified.
_WHITENING_HITS = 100.0


def compressed(signals: Array, scales: Array) -> Array:
    """Return log(1 + |signal| / scale) with the signal's sign, for a row of each signal."""
    sizes = np.log(np.abs(signals) / scales[:, None] + 1)
    return np.asarray(np.copysign(sizes, signals))


@dataclass(frozen=True, eq=False)
class Network(Stored):
    """The log odds of a hit: ``bias + linear @ x + outer @ relu(inner @ x + offsets)``.

    `x` holds the `signals`, `compressed` by their `scales`. Without hidden units, the odds are a
    product of powers of signal + scale. `x` is held to the `limits` of what was learned from, as
    hidden units run wild beyond those.
    """

    signals: tuple[str, ...]
    scales: Annotated[Array, "signals"]
    linear: Annotated[Array, "signals"]
    bias: float
    inner: Annotated[Array, "units", "signals"]
    offsets: Annotated[Array, "units"]
    outer: Annotated[Array, "units"]
    limits: Annotated[Array | None, 2, "signals"] = None

    @classmethod
    def geometric(cls, scales: dict[str, float], bias: float) -> "Network":
        """Return the geometric mean of some signals, each plus its scale, times a constant."""
        powers, none = np.full(len(scales), 1 / len(scales)), np.zeros(0, np.float32)
        inner = np.zeros((0, len(scales)), np.float32)
        return cls(tuple(scales), np.array([*scales.values()]), powers, bias, inner, none, none)

    def less(self, plain: "Network") -> "Network":
        """Subtract a network without hidden units, on some of the same signals and scales."""
        linear = self.linear.copy()
        linear[[self.signals.index(name) for name in plain.signals]] -= plain.linear
        return replace(self, linear=linear, bias=self.bias - plain.bias)

    def __call__(self, signals: Signals) -> Array:
        inputs = compressed(np.array([signals[name] for name in self.signals], "f4"), self.scales)
        if self.limits is not None:
            np.clip(inputs, *self.limits[:, :, None], out=inputs)
        hidden = self.inner @ inputs
        hidden += self.offsets[:, None]
        np.maximum(hidden, 0, out=hidden)
        return np.asarray((self.linear @ inputs + self.outer @ hidden).astype(float) + self.bias)


def _whitening(centered: Array, hits: int) -> Array:
    """Return the matrix that makes signals, shape (pairs, signals), about uncorrelated.

    Signals are much alike, and most of what there is to learn lies in how they differ.
    """
    covariance = (centered.T @ centered).astype(float) / len(centered)
    spread = np.sqrt(np.maximum(covariance.diagonal(), 1e-6))
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    ridge = _WHITENING_HITS / (hits + 1)
    stretches = np.sqrt((1 + ridge) / (np.maximum(variances, 0) + ridge))
    return np.asarray((axes * stretches) @ axes.T / spread[:, None], np.float32)


class TrainingSettings(NamedTuple):
    """The hidden `units` and `most_steps` of each of some `networks`, which are averaged."""

    units: int
    most_steps: int
    networks: int = 1
    whitened: bool = True


def train(
    signals: Signals, scales: Array, hits: Array, settings: TrainingSettings, seed: int
) -> Network:
    """Minimise the log loss of `hits`, given their `signals`."""
    given = signals, scales, hits, settings
    several = [_trained(*given, seed + at) for at in range(settings.networks)]
    inner, offsets, outer = (
        np.concatenate([getattr(one, name) for one in several])
        for name in ("inner", "offsets", "outer")
    )
    linear = np.mean([one.linear for one in several], axis=0)
    bias = float(np.mean([one.bias for one in several]))
    ends = np.array([(values.min(), values.max()) for values in signals.values()], np.float32)
    limits = compressed(ends, scales).T.copy() if settings.units else None
    return Network(
        tuple(signals), scales, linear, bias, inner, offsets, outer / len(several), limits
    )


def _trained(
    signals: Signals, scales: Array, hits: Array, settings: TrainingSettings, seed: int
) -> Network:
    units, most_steps = settings.units, settings.most_steps
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(hits))
    inputs = compressed(np.array(list(signals.values()), np.float32), scales)
    center = inputs.mean(axis=1)
    inputs = inputs.T[order] - center
    whitening = _whitening(inputs, hits.sum() if settings.whitened else 0)
    # A last input of 1 carries the bias and the offsets.
    inputs = np.column_stack([inputs @ whitening, np.ones(len(hits), np.float32)])
    hits = hits[order].astype(np.float32)

    # The linear weights, the hidden units' weights, and the output's, as views of one vector.
    width = inputs.shape[1]
    parameters = np.zeros(width * (1 + units) + units, np.float32)
    linear, inner, outer = np.split(parameters, [width, width * (1 + units)])
    inner = inner.reshape(width, units)
    inner[:] = rng.standard_normal(inner.shape) / np.sqrt(width)
    linear[-1] = np.log((hits.sum() + 1) / (len(hits) - hits.sum() + 1))
    decay = np.float32(_PRECISION / len(hits))

    def gradient(rows: slice) -> Array:
        x = inputs[rows]
        active = np.maximum(x @ inner, 0)
        errors = (scipy.special.expit(x @ linear + active @ outer) - hits[rows]) / len(x)
        of_inner = (x.T * errors) @ (active > 0).astype(np.float32) * outer + decay * inner
        return np.concatenate([errors @ x, of_inner.ravel(), errors @ active + decay * outer])

    batches = -(-len(hits) // _BATCH)
    steps = int(np.clip(_EPOCHS * batches, _FEWEST_STEPS, most_steps))
    mean, square = np.zeros((2, len(parameters)), np.float32)
    for step in range(1, steps + 1):
        at = step % batches
        slope = gradient(slice(at * len(hits) // batches, (at + 1) * len(hits) // batches))
        mean += (1 - _MEAN_DECAY) * (slope - mean)
        square += (1 - _SQUARE_DECAY) * (slope**2 - square)
        rate = _LEARNING_RATE / steps**0.5 * (1 - step / steps) / (1 - _MEAN_DECAY**step)
        parameters -= rate * mean / (np.sqrt(square / (1 - _SQUARE_DECAY**step)) + 1e-8)

    # The whitening becomes part of the weights.
    direct, hidden = whitening @ linear[:-1], np.ascontiguousarray((whitening @ inner[:-1]).T)
    bias, offsets = float(linear[-1] - direct @ center), inner[-1] - hidden @ center
    return Network(tuple(signals), scales, direct, bias, hidden, offsets, outer.copy())
