"""Writes Gaussians as SPZ, Niantic's compressed splat format: a header, then each property in fixed point, gzipped.

Version 2 is written, since it is the one that every reader takes.
"""

import gzip
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from scipy.special import expit

from endo4d.backends import gaussians as spec
from endo4d.export.options import EXPORT
from endo4d.files import write_atomically
from endo4d.geometry.harmonics import DEGREE_0, compute_harmonic_rotation, count_harmonics

_VERSION, _COLOR_SCALE = 2, 0.15
_AXIS_SIGNS = np.array([1.0, -1.0, -1.0])  # from a PLY file's right, down, forward to right, up, back
_MAX_INT24 = 2**23 - 1
_MAX_FRACTIONAL_BITS = 24
_GZIP_HEADER_BYTES, _GZIP_FLAGS_OFFSET, _GZIP_HAS_COMMENT = 10, 3, 0x10


def write_spz(path: Path, rows: spec.Rows, harmonics: spec.Harmonics, comments: Sequence[str]) -> float:
    """Write the file, and return the fraction of Gaussians whose position, size or colour it could not hold."""
    values, count = rows.detach().double().numpy(), harmonics.shape[2]
    means, log_sizes = values[:, spec.MEAN] * _AXIS_SIGNS, values[:, spec.LOG_SCALE]
    widths = np.exp(np.median(log_sizes, axis=1))
    bits = _choose_fractional_bits(means, widths)
    steps = np.rint(means * 2**bits).clip(-_MAX_INT24, _MAX_INT24)
    # The format fixes the factors and offsets by which each property becomes a byte.
    colors = 255 * (0.5 + _COLOR_SCALE * (values[:, spec.COLOR] - 0.5) / DEGREE_0)
    sizes = 16 * (log_sizes + 10)
    flipped = harmonics.detach().numpy() * compute_harmonic_rotation(np.diag(_AXIS_SIGNS)).diagonal()[:count].round()
    harmonic_levels = 128 * (flipped.transpose(0, 2, 1).reshape(len(rows), 3 * count) + 1)
    degree = [count_harmonics(degree) for degree in range(4)].index(count)
    parts = (
        steps.astype("<i4", order="C")[..., None].view(np.uint8)[..., :3],
        _to_bytes(255 * expit(values[:, spec.OPACITY])).clip(1, 254),  # readers make infinite logits of 0 and 255
        _to_bytes(colors),
        _to_bytes(sizes),
        _to_bytes(127.5 * (_maximise_w(values[:, spec.ROTATION])[:, 1:] * _AXIS_SIGNS + 1)),
        _to_bytes(harmonic_levels),
    )
    header = struct.pack("<4sIIBBxx", b"NGSP", _VERSION, len(rows), degree, bits)
    with write_atomically(path) as partial:
        partial.write_bytes(
            _gzip_with_comment(header + b"".join(part.tobytes() for part in parts), "\n".join(comments))
        )
    # A flat Gaussian's thickness does not show, so its smallest scale may be clipped.
    visible_levels = np.column_stack([colors, np.sort(sizes)[:, 1:], harmonic_levels])
    misplaced = np.abs(steps / 2**bits - means).max(1) > widths / 2
    return float(np.mean(misplaced | ((visible_levels < -1) | (visible_levels > 256)).any(1)))


def _choose_fractional_bits(means: Float[np.ndarray, "gaussian 3"], widths: Float[np.ndarray, " gaussian"]) -> int:
    """Return enough fractional bits for the small Gaussians' positions, as far as the furthest one still fits.

    The format's usual 12 bits suit only scenes in metres.
    """
    with np.errstate(divide="ignore"):
        enough = np.ceil(np.log2(EXPORT.splats.spz_steps_per_size / np.percentile(widths, 5)))
        fitting = np.floor(np.log2(_MAX_INT24 / np.abs(means).max()))
    return int(np.clip(min(enough, fitting), 0, _MAX_FRACTIONAL_BITS))


def _maximise_w(quaternions: Float[np.ndarray, "gaussian 4"]) -> Float[np.ndarray, "gaussian 4"]:
    """Return unit quaternions of the same ellipsoids, with w at least a half.

    Readers work w out from the rounded x, y and z, which is degrees off where w is near 0. A rotation by 180° about one
    of its own axes leaves an ellipsoid as it was, and brings another component to w.
    """
    w, x, y, z = quaternions.T
    equivalents = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
    best = equivalents[np.abs(quaternions).argmax(1), :, np.arange(len(w))]
    return best / np.copysign(np.linalg.norm(best, axis=1, keepdims=True).clip(1e-30), best[:, :1])


def _to_bytes(values: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _gzip_with_comment(content: bytes, comment: str) -> bytes:
    """Gzip the content, with a comment in gzip's header (RFC 1952).

    SPZ itself has no room for text, and the `gzip` module cannot write that field.
    """
    packed = bytearray(gzip.compress(content, mtime=0))
    packed[_GZIP_FLAGS_OFFSET] |= _GZIP_HAS_COMMENT
    packed[_GZIP_HEADER_BYTES:_GZIP_HEADER_BYTES] = comment.encode("latin-1") + b"\0"
    return bytes(packed)
