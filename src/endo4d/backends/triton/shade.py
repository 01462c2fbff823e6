"""View-dependent colour for `project`. A Gaussian's spherical harmonics lie side by side, to load in one piece."""

import triton
import triton.language as tl

from endo4d.backends.triton.triples import Triple, dot


@triton.jit
def _normalise(offset: "Triple") -> tuple:
    inverse_distance = tl.rsqrt(dot(offset, offset))
    return (offset[0] * inverse_distance, offset[1] * inverse_distance, offset[2] * inverse_distance), inverse_distance


@triton.jit
def _load_term(forms: tl.tensor, form: tl.constexpr, term: tl.constexpr) -> tl.tensor:
    return tl.load(forms + (form * 4 + term) * 16 + tl.arange(0, 16)[None, :])


@triton.jit
def _evaluate_form(forms: tl.tensor, form: tl.constexpr, direction: "Triple") -> tl.tensor:
    """Return one factor of every harmonic. Each is a product of three linear forms: `harmonics.LINEAR_FORMS`."""
    value = _load_term(forms, form, 3)
    for axis in tl.static_range(3):
        value = value + _load_term(forms, form, axis) * direction[axis][:, None]
    return value


@triton.jit
def _locate_channel(index: tl.tensor, channel: tl.constexpr, COUNT: tl.constexpr) -> tuple:
    lane = tl.arange(0, 16)[None, :]
    return (index[:, None] * 3 + channel) * COUNT + lane, lane < COUNT


@triton.jit
def shade(
    color: "Triple", offset: "Triple", harmonics: tl.tensor, forms: tl.tensor, index: tl.tensor, COUNT: tl.constexpr
) -> "Triple":
    """Return the colour as seen along `offset`, the vector from the camera to the Gaussian."""
    direction, _ = _normalise(offset)
    basis = (
        _evaluate_form(forms, 0, direction) * _evaluate_form(forms, 1, direction) * _evaluate_form(forms, 2, direction)
    )
    shaded: "tuple" = ()
    for channel in tl.static_range(3):
        offsets, mask = _locate_channel(index, channel, COUNT)
        shaded += (color[channel] + tl.sum(basis * tl.load(harmonics + offsets, mask, 0.0), 1),)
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
    """Fill `d_harmonics`, and return the gradient with respect to the Gaussian's mean."""
    direction, inverse_distance = _normalise(offset)
    a, b, c = (
        _evaluate_form(forms, 0, direction),
        _evaluate_form(forms, 1, direction),
        _evaluate_form(forms, 2, direction),
    )
    d_basis = tl.zeros_like(a)
    for channel in tl.static_range(3):
        offsets, mask = _locate_channel(index, channel, COUNT)
        tl.store(d_harmonics + offsets, tl.where(drawn[:, None], a * b * c * d_color[channel][:, None], 0.0), mask)
        d_basis += tl.load(harmonics + offsets, mask, 0.0) * d_color[channel][:, None]
    d_direction: "tuple" = ()
    for axis in tl.static_range(3):
        derivative = (
            b * c * _load_term(forms, 0, axis) + a * c * _load_term(forms, 1, axis) + a * b * _load_term(forms, 2, axis)
        )
        d_direction += (tl.sum(d_basis * derivative, 1),)
    radial = dot(d_direction, direction)
    return (
        (d_direction[0] - radial * direction[0]) * inverse_distance,
        (d_direction[1] - radial * direction[1]) * inverse_distance,
        (d_direction[2] - radial * direction[2]) * inverse_distance,
    )
