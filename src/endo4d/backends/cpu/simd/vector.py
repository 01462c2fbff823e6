"""A 16-lane float32 value for Numba kernels. LLVM maps it to AVX-512, AVX2 or NEON.

Scalars broadcast wherever a vector is expected. In each intrinsic, the outer function sees Numba types and the
inner one, `build`, sees LLVM values.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
F32, I32 = ir.FloatType(), ir.IntType(32)
FLOATS, INTS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)

Vec = Any
"""Annotates a 16-lane value, which exists only inside compiled code."""


class _VecType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="f32x16")


vec = _VecType()


@register_model(_VecType)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call of an LLVM intrinsic, declaring it if need be."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Emit a shuffle that picks lanes from two vectors laid end to end."""
    picks = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with the scalar in every lane."""
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined), scalar, I32(0))
    return shuffle(builder, first, first, [0] * LANES)


def _make_vector_build(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a `build` that calls `emit(builder, *vectors)`, after broadcasting any scalar arguments."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            value if kind == vec else emit_broadcast(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return build


def _define_intrinsic(arity: int, emit: Callable[..., Any], result: Any = vec) -> Any:
    """Return an intrinsic that takes `arity` vectors or scalars, and whose code `emit` writes."""
    build = _make_vector_build(emit)
    # Numba reads the number of arguments off the function.
    typers = {
        1: lambda _, a: (result(a), build),
        2: lambda _, a, b: (result(a, b), build),
        4: lambda _, a, b, c, d: (result(a, b, c, d), build),
    }
    return intrinsic(typers[arity])


def _define_arithmetic(operators: tuple[Any, Any], instruction: str) -> None:
    """Lower operators straight to an LLVM instruction. An `overload` would compile a function per pair of types."""
    build = _make_vector_build(lambda builder, x, y: getattr(builder, instruction)(x, y, flags=("contract",)))
    for each in operators:
        type_callable(each)(lambda _: lambda x, y: vec if vec in (x, y) else None)
        for pair in (_VecType, _VecType), (_VecType, types.Number), (types.Number, _VecType):
            lower_builtin(each, *pair)(build)


_define_arithmetic((operator.add, operator.iadd), "fadd")
_define_arithmetic((operator.sub, operator.isub), "fsub")
_define_arithmetic((operator.mul, operator.imul), "fmul")
_define_arithmetic((operator.truediv, operator.itruediv), "fdiv")
type_callable(operator.neg)(lambda _: lambda x: vec if x == vec else None)
lower_builtin(operator.neg, _VecType)(_make_vector_build(lambda builder, x: builder.fneg(x)))


def _select_less(builder: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), then, otherwise)


def _any_less(builder: Any, x: Any, y: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", x, y), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _add_exponent(builder: Any, x: Any, shifted: Any) -> Any:
    exponent = builder.shl(builder.bitcast(shifted, INTS), ir.Constant(INTS, 23))
    return builder.bitcast(builder.add(builder.bitcast(x, INTS), exponent), FLOATS)


def _exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, INTS), ir.Constant(INTS, 23))
    return builder.sitofp(builder.sub(biased, ir.Constant(INTS, 127)), FLOATS)


def _span_bits(builder: Any, bounds: Any) -> Any:
    one = ir.Constant(INTS, 1)
    below = builder.sub(builder.shl(one, builder.fptosi(bounds, INTS)), one)
    stops, starts = shuffle(builder, below, below, range(8)), shuffle(builder, below, below, range(8, 16))
    rows = builder.trunc(builder.and_(stops, builder.not_(starts)), ir.VectorType(ir.IntType(8), 8))
    return builder.bitcast(rows, ir.IntType(64))


def _emit_sums(builder: Any, vectors: list[Any]) -> Any:
    """Emit a vector whose lane i is the sum of vector i. Each iteration halves the lanes that a vector occupies."""
    width = LANES
    while width > 1:
        vectors += [ir.Constant(FLOATS, 0.0)] * (len(vectors) % 2)
        width //= 2
        low = [lane for lane in range(2 * LANES) if lane // width % 2 == 0]
        vectors = [
            builder.fadd(shuffle(builder, a, b, low), shuffle(builder, a, b, [lane + width for lane in low]))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


broadcast = _define_intrinsic(1, lambda builder, x: x)
"""`broadcast(x)` is a vector with the scalar x in every lane."""
absolute = _define_intrinsic(1, lambda builder, x: call_llvm(builder, "llvm.fabs.v16f32", FLOATS, x))
sqrt = _define_intrinsic(1, lambda builder, x: call_llvm(builder, "llvm.sqrt.v16f32", FLOATS, x))
floor = _define_intrinsic(1, lambda builder, x: call_llvm(builder, "llvm.floor.v16f32", FLOATS, x))
if_less = _define_intrinsic(4, _select_less)
"""`if_less(x, y, then, otherwise)` is `then` where x < y, and `otherwise` elsewhere, including at NaN."""
minimum = _define_intrinsic(2, lambda builder, x, bound: _select_less(builder, x, bound, x, bound))
"""`minimum(x, bound)` is the smaller in each lane. NaN in x gives the bound."""
maximum = _define_intrinsic(2, lambda builder, x, bound: _select_less(builder, bound, x, x, bound))
"""`maximum(x, bound)` is the larger in each lane. NaN in x gives the bound."""
any_less = _define_intrinsic(2, _any_less, types.boolean)
"""`any_less(x, y)` is whether x < y in any lane."""
sum_lanes = _define_intrinsic(
    1, lambda builder, x: builder.extract_element(_emit_sums(builder, [x]), I32(0)), types.float32
)
"""`sum_lanes(x)` is the sum of the 16 lanes, as a scalar."""
add_exponent = _define_intrinsic(2, _add_exponent)
"""`add_exponent(x, n + 1.5 * 2**23)` is x * 2**n, for a whole n."""
exponent = _define_intrinsic(1, _exponent)
"""`exponent(x)` is floor(log2(x)), for x > 0."""
span_bits = _define_intrinsic(1, _span_bits, types.uint64)
"""`span_bits(x)` is an 8x8 grid of bits, whose row r is set from column x[8 + r] up to but not including column x[r].
Lanes must lie in [0, 8]."""


@intrinsic
def sum_each_vector(_: Any, vectors: Any) -> Any:
    """Return a vector whose lane i is the sum of the lanes of `vectors[i]`, for a tuple of up to 16 vectors."""
    return vec(vectors), lambda context, builder, signature, args: _emit_sums(
        builder, cgutils.unpack_tuple(builder, *args)
    )


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero integer."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.uint64), build
