"""The products that take most of a step of SVI, and their gradients, in Pyro's float64."""

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import kernel


@kernel
def products(left: Array, rows: Array, right: Array, columns: Array, out: Array) -> None:
    """Set out[p] = left[rows[p]] . right[columns[p]]."""
    for pair in range(len(out)):
        row, column, total = rows[pair], columns[pair], 0.0
        for k in range(left.shape[1]):
            total += left[row, k] * right[column, k]
        out[pair] = total


@kernel
def add_gradients(slopes: Array, rows: Array, right: Array, columns: Array, out: Array) -> None:
    """Add to `out` the gradient of ``slopes . products`` with respect to `left`."""
    for pair in range(len(slopes)):
        row, column, slope = rows[pair], columns[pair], slopes[pair]
        for k in range(right.shape[1]):
            out[row, k] += slope * right[column, k]


@kernel
def shear_sums(shear: Array, noise: Array, sums: Array) -> None:
    """Add L @ noise to sums[0], and the rows' sums of squares to sums[1], for each vertex.

    A vertex's L is strictly lower triangular, and is its row of `shear`.
    """
    for vertex in range(len(shear)):
        for a in range(1, noise.shape[1]):
            product, squares = 0.0, 0.0
            for b in range(a):
                entry = shear[vertex, a * (a - 1) // 2 + b]
                product += entry * noise[vertex, b]
                squares += entry * entry
            sums[0, vertex, a] += product
            sums[1, vertex, a] += squares


@kernel
def shear_gradients(shear: Array, noise: Array, slopes: Array, out: Array) -> None:
    """Set `out` to the gradient of ``slopes . shear_sums`` with respect to `shear`."""
    for vertex in range(len(shear)):
        for a in range(1, noise.shape[1]):
            linear, square = slopes[0, vertex, a], 2 * slopes[1, vertex, a]
            for b in range(a):
                at = a * (a - 1) // 2 + b
                out[vertex, at] = linear * noise[vertex, b] + square * shear[vertex, at]
