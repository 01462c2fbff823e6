"""View-dependent colour, with a Gaussian's harmonics side by side so that they load and store in one piece."""

import triton
import triton.language as tl

from endo4d.backends.triton.triples import Triple, dot


@triton.jit
def _direction(offset: "Triple") -> tuple:
    near = tl.rsqrt(dot(offset, offset))
    return (offset[0] * near, offset[1] * near, offset[2] * near), near


@triton.jit
def _term(forms: tl.tensor, form: tl.constexpr, term: tl.constexpr) -> tl.tensor:
    return tl.load(forms + (form * 4 + term) * 16 + tl.arange(0, 16)[None, :])


@triton.jit
def _form(forms: tl.tensor, form: tl.constexpr, way: "Triple") -> tl.tensor:
    """See `geometry.harmonics.LINEAR_FORMS`."""
    value = _term(forms, form, 3)
    for axis in tl.static_range(3):
        value = value + _term(forms, form, axis) * way[axis][:, None]
    return value


@triton.jit
def _channel(index: tl.tensor, channel: tl.constexpr, COUNT: tl.constexpr) -> tuple:
    lane = tl.arange(0, 16)[None, :]
    return (index[:, None] * 3 + channel) * COUNT + lane, lane < COUNT


@triton.jit
def shade(
    color: "Triple", offset: "Triple", harmonics: tl.tensor, forms: tl.tensor, index: tl.tensor, COUNT: tl.constexpr
) -> "Triple":
    """The colour as seen along `offset`."""
    way, _ = _direction(offset)
    basis = _form(forms, 0, way) * _form(forms, 1, way) * _form(forms, 2, way)
    shaded: "tuple" = ()
    for channel in tl.static_range(3):
        at, used = _channel(index, channel, COUNT)
        shaded += (color[channel] + tl.sum(basis * tl.load(harmonics + at, used, 0.0), 1),)
    return shaded


@triton.jit
def shade_backward(
    d_color: "Triple",
    offset: "Triple",
    harmonics: tl.tensor,
    forms: tl.tensor,
    d_harmonics: tl.tensor,
    index: tl.tensor,
    drawn: tl.tensor,
    COUNT: tl.constexpr,
) -> "Triple":
    """Fills `d_harmonics`, and returns the gradient by the mean."""
    way, near = _direction(offset)
    a, b, c = _form(forms, 0, way), _form(forms, 1, way), _form(forms, 2, way)
    d_basis = tl.zeros_like(a)
    for channel in tl.static_range(3):
        at, used = _channel(index, channel, COUNT)
        tl.store(d_harmonics + at, tl.where(drawn[:, None], a * b * c * d_color[channel][:, None], 0.0), used)
        d_basis += tl.load(harmonics + at, used, 0.0) * d_color[channel][:, None]
    d_way: "tuple" = ()
    for axis in tl.static_range(3):
        slope = b * c * _term(forms, 0, axis) + a * c * _term(forms, 1, axis) + a * b * _term(forms, 2, axis)
        d_way += (tl.sum(d_basis * slope, 1),)
    along = dot(d_way, way)
    return (d_way[0] - along * way[0]) * near, (d_way[1] - along * way[1]) * near, (d_way[2] - along * way[2]) * near
