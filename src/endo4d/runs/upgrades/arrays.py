"""Decode the arrays of compact models before format 6, and of live models before format 8.

`StoredModel` passes every file through `upgrade_arrays`. The numbers here are facts of those formats.
"""

import json
import zlib
from pathlib import Path

import numpy as np
from jaxtyping import Float32

from endo4d.backends import gaussians as spec
from endo4d.model.splats import describe_live_scene, make_isotropic_rows
from endo4d.runs.compact import MAX_VALUES, Arrays
from endo4d.runs.damage import read_npz
from endo4d.runs.record import ANCHORING

_NOT_MEANS = [column for column in range(spec.USED_COLUMNS) if column not in range(spec.COLUMNS)[spec.MEAN]]


def upgrade_arrays(stored: Arrays, metadata: dict[str, str], folder: Path) -> tuple[Arrays, dict[str, str]]:
    """Return the arrays and the metadata of the model in `folder` under the names that they have now."""
    if "live" in metadata:
        return _upgrade_live(stored, json.loads(metadata["live"]), read_anchoring(folder))
    if "means" in stored:
        rows = stored["rows"] = np.zeros((len(stored["means"]), spec.COLUMNS), np.float32)
        rows[:, spec.MEAN], rows[:, _NOT_MEANS] = stored["means"], stored["other_columns"]
        if curves := json.loads(metadata["scene"])["curves"]:
            stored["curves"] = _decode_curves(stored, curves["knots"])
    if "highlights.matte.unrounded" in stored:
        stored["highlights.matte.items"] = np.array(stored["highlights.matte.unrounded"].shape[1])
    return stored, metadata


def read_anchoring(folder: Path) -> Arrays:
    """Return the arrays of a run's anchoring.npz, with `deviations` decoded to pixels, as (time, node, kind)."""
    with read_npz(folder / ANCHORING) as arrays:
        return arrays | {"deviations": np.exp2(arrays["deviations"].mT / np.float32(4) - 8)}


def _decode_curves(stored: Arrays, knots: int) -> Float32[np.ndarray, "knot n 4"]:
    """Decode curves that are stored as whole steps, as differences in time and from the green channel."""
    changing = stored["curve_changes"]
    shape = 2, knots, spec.APPEARANCE, int(changing.sum())
    if knots * spec.APPEARANCE * len(changing) > MAX_VALUES:
        raise ValueError("too many knots")
    low, high = _inflate(stored["curve_levels"], shape)
    zigzag = high.astype(np.uint16) << 8 | low
    levels = (zigzag >> 1 ^ -(zigzag & 1)).view(np.int16)
    levels[:, 1::2] += levels[:, 2:3]
    curves = np.zeros((knots, len(changing), spec.APPEARANCE), np.float32)
    curves[:, changing] = levels.cumsum(0, np.int16).mT * stored["curve_steps"]
    return curves


def _upgrade_live(stored: Arrays, times: list[float], anchoring: Arrays) -> tuple[Arrays, dict[str, str]]:
    """Convert a live model's arrays and metadata.

    Its colours are their six high bits, as differences in time and from green. One node in three has deviations.
    """
    positions, weights, (first, _) = stored["live.places"], stored["live.weights"].astype("f4"), stored["live.lives"]
    rows = make_isotropic_rows(stored["live.means"], stored["live.sizes"])
    offsets = np.zeros((len(times), len(positions), 3), "f4")
    if len(times) > 255:
        raise ValueError("too many frames")
    offsets[:, stored["live.moving"]] = stored["live.offsets"]
    changes = _inflate(stored["live.colors"], (len(times), len(rows), 3)).copy()
    changes[..., ::2] += changes[..., 1:2]
    levels = changes.cumsum(0, np.uint8)
    levels = np.where((np.arange(len(times))[:, None] < first)[..., None], levels[first, range(len(rows))], levels)
    colors = (4 * levels + np.float32(1.5)) / 255
    rows[:, spec.COLOR] = colors[0]
    arrays = {
        "rows": rows,
        "harmonics": stored["harmonics"],
        "colors": colors - colors[0],
        "lives": stored["live.lives"],
        "skin.corners": stored["live.corners"],
        "skin.weights": weights / weights.sum(1, keepdims=True),
        "motion.places": positions,
        "motion.offsets": offsets,
        "motion.gauged": np.arange(0, len(positions), 3),
        "motion.deviations": anchoring["deviations"][..., :3] * (1, 1, 0),
    }
    motion = {"times": times, "cubic_share": 0, "taps": 4, "step": None, "pixel": float(anchoring["pixel"])}
    return arrays, {"scene": describe_live_scene(times, positions, stored["live.sizes"]), "motion": json.dumps(motion)}


def _inflate(deflated: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    inflated = zlib.decompressobj().decompress(deflated.tobytes(), int(np.prod(shape)) + 1)
    return np.frombuffer(inflated, np.uint8).reshape(shape)
