"""Algebra on 3D vectors for Triton kernels. A vector is a tuple of three blocks, one for each coordinate."""

import triton
import triton.language as tl

Triple = tuple[tl.tensor, tl.tensor, tl.tensor]


@triton.jit
def load3(address: tl.tensor) -> "Triple":
    """Load three consecutive floats from each address."""
    return tl.load(address), tl.load(address + 1), tl.load(address + 2)


@triton.jit
def dot(a: "Triple", b: "Triple") -> tl.tensor:
    """Return the dot product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def multiply(a: "Triple", b: "Triple") -> "Triple":
    """Return the elementwise product."""
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@triton.jit
def combine(a: "Triple", p: tl.tensor, b: "Triple", q: tl.tensor) -> "Triple":
    """Return the linear combination a * p + b * q."""
    return a[0] * p + b[0] * q, a[1] * p + b[1] * q, a[2] * p + b[2] * q


@triton.jit
def cross(a: "Triple", b: "Triple") -> "Triple":
    """Return the cross product."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@triton.jit
def rotate(w: tl.tensor, axis: "Triple", v: "Triple") -> "Triple":
    """Rotate `v` by the unit quaternion (w, axis)."""
    crossed = cross(axis, v)
    return combine(combine(crossed, w, cross(axis, crossed), 1.0), 2.0, v, 1.0)
