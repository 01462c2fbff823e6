"""Gaussians as SPZ, Niantic's compressed splat format: a gzipped header, then each property in fixed point.

Version 2 is the one that every reader takes.
"""

import gzip
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from scipy.special import expit

from endo4d.backends import gaussians as spec
from endo4d.files import atomically
from endo4d.geometry.harmonics import DEGREE_0, harmonic_count, harmonic_rotation

_VERSION, _COLOR_SCALE = 2, 0.15
_TURN = np.array([1.0, -1.0, -1.0])  # from a PLY file's right, down, forward to right, up, back
_MOST_STEPS, _MOST_BITS, _STEPS_PER_SIZE = 2**23 - 1, 24, 64
_GZIP_HEADER, _GZIP_FLAGS, _GZIP_HAS_COMMENT = 10, 3, 0x10


def write_spz(path: Path, rows: spec.Rows, harmonics: spec.Harmonics, comments: Sequence[str]) -> float:
    """Returns the share of the Gaussians whose place, size or colour lies beyond what the format holds."""
    values, count = rows.detach().double().numpy(), harmonics.shape[2]
    means, log_sizes = values[:, spec.MEAN] * _TURN, values[:, spec.LOG_SCALE]
    widths = np.exp(np.median(log_sizes, axis=1))
    bits = _fractional_bits(means, widths)
    steps = np.rint(means * 2**bits).clip(-_MOST_STEPS, _MOST_STEPS)
    colors = 255 * (0.5 + _COLOR_SCALE * (values[:, spec.COLOR] - 0.5) / DEGREE_0)
    sizes = 16 * (log_sizes + 10)
    turned = harmonics.detach().numpy() * harmonic_rotation(np.diag(_TURN)).diagonal()[:count].round()
    higher = 128 * (turned.transpose(0, 2, 1).reshape(len(rows), 3 * count) + 1)
    degree = [harmonic_count(degree) for degree in range(4)].index(count)
    parts = (
        steps.astype("<i4", order="C")[..., None].view(np.uint8)[..., :3],
        _bytes(255 * expit(values[:, spec.OPACITY])).clip(1, 254),  # readers make infinite logits of 0 and 255
        _bytes(colors),
        _bytes(sizes),
        _bytes(127.5 * (_least_turns(values[:, spec.ROTATION])[:, 1:] * _TURN + 1)),
        _bytes(higher),
    )
    header = struct.pack("<4sIIBBxx", b"NGSP", _VERSION, len(rows), degree, bits)
    with atomically(path) as partial:
        partial.write_bytes(_gzipped(header + b"".join(part.tobytes() for part in parts), "\n".join(comments)))
    # A flat Gaussian's thickness does not show, so its least size may be cut off.
    shown = np.column_stack([colors, np.sort(sizes)[:, 1:], higher])
    misplaced = np.abs(steps / 2**bits - means).max(1) > widths / 2
    return float(np.mean(misplaced | ((shown < -1) | (shown > 256)).any(1)))


def _fractional_bits(means: Float[np.ndarray, "gaussian 3"], widths: Float[np.ndarray, " gaussian"]) -> int:
    """The usual 12 suit metres. These are enough for the small Gaussians in any unit, if the furthest then fits."""
    with np.errstate(divide="ignore"):
        enough = np.ceil(np.log2(_STEPS_PER_SIZE / np.percentile(widths, 5)))
        fitting = np.floor(np.log2(_MOST_STEPS / np.abs(means).max()))
    return int(np.clip(min(enough, fitting), 0, _MOST_BITS))


def _least_turns(quaternions: Float[np.ndarray, "gaussian 4"]) -> Float[np.ndarray, "gaussian 4"]:
    """Unit quaternions of the same ellipsoids, with w at least a half.

    Readers work w out from the rounded x, y and z, which is degrees off where w is near 0. A half turn about one of
    its own axes leaves an ellipsoid as it was, and brings another component to w.
    """
    w, x, y, z = quaternions.T
    alike = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
    best = alike[np.abs(quaternions).argmax(1), :, np.arange(len(w))]
    return best / np.copysign(np.linalg.norm(best, axis=1, keepdims=True).clip(1e-30), best[:, :1])


def _bytes(values: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _gzipped(content: bytes, comment: str) -> bytes:
    """SPZ has no room for text, but gzip's header has (RFC 1952). The `gzip` module cannot fill it."""
    packed = bytearray(gzip.compress(content, mtime=0))
    packed[_GZIP_FLAGS] |= _GZIP_HAS_COMMENT
    packed[_GZIP_HEADER:_GZIP_HEADER] = comment.encode("latin-1") + b"\0"
    return bytes(packed)
