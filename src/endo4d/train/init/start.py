"""The scene that training starts from."""

import numpy as np
import torch
from jaxtyping import Float

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.interface import Backend
from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.poses.between import is_jerky
from endo4d.estimate.tracks.carrying import is_one_sheet
from endo4d.geometry.harmonics import harmonic_count
from endo4d.geometry.timeline import KeyTimes, Timeline
from endo4d.imaging.sampling import lands_on
from endo4d.model.field import Field, FieldShape
from endo4d.model.motion import Carry, MotionTable
from endo4d.model.scene import Scene
from endo4d.model.skin import Skin
from endo4d.overrides import return_free_memory
from endo4d.progress import Progress
from endo4d.train.appearance import start_curves
from endo4d.train.config import Config, FieldConfig
from endo4d.train.init.following import FollowedTissue, follow_tissue
from endo4d.train.init.lighting import find_light
from endo4d.train.init.settling import settled
from endo4d.train.init.start_points import (
    StartPoints,
    curve_order,
    gaussians_at,
    holistic_points,
    pixel_length,
    sparse_points,
    textured_points,
)
from endo4d.train.losses.tissue_priors import Shell
from endo4d.train.optimiser import Optimiser
from endo4d.train.refinement import Refinement
from endo4d.train.state import State
from endo4d.train.tabulating import tabulate

_OVERSAMPLING = 3
_LEAST_START_STEPS = 70  # unless the steps are given; a short clip's field has as much to learn in space
_BOX_MARGIN = 0.05
_NOMINAL_PIXELS = 640 * 512
_MOST_VIEWS = 2.5  # past this, memory and time would grow more than the images gain


