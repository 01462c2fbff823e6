"""Vector loads and stores for the CPU kernels, as Numba intrinsics. Arrays are C-contiguous and indexed as if flat.

With NUMBA_BOUNDSCHECK=1 every access here is checked, like Numba's own.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from endo4d.backends.cpu.simd.vector import FLOATS, I32, INTS, LANES, call_llvm, emit_broadcast, shuffle, vec


def _emit_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int, count: Any = None) -> Any:
    """Emit a pointer to `lanes` items, and any bounds check for the first `count`, which will be accessed."""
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


def _mask_first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(
        "<", ir.Constant(INTS, list(range(LANES))), emit_broadcast(builder, builder.trunc(count, I32))
    )


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """Load one item, without the test for a negative index that `array[index]` makes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, array, args[0], args[1], 1))

    return array.dtype(array, types.intp), build


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the 16 floats from a flat `index` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, array, args[0], args[1], LANES), align=4)

    return vec(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store 16 floats from a flat `index` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_pointer(context, builder, array, args[0], args[1], LANES), align=4)

    return types.void(array, types.intp, vec), build


@intrinsic
def load_partial(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Load the first `count` lanes, at most 16, from a float32 or uint8 array. The other lanes are zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_float = array.dtype == types.float32
        kind = FLOATS if is_float else ir.VectorType(ir.IntType(8), LANES)
        result = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(
                    builder.load(_emit_pointer(context, builder, array, args[0], args[1], LANES), align=1), result
                )
            with part:
                pointer = _emit_pointer(context, builder, array, args[0], args[1], LANES, args[2])
                name = f"llvm.masked.load.v16{'f32' if is_float else 'i8'}.p0"
                mask, zero = _mask_first_lanes(builder, args[2]), ir.Constant(kind, None)
                builder.store(call_llvm(builder, name, kind, pointer, I32(1), mask, zero), result)
        return builder.load(result) if is_float else builder.uitofp(builder.load(result), FLOATS)

    return vec(array, types.intp, types.intp), build


@intrinsic
def store_partial(_: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Store the first `count` lanes, at most 16."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(args[3], _emit_pointer(context, builder, array, args[0], args[1], LANES), align=4)
            with part:
                pointer = _emit_pointer(context, builder, array, args[0], args[1], LANES, args[2])
                mask = _mask_first_lanes(builder, args[2])
                call_llvm(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), args[3], pointer, I32(4), mask)

    return types.void(array, types.intp, types.intp, vec), build


@intrinsic
def load_quad(_: Any, array: Any, index: Any) -> Any:
    """Load four floats, repeated four times across the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quad = builder.load(_emit_pointer(context, builder, array, args[0], args[1], 4), align=4)
        return shuffle(builder, quad, quad, [lane % 4 for lane in range(LANES)])

    return vec(array, types.intp), build


@intrinsic
def copy_quad(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """Copy four floats from the flat index `start` of `source` to the flat index `to` of `target`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        quad = builder.load(_emit_pointer(context, builder, source, args[2], args[3], 4), align=4)
        builder.store(quad, _emit_pointer(context, builder, target, args[0], args[1], 4), align=4)

    return types.void(target, types.intp, source, types.intp), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line at a flat `index`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_emit_pointer(context, builder, array, args[0], args[1], 1), cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, types.intp), build


@intrinsic
def transpose(_: Any, square: Any) -> Any:
    """Transpose the first 16x16 floats in place."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        starts = [context.get_constant(types.intp, LANES * row) for row in range(LANES)]
        pointers = [_emit_pointer(context, builder, square, args[0], start, LANES) for start in starts]
        rows = [builder.load(pointer, align=4) for pointer in pointers]
        interleaved = [lane // 2 + LANES * (lane % 2) for lane in range(LANES)]
        for _ in range(4):  # four perfect shuffles swap the row's bits with the lane's
            rows = [
                shuffle(builder, rows[row], rows[row + 8], [lane + half for lane in interleaved])
                for row in range(8)
                for half in (0, 8)
            ]
        for row, pointer in zip(rows, pointers, strict=True):
            builder.store(row, pointer, align=4)

    return types.void(square), build
