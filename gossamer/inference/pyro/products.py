"""Compiled torch operations, in place of those that would build large arrays at every step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gossamer.arrays import Array
from gossamer.inference.kernels import products as kernels

_LEAST_NUMBERS = 20_000  # below this, the arrays stay in the cache, and torch is as quick


def pair_products(left: Tensor, rows: Tensor, right: Tensor, columns: Tensor) -> Tensor:
    """Return ``left[..., rows[p], :] . right[..., columns[p], :]``, shape (..., pairs)."""
    large = len(rows) * left.shape[-1] >= _LEAST_NUMBERS and left.shape[1:] == right.shape[1:]
    if large and _can_index(left, rows) and _can_index(right, columns):
        return _Products.apply(left, rows, right, columns)  # type: ignore[no-any-return,no-untyped-call]
    return (left.index_select(-2, rows) * right.index_select(-2, columns)).sum(-1)


def shear_sums(shear: Tensor, noise: Tensor) -> Tensor | None:
    """Return the `sums` of the kernel of this name, or None if torch had better find them."""
    suited = shear.numel() >= _LEAST_NUMBERS and shear.shape[:-1] == noise.shape[:-1]
    return _ShearSums.apply(shear, noise) if suited and _is_plain(shear) else None  # type: ignore[no-untyped-call]


def _is_plain(matrix: Tensor) -> bool:
    """The kernels would be hidden from whatever traces or wraps a tensor."""
    tracing = torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
    plain = type(matrix) in (Tensor, torch.nn.Parameter) and matrix.is_cpu and not tracing
    return plain and matrix.dtype == torch.float64 and matrix.dim() == 2


def _can_index(matrix: Tensor, codes: Tensor) -> bool:
    """The kernels check no bounds."""
    return _is_plain(matrix) and bool(codes.min() >= 0 and codes.max() < len(matrix))


def _arrays(*tensors: Tensor) -> list[Array]:
    return [each.detach().contiguous().numpy() for each in tensors]


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, rows: Tensor, right: Tensor, columns: Tensor) -> Tensor:
        context.save_for_backward(left, rows, right, columns)
        out = np.empty(len(rows))
        kernels.products(*_arrays(left, rows, right, columns), out)
        return torch.from_numpy(out)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None, Tensor, None]:
        left, rows, right, columns = context.saved_tensors

        def gradient(own: Tensor, places: Tensor, other: Tensor, ends: Tensor) -> Tensor:
            out = own.new_zeros(own.shape)
            if torch.is_grad_enabled():  # a second derivative is wanted
                return out.index_add(0, places, slopes[:, None] * other[ends])
            kernels.add_gradients(*_arrays(slopes, places, other, ends, out))
            return out

        of_left = gradient(left, rows, right, columns)
        return of_left, None, gradient(right, columns, left, rows), None


class _ShearSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, shear: Tensor, noise: Tensor) -> Tensor:
        context.save_for_backward(shear, noise)
        sums = noise.new_zeros(2, *noise.shape)
        kernels.shear_sums(*_arrays(shear, noise, sums))
        return sums

    @staticmethod
    @once_differentiable
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None]:
        shear, noise = context.saved_tensors
        out = shear.new_empty(shear.shape)
        kernels.shear_gradients(*_arrays(shear, noise, slopes, out))
        return out, None
