"""Write some seconds of a live model as one window of a run, in the same format as a fit's.

The live pipeline collects a `KeptFrame` for each frame, and calls `write_live_window` whenever a window is full.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32, Int, UInt8

from endo4d.backends.gaussians import COLOR
from endo4d.estimate.masks.shapes import Mask
from endo4d.geometry.rotation import interpolate_pose
from endo4d.geometry.timeline import KeyTimes, bracket_time
from endo4d.model.growing import ModelState
from endo4d.model.motion import Deviations, MotionTable, order_by_locality, round_weights
from endo4d.model.splats import describe_live_scene, make_isotropic_rows
from endo4d.runs.compact import Arrays, compact_arrays
from endo4d.runs.masks import Masks
from endo4d.runs.options import RUNS, LiveStorageOptions
from endo4d.runs.record import MODEL, Record
from endo4d.runs.stored import encode_motion, write_arrays

LIVE_STORAGE: LiveStorageOptions = RUNS.live_storage


@dataclass(frozen=True, eq=False)
class KeptFrame:
    """The live model's state in one frame, kept until its window is written."""

    position: int
    """The frame's position in the source."""
    seconds: float | None
    pose: Float[np.ndarray, "4 4"]
    distance: float
    """The tissue's median depth."""
    tissue: UInt8[np.ndarray, "row byte"]
    """The tissue mask, with eight pixels to a byte."""
    aperture: Mask
    """The endoscope's field of view."""
    offsets: Float32[np.ndarray, "node 3"]
    """Each node's displacement from its canonical position."""
    deviations: Float32[np.ndarray, "2 node"]
    """Each node's standard deviation across the viewing ray and along it."""
    parents: np.ndarray
    """For each node that is new in this frame, the older node whose past it inherits; negative if there is none."""
    colors: UInt8[np.ndarray, "gaussian 3"]
    alive: np.ndarray
    """Which Gaussians are drawn in this frame."""


def write_live_window(folder: Path, plan: Record, frames: list[int], kept: list[KeptFrame], last: ModelState) -> None:
    """Write a window's run.json, masks and model. `last` is the model's state in the last of the `kept` frames.

    `frames` also lists the frames between those that were held out or dropped. `plan` is the run's record, and already
    has the source's hash.
    """
    times = np.array([each.position for each in kept], float)
    brackets = (bracket_time(times, frame) for frame in frames)
    poses = [interpolate_pose(kept[a].pose, kept[b].pose, fraction).tolist() for a, b, fraction in brackets]
    seconds = plan.seconds and np.interp(frames, times, [each.seconds or 0 for each in kept]).tolist()
    distances = [each.distance for each in kept]
    per_frame = {
        "frames": frames,
        "times": frames,
        "trained": times.tolist(),
        "world_from_camera": poses,
        "seconds": seconds,
    }
    only_in_plan: dict[str, object] = {"windows": [], "gaps": [], "stage_options": {}}
    record = Record.model_validate(vars(plan) | per_frame | {"distances": distances} | only_in_plan)

    offsets, deviations = _stack_node_motion(kept)
    if record.depth_is_prior:  # whatever reads the run adds the error of a guess
        deviations[:, 1] = deviations[:, 0]
    pixel_size = float(np.median(distances)) / (record.lens.fx * record.working_size[0] / record.lens.width)
    folder.mkdir(parents=True, exist_ok=True)
    record.write(folder)
    aperture = np.logical_or.reduce(list({id(each.aperture): each.aperture for each in kept}.values()))
    Masks(times, np.stack([each.tissue for each in kept]), aperture).write(folder)
    order = order_by_locality(last.places)
    std_nodes = np.arange(0, len(order), LIVE_STORAGE.std_node_stride)
    values = np.pad(deviations[..., order[std_nodes]].mT / np.float32(pixel_size), [(0, 0), (0, 0), (0, 1)])
    timeline = KeyTimes(tuple(times.tolist()))
    table = MotionTable(timeline, last.places[order], offsets[:, order], Deviations(std_nodes, values, pixel_size))
    step = LIVE_STORAGE.motion_step * float(np.percentile(last.gaussians.sizes, 10))
    arrays, metadata = encode_motion(table, step)
    arrays = compact_arrays(
        arrays | _stack_gaussians(kept, last, order.argsort()), LIVE_STORAGE.color_step, 1, LIVE_STORAGE.coarseness
    )
    write_arrays(
        folder / MODEL,
        arrays,
        metadata | {"scene": describe_live_scene(times.tolist(), last.places, last.gaussians.sizes)},
    )


def _stack_node_motion(
    kept: list[KeptFrame],
) -> tuple[Float32[np.ndarray, "frame node 3"], Float32[np.ndarray, "frame 2 node"]]:
    """Return every node's displacement and standard deviations in every frame.

    Before a node was seeded, its tissue is assumed to have moved as its parent's did, with a larger uncertainty.
    """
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


def _stack_gaussians(kept: list[KeptFrame], last: ModelState, node_numbers: Int[np.ndarray, " node"]) -> Arrays:
    """Return the Gaussians' arrays, with a colour per frame. Before a Gaussian was seeded, it has its first colour."""
    gaussians, count = last.gaussians, len(last.gaussians.means)
    levels, lives = np.empty((len(kept), count, 3), np.uint8), np.zeros((2, count), np.int32)
    for index, each in reversed(list(enumerate(kept))):
        seeded = len(each.colors)
        levels[index, :seeded], levels[index, seeded:] = each.colors, levels[min(index + 1, len(kept) - 1), seeded:]
        lives[0, seeded:] += 1  # a Gaussian's first frame; row 1 is the number of frames in which it is drawn
        lives[1, :seeded] += each.alive
    order = node_numbers[gaussians.corners[:, 0]].argsort(kind="stable")
    rows, colors = make_isotropic_rows(gaussians.means, gaussians.sizes)[order], levels.take(order, 1) / np.float32(255)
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
