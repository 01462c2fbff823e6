"""Three-vectors as tuples of blocks."""

import triton
import triton.language as tl

Triple = tuple[tl.tensor, tl.tensor, tl.tensor]


@triton.jit
def load3(at: tl.tensor) -> "Triple":
    """Three consecutive floats at each address."""
    return tl.load(at), tl.load(at + 1), tl.load(at + 2)


@triton.jit
def dot(a: "Triple", b: "Triple") -> tl.tensor:
    """The scalar product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def times(a: "Triple", b: "Triple") -> "Triple":
    """Part by part."""
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@triton.jit
def mix(a: "Triple", p: tl.tensor, b: "Triple", q: tl.tensor) -> "Triple":
    """a p + b q."""
    return a[0] * p + b[0] * q, a[1] * p + b[1] * q, a[2] * p + b[2] * q


@triton.jit
def cross(a: "Triple", b: "Triple") -> "Triple":
    """The vector product."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@triton.jit
def rotate(w: tl.tensor, axis: "Triple", v: "Triple") -> "Triple":
    """By the unit quaternion (w, axis)."""
    once = cross(axis, v)
    return mix(mix(once, w, cross(axis, once), 1.0), 2.0, v, 1.0)