def start_state(
    clip: DecodedClip,
    config: Config,
    progress: Progress,
    backend: Backend = CPU,
    followed: FollowedTissue | None = None,
) -> State:
    """Return the state, on the CPU. `clip` holds training frames only, with depth, and `backend` starts the field."""
    followed, textured = followed or follow_tissue(clip, config, Context()), config.start.method == "texture"
    surfaces, guide, rarities = followed.tracked, followed.guide, followed.rarities
    assert clip.depth is not None
    random, pixels = np.random.default_rng([config.seed, 0]), clip.lens.width * clip.lens.height
    usable = (
        sum(np.count_nonzero(depth[tissue]) for depth, tissue in zip(clip.depth, clip.tissue, strict=True))
        if config.start.share
        else 0
    )
    covered = round(pixels * _views_covered(clip))
    count = max(config.start.share * usable, config.start.floor * covered, 32)
    count = min(round(count), budget := config.gaussian_budget(covered))
    pixel_size = pixel_length(clip)
    view = clip.camera(len(clip) // 2).rotation

    if surfaces and textured:
        points = textured_points(clip, surfaces, _OVERSAMPLING * count, config.start.texture_bias, random, rarities)
    elif config.start.method == "sparse":
        points = sparse_points(clip)
    else:
        points = holistic_points(clip, count, random)
    canonical = guide.to_canonical(points) if guide else points.positions
    # Along a space-filling curve, every so-many-th point is an even draw, and neighbours share cache lines.
    order = curve_order((canonical @ view)[:, :2])
    order = order[np.linspace(0, len(order) - 1, min(count, len(order))).round().astype(int)]
    points, canonical = points.take(order), canonical[order]

    low, high = np.percentile(canonical @ view, [0.2, 99.8], axis=0)
    extent = max(float(np.linalg.norm(high - low)) / 2, pixel_size)
    nominal_pixel = pixel_size * (pixels / _NOMINAL_PIXELS) ** 0.5
    shell = Shell.around(canonical, config.priors.reach * nominal_pixel) if config.priors.enabled else None
    field, cubic_share = None, guide.best_cubic_share() if guide else None
    if config.field.enabled:
        node_spacing = 0 if guide and config.field.bake else config.field.node_pixels * nominal_pixel
        shape = _field_shape(
            config.field, clip, view, (low, high), extent, node_spacing, min(cubic_share or 0, config.flow.max_bend)
        )
        field = Field.at_rest(shape, torch.Generator().manual_seed(config.seed))
    table: MotionTable | None = None
    carry: Carry = MotionTable.still().carry
    if field and guide:
        steps = round(config.flow.start_steps * config.step_count(len(clip)))
        steps = steps if config.steps or not steps else max(steps, _LEAST_START_STEPS)
        field = field.on(backend)
        guide.pretrain(
            field, shell, config, steps, random, lambda done, loss: progress("Starting the field", done, steps, loss)
        )
        field = field.on(CPU)
        carry = field.carry
        if config.field.bake:
            table, field = tabulate(field, guide, clip, extent), None
            carry = table.carry
        canonical = _carried_back(carry, points, canonical, clip)

    points.positions = canonical
    if surfaces and textured and config.start.settle:
        points = settled(points, carry, clip, surfaces)
    # A sheet has nothing behind it to show where it stretches.
    moved = carry(points.positions, clip.times[clip.spread(3)]) if table and is_one_sheet(clip) else ()
    rows = gaussians_at(points, config.start, pixel_size / 4, moved)
    harmonics = torch.zeros(len(rows), 3, harmonic_count(config.harmonic_degree))
    scene = Scene(rows, harmonics, field, None, extent, config.coverage_floor, motion=table)
    scene.skin = Skin.over(table, points.positions) if table else None
    if config.camera.light and clip.camera_moves:
        scene.light = find_light(points.positions, carry, clip)
    return_free_memory()
    if config.curves.enabled:
        # Evenly over the training frames, so that no knot falls in a gap where nothing would train it.
        jerky = cubic_share is not None and cubic_share < config.curves.jerky_bend
        if clip.camera_moves and config.curves.linear_if_camera_jerks:
            jerky |= is_jerky(clip.times, clip.world_from_camera, pixel_size * clip.lens.fx)
        frames_per_knot, degree = (1, 1) if jerky else (config.curves.frames_per_knot, config.curves.degree)
        timeline = Timeline.spaced(clip.times.tolist(), frames_per_knot, degree)
        scene.curves = start_curves(scene, clip, surfaces, timeline)
    state = State(scene, guide, shell, Optimiser(), torch.zeros(2, len(scene)), budget)
    if config.camera.pose_rate and clip.camera_moves:
        state.refinement = Refinement.of(clip, pixel_size * clip.lens.fx)
    return state


def _views_covered(clip: DecodedClip) -> float:
    """How many frames' worth of tissue the camera's path shows, from 1 to `_MOST_VIEWS`."""
    assert clip.depth is not None
    chosen = clip.spread(24)
    pixels, step = clip.lens.pixel_grid(), max(min(clip.depth.shape[1:]) // 24, 1)
    views = 1.0
    for place, index in enumerate(chosen[1:], 1):
        depth = clip.depth[index, ::step, ::step]
        points = clip.camera(index).unproject(pixels[::step, ::step][depth > 0], depth[depth > 0])
        detail = np.zeros(len(points))  # the best that an earlier frame has of each, against this frame's
        for earlier in chosen[:place]:
            there, distance = clip.camera(earlier).project(points)
            inside = lands_on(np.ones(clip.depth.shape[1:], bool), there) & (distance > 0)
            detail = np.maximum(detail, np.where(inside, (depth[depth > 0] / distance) ** 2, 0))
        views += float((1 - detail).clip(0).sum() / max(len(points), 1))
    return min(round(views, 3), _MOST_VIEWS)


def _field_shape(
    config: FieldConfig,
    clip: DecodedClip,
    view: Float[np.ndarray, "3 3"],
    bounds: tuple[Float[np.ndarray, "3"], Float[np.ndarray, "3"]],
    extent: float,
    node_spacing: float,
    cubic_share: float,
) -> FieldShape:
    """The box takes the middle frame's axes, so that the xy planes face the camera."""
    low, high = bounds[0] - _BOX_MARGIN * extent, bounds[1] + _BOX_MARGIN * extent
    box_from_world = np.column_stack([view.T, -low]) / (high - low)[:, None]
    gains = np.zeros(spec.COLUMNS)
    gains[spec.OPACITY] = gains[spec.LOG_SCALE] = gains[spec.ROTATION] = config.shape_gain
    gains[spec.MEAN] = config.position_gain * extent
    steps = (view * (1, 1, config.node_depth) * node_spacing).T
    # Samples that lie between training frames would learn nothing from the images.
    keys = clip.times[clip.spread(config.time_resolution)]
    return FieldShape(
        box_from_world=tuple(map(tuple, box_from_world.tolist())),
        levels=tuple((size, size, max(round(size * config.depth_resolution), 2)) for size in config.resolutions),
        timeline=KeyTimes(tuple(keys.tolist()), cubic_share),
        features=config.features,
        combine=config.combine,
        width=config.width,
        hidden_layers=config.hidden_layers,
        gains=tuple(gains.tolist()),
        lattice_steps=tuple(map(tuple, steps.tolist())) if node_spacing else None,
    )


def _carried_back(
    carry: Carry, points: StartPoints, guess: Float[np.ndarray, "n 3"], clip: DecodedClip
) -> Float[np.ndarray, "n 3"]:
    """One fixed-point step towards the canonical points that are carried to where they were seen."""
    canonical = guess.copy()
    for index in np.unique(points.frames):
        mine = points.frames == index
        canonical[mine] += points.positions[mine] - carry(guess[mine], clip.times[[index]])[0]
    return canonical
