"""Vector loads and stores. Arrays are C-contiguous and indexed as if flat.

With NUMBA_BOUNDSCHECK=1 every access here is checked, like Numba's own.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from endo4d.backends.cpu.simd.vector import FLOATS, I32, INTS, LANES, call_llvm, repeat, shuffle, vec


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int, count: Any = None) -> Any:
    """A pointer to `lanes` items, of which the first `count` will be touched."""
    if kind.layout != "C":
        raise TypeError("vector access needs a C-contiguous array")
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        count = index.type(lanes) if count is None else count
        with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            for position in (index, builder.add(index, builder.sub(count, count.type(1)))):
                inside = builder.icmp_unsigned("<", position, view.nitems)
                with builder.if_then(builder.not_(inside)):
                    context.call_conv.return_user_exc(builder, IndexError, ("vector access out of bounds",))
    item = context.get_data_type(kind.dtype)
    pointer = builder.gep(view.data, [index], inbounds=True)
    return pointer if lanes == 1 else builder.bitcast(pointer, ir.VectorType(item, lanes).as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", ir.Constant(INTS, list(range(LANES))), repeat(builder, builder.trunc(count, I32)))


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """One item, without the test for a negative index that `array[index]` makes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], 1))

    return array.dtype(array, types.intp), build


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """16 floats from a flat `index` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], LANES), align=4)

    return vec(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """16 floats to a flat `index` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], LANES), align=4)

    return types.void(array, types.intp, vec), build


@intrinsic
def load_some(_: Any, array: Any, index: Any, count: Any) -> Any:
    """The first `count` lanes, at most 16, from a float32 or uint8 array; the rest are zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_float = array.dtype == types.float32
        kind = FLOATS if is_float else ir.VectorType(ir.IntType(8), LANES)
        result = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(_address(context, builder, array, args[0], args[1], LANES), align=1), result)
            with part:
                pointer = _address(context, builder, array, args[0], args[1], LANES, args[2])
                name = f"llvm.masked.load.v16{'f32' if is_float else 'i8'}.p0"
                mask, zero = _first_lanes(builder, args[2]), ir.Constant(kind, None)
                builder.store(call_llvm(builder, name, kind, pointer, I32(1), mask, zero), result)
        return builder.load(result) if is_float else builder.uitofp(builder.load(result), FLOATS)

    return vec(array, types.intp, types.intp), build


@intrinsic
def store_some(_: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Write the first `count` lanes, at most 16."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(args[3], _address(context, builder, array, args[0], args[1], LANES), align=4)
            with part:
                pointer = _address(context, builder, array, args[0], args[1], LANES, args[2])
                mask = _first_lanes(builder, args[2])
                call_llvm(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), args[3], pointer, I32(4), mask)

    return types.void(array, types.intp, types.intp, vec), build


@intrinsic
def load_quad(_: Any, array: Any, index: Any) -> Any:
    """Four floats, repeated four times."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quad = builder.load(_address(context, builder, array, args[0], args[1], 4), align=4)
        return shuffle(builder, quad, quad, [lane % 4 for lane in range(LANES)])

    return vec(array, types.intp), build


@intrinsic
def copy_quad(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """Four floats, between flat indices."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        quad = builder.load(_address(context, builder, source, args[2], args[3], 4), align=4)
        builder.store(quad, _address(context, builder, target, args[0], args[1], 4), align=4)

    return types.void(target, types.intp, source, types.intp), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line at a flat `index`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, array, args[0], args[1], 1), cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, types.intp), build


@intrinsic
def transpose(_: Any, square: Any) -> Any:
    """Transpose the first 16x16 floats in place."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        starts = [context.get_constant(types.intp, LANES * row) for row in range(LANES)]
        pointers = [_address(context, builder, square, args[0], start, LANES) for start in starts]
        rows = [builder.load(pointer, align=4) for pointer in pointers]
        weave = [lane // 2 + LANES * (lane % 2) for lane in range(LANES)]
        for _ in range(4):  # four perfect shuffles swap the row's bits with the lane's
            rows = [
                shuffle(builder, rows[row], rows[row + 8], [lane + half for lane in weave])
                for row in range(8)
                for half in (0, 8)
            ]
        for row, pointer in zip(rows, pointers, strict=True):
            builder.store(row, pointer, align=4)

    return types.void(square), build
