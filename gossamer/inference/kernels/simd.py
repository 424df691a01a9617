"""A vector of 16 float32 lanes for Numba.

LLVM maps the vector to whatever registers the processor has. Spelling it out keeps short inner
loops free of the remainder handling that automatic vectorisation adds. Rows that kernels read this
way are padded to whole vectors: see `padded_zeros`.

Under `NUMBA_DISABLE_JIT=1` a vector is a NumPy array, and each primitive is the plain function that
its decorator is given.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import primitive

LANES = 16


def padded_zeros(rows: int, columns: int) -> Array:
    """Return float32 zeros with at least `columns` columns, each row on whole cache lines."""
    width = -(-columns // LANES) * LANES
    flat = np.zeros(rows * width + LANES, np.float32)
    skip = -flat.ctypes.data // flat.itemsize % LANES
    return flat[skip : skip + rows * width].reshape(rows, width)


def padded(values: Array) -> Array:
    """Return a copy of a matrix in the layout of `padded_zeros`."""
    result = padded_zeros(*values.shape)
    result[:, : values.shape[1]] = values
    return result


def aligned(rows: Array) -> Array:
    """Return padded rows that came over a network or from a file to the start of a cache line."""
    return rows if rows.flags.writeable and not rows.ctypes.data % (4 * LANES) else padded(rows)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


vector = _VectorType("float32x16")
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Return a vector as it is, and a number in every lane."""
    if kind == vector:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_lanes(context, builder, *pair) for pair in pairs))

    return generate


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: vector if vector in (a, b) else None)
    emit = _lanewise(lambda code, a, b: getattr(code, instruction)(a, b, flags=["contract"]))
    for operands in ((vector, vector), (vector, types.Number), (types.Number, vector)):
        lower_builtin(operation, *operands)(emit)


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), "f" + _name.removeprefix("true"))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), _FLOATS.as_pointer())


def _is_flat(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


def _plain(value: Any) -> Array:
    return np.full(LANES, value, np.float32)


@primitive(lambda array, offset: array.flat[offset : offset + LANES])
def load(_: Any, array: Any, offset: Any) -> Any:
    """Read the lanes that start at a flat offset of a C-ordered float32 array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (vector(array, types.intp), generate) if _is_flat(array) else None


@primitive(lambda array, offset, value: array.put(range(offset, offset + LANES), value))
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write the lanes that start at a flat offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return (types.void(array, types.intp, vector), generate) if _is_flat(array) else None


def _plain_two(array: Array, offset: int, step: int) -> tuple[Array, Array]:
    if array.dtype == np.float32:
        return load(array, offset), load(array, offset + step)
    halves = (array.flat[offset : offset + 2 * LANES].astype(np.uint32) << 16).view(np.float32)
    return halves[::2], halves[1::2]


@primitive(_plain_two)
def load_two(_: Any, array: Any, offset: Any, step: Any) -> Any:
    """Read the vectors at `offset` and `step` later, of float32 rows or of `edges.rounded` ones."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = values, (values[0], builder.add(*values[1:]))
        two = [builder.load(_address(context, builder, signature, at), align=4) for at in places]
        if array.dtype == types.uint16:
            bits = builder.bitcast(two[0], _INTS)
            two = [
                builder.shl(bits, _INTS([16] * LANES)),
                builder.and_(bits, _INTS([-(2**16)] * LANES)),
            ]
        return cgutils.pack_array(builder, [builder.bitcast(one, _FLOATS) for one in two])

    return types.UniTuple(vector, 2)(array, types.intp, types.intp), generate


@primitive(lambda array, offset: None)
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line at a flat offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        call = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(call, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), generate


@primitive(_plain)
def splat(_: Any, number: Any) -> Any:
    """Put one number in every lane."""
    return vector(number), _lanewise(lambda _, lanes: lanes)


@primitive(lambda a, b, x, y: _plain(np.where(_plain(a) < _plain(b), x, y)))
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Choose `then` in the lanes where a < b, and `otherwise` in the rest."""
    emit = _lanewise(lambda code, a, b, x, y: code.select(code.fcmp_ordered("<", a, b), x, y))
    return vector(a, b, then, otherwise), emit


@primitive(lambda a, b: (_plain(a) < _plain(b)).any())
def any_less(_: Any, a: Any, b: Any) -> Any:
    """Return whether a < b in any lane."""

    def emit(code: Any, a: Any, b: Any) -> Any:
        bits = code.bitcast(code.fcmp_ordered("<", a, b), ir.IntType(LANES))
        return code.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(a, b), _lanewise(emit)


@primitive(lambda value: np.float64(value.sum()))  # a float32 would narrow the sums it is added to
def total(_: Any, value: Any) -> Any:
    """Add up the lanes, in a fixed order."""

    def emit(code: Any, lanes: Any) -> Any:
        while (half := lanes.type.count // 2) > 0:
            low, high = (ir.VectorType(_INT, half)(list(range(s, s + half))) for s in (0, half))
            lanes = code.fadd(*(code.shuffle_vector(lanes, lanes, part) for part in (low, high)))
        return code.extract_element(lanes, _INT(0))

    return types.float32(vector), _lanewise(emit)


@primitive(lambda value: value.astype(np.int32).view(np.float32))
def from_bits(_: Any, value: Any) -> Any:
    """Return the floats whose bit patterns are the whole numbers in the lanes."""
    return vector(vector), _lanewise(lambda code, x: code.bitcast(code.fptosi(x, _INTS), _FLOATS))


@primitive(lambda value: _plain((_plain(value).view(np.uint32) >> 23) - 127.0))
def exponent(_: Any, value: Any) -> Any:
    """Return floor(log2(x)) of positive lanes."""

    def emit(code: Any, x: Any) -> Any:
        biased = code.lshr(code.bitcast(x, _INTS), _INTS([23] * LANES))
        return code.sitofp(code.sub(biased, _INTS([127] * LANES)), _FLOATS)

    return vector(vector), _lanewise(emit)


@primitive(np.sqrt)
def sqrt(_: Any, value: Any) -> Any:
    def emit(code: Any, x: Any) -> Any:
        shape, name = ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.sqrt.v{LANES}f32"
        return code.call(cgutils.get_or_insert_function(code.module, shape, name), [x])

    return vector(vector), _lanewise(emit)
