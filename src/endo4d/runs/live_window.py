"""Some seconds of a live model, written as a window of a run. It needs no PyTorch; `live_scene.py` reads it."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32, UInt8
from safetensors.numpy import save

from endo4d.estimate.masks.shapes import Mask
from endo4d.files import atomically
from endo4d.geometry.rotation import pose_between
from endo4d.model.growing import ModelState
from endo4d.runs.anchoring import Anchoring
from endo4d.runs.masks import Masks
from endo4d.runs.record import LIVE, MODEL, Record

_SPARSER = 3  # deviations are kept at one node in this many
COLOR_BITS = 2
"""The low ones, which are dropped."""


@dataclass(frozen=True, eq=False)
class KeptFrame:
    position: int
    seconds: float | None
    pose: Float[np.ndarray, "4 4"]
    distance: float
    """The tissue's median depth."""
    tissue: UInt8[np.ndarray, "row byte"]
    aperture: Mask
    offsets: Float32[np.ndarray, "node 3"]
    deviations: Float32[np.ndarray, "2 node"]
    parents: np.ndarray
    colors: UInt8[np.ndarray, "gaussian 3"]
    alive: np.ndarray


def write_live_window(folder: Path, plan: Record, frames: list[int], kept: list[KeptFrame], last: ModelState) -> None:
    """`frames` also has those between the `kept` ones that were held out or dropped. `plan` has its digest."""
    times = np.array([each.position for each in kept], float)
    places = np.interp(frames, times, range(len(times)))
    poses = [pose_between(kept[int(at)].pose, kept[int(np.ceil(at))].pose, at % 1).tolist() for at in places]
    seconds = plan.seconds and np.interp(frames, times, [each.seconds or 0 for each in kept]).tolist()
    distances = [each.distance for each in kept]
    own = {"frames": frames, "times": frames, "trained": times.tolist(), "world_from_camera": poses, "seconds": seconds}
    record = Record.model_validate(vars(plan) | own | {"distances": distances, "windows": [], "gaps": []})

    offsets, deviations = _tables(kept)
    if record.depth_is_prior:  # whatever reads the run adds the error of a guess
        deviations[:, 1] = deviations[:, 0]
    pixel = float(np.median(distances)) / (record.lens.fx * record.working_size[0] / record.lens.width)
    folder.mkdir(parents=True, exist_ok=True)
    record.write(folder)
    aperture = np.logical_or.reduce(list({id(each.aperture): each.aperture for each in kept}.values()))
    Masks(times, np.stack([each.tissue for each in kept]), aperture).write(folder)
    Anchoring.of_live(times, last.places[::_SPARSER], deviations[..., ::_SPARSER], pixel).write(folder)
    with atomically(folder / MODEL) as partial:
        partial.write_bytes(_model(times.tolist(), kept, last, offsets))


def _tables(kept: list[KeptFrame]) -> tuple[Float32[np.ndarray, "frame node 3"], Float32[np.ndarray, "frame 2 node"]]:
    """Before a node was sown, its tissue moved as its parent's did; that is a guess, and has the error of one."""
    count = len(kept[-1].offsets)
    offsets, deviations = np.zeros((len(kept), count, 3), np.float32), np.zeros((len(kept), 2, count), np.float32)
    for index, each in enumerate(kept):
        stop = len(each.offsets)
        offsets[index, :stop], deviations[index, :, :stop] = each.offsets, each.deviations
        if index and len(each.parents):
            new = slice(stop - len(each.parents), stop)
            offsets[:index, new] = offsets[:index, each.parents] * (each.parents >= 0)[:, None]
            travel = np.linalg.norm(offsets[:index, new] - offsets[index, new], axis=2)[:, None]
            deviations[:index, :, new] = 2 * deviations[index, :, new] + 0.2 * travel
    return offsets, deviations


def _model(times: list[float], kept: list[KeptFrame], last: ModelState, offsets: np.ndarray) -> bytes:
    gaussians, count = last.gaussians, len(last.gaussians.means)
    levels = np.zeros((len(kept), count, 3), np.uint8)
    lives = np.zeros((2, count), np.uint8)
    for level, each in zip(levels, kept, strict=True):
        sown = len(each.colors)
        level[:sown] = each.colors >> COLOR_BITS
        lives[0, sown:] += 1
        lives[1, :sown] += each.alive
    changes = np.diff(levels, axis=0, prepend=np.uint8(0))
    for channel in 0, 2:
        changes[..., channel] -= changes[..., 1]
    deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
    moving = np.abs(offsets).max(0).sum(1) > 0
    tensors = {
        "live.means": gaussians.means,
        "live.sizes": gaussians.sizes,
        "live.lives": lives,
        "live.colors": np.frombuffer(deflate.compress(changes.data) + deflate.flush(), np.uint8),
        "live.places": last.places,
        "live.moving": moving,
        "live.offsets": offsets.compress(moving, 1).clip(-6e4, 6e4).astype(np.float16),
        "live.corners": gaussians.corners.astype(np.int16 if len(moving) < 2**15 else np.int32),
        "live.weights": gaussians.weights.astype(np.float16),
        "harmonics": np.empty((count, 3, 0), np.float16),
    }
    return save({name: np.ascontiguousarray(values) for name, values in tensors.items()}, {LIVE: json.dumps(times)})
