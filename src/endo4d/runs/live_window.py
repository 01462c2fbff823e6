"""Some seconds of a live model, written as a window of a run."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32, Int, UInt8

from endo4d.backends.gaussians import COLOR
from endo4d.estimate.masks.shapes import Mask
from endo4d.geometry.rotation import pose_between
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.growing import ModelState
from endo4d.model.motion import Deviations, MotionTable, in_neighbourly_order, round_weights
from endo4d.model.splats import live_shape, round_rows
from endo4d.runs.compact import Arrays, compact_arrays
from endo4d.runs.masks import Masks
from endo4d.runs.record import MODEL, Record
from endo4d.runs.stored import stored_motion, write_arrays


@dataclass(frozen=True)
class LiveStorageOptions:
    gauged_every: int = 6
    """Deviations change slowly from node to node, so one in this many keeps them."""
    color_step: float = 0.08
    """As `curves.color_step`. This is the finest that keeps an hour of wet tissue under 2 GB."""
    coarseness: float = 8.0
    """Of the Gaussians, against a fit's. They were not trained, so their exact values matter less."""
    motion_step: float = 0.55
    """Of the nodes' offsets, in sizes of a small Gaussian. Some leap, which a fit's coding would spread in time."""


LIVE_STORAGE = LiveStorageOptions()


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
    order = in_neighbourly_order(last.places)
    gauged = np.arange(0, len(order), LIVE_STORAGE.gauged_every)
    values = np.pad(deviations[..., order[gauged]].mT / np.float32(pixel), [(0, 0), (0, 0), (0, 1)])
    timeline = KeyTimes(tuple(times.tolist()))
    table = MotionTable(timeline, last.places[order], offsets[:, order], Deviations(gauged, values, pixel))
    step = LIVE_STORAGE.motion_step * float(np.percentile(last.gaussians.sizes, 10))
    arrays, metadata = stored_motion(table, step)
    arrays = compact_arrays(
        arrays | _gaussians(kept, last, order.argsort()), LIVE_STORAGE.color_step, 1, LIVE_STORAGE.coarseness
    )
    write_arrays(
        folder / MODEL, arrays, metadata | {"scene": live_shape(times.tolist(), last.places, last.gaussians.sizes)}
    )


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


def _gaussians(kept: list[KeptFrame], last: ModelState, node_numbers: Int[np.ndarray, " node"]) -> Arrays:
    """Before a Gaussian was sown, it has its first colour."""
    gaussians, count = last.gaussians, len(last.gaussians.means)
    levels, lives = np.empty((len(kept), count, 3), np.uint8), np.zeros((2, count), np.int32)
    for index, each in reversed(list(enumerate(kept))):
        sown = len(each.colors)
        levels[index, :sown], levels[index, sown:] = each.colors, levels[min(index + 1, len(kept) - 1), sown:]
        lives[0, sown:] += 1
        lives[1, :sown] += each.alive
    order = node_numbers[gaussians.corners[:, 0]].argsort(kind="stable")
    rows, colors = round_rows(gaussians.means, gaussians.sizes)[order], levels.take(order, 1) / np.float32(255)
    rows[:, COLOR] = colors.mean(0)
    colors -= rows[:, COLOR]
    return {
        "rows": rows,
        "harmonics": np.empty((count, 3, 0), np.float32),
        "colors": colors,
        "lives": lives[:, order],
        "skin.corners": node_numbers[gaussians.corners[order]],
        "skin.weights": round_weights(gaussians.weights[order]),
    }
