"""Build the state that training starts from, for `pipeline/fitting.py`.

With tracks, the deformation field is first fitted to them and baked into a table of motion. The Gaussians are then
placed, and the light and the colour curves initialised.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Float32, Int, Int32

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.interface import Backend
from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.poses.interpolation import is_jerky
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.geometry.harmonics import count_harmonics
from endo4d.geometry.timeline import KeyTimes, Timeline
from endo4d.imaging.points import is_on_mask
from endo4d.model.field import Field, FieldShape
from endo4d.model.motion import NODES_PER_GAUSSIAN, MotionTable
from endo4d.model.scene import Scene
from endo4d.model.skin import Skin
from endo4d.overrides import return_free_memory
from endo4d.progress import Progress
from endo4d.train.appearance import initialise_curves
from endo4d.train.baking import bake_motion_table
from endo4d.train.config import Config, FieldConfig
from endo4d.train.init.lighting import fit_light
from endo4d.train.init.options import SCENE_INIT
from endo4d.train.init.seeding import DiscSeeder
from endo4d.train.init.start_points import (
    argsort_hilbert,
    color_sparse_points,
    find_usable_pixels,
    make_isotropic_gaussians,
    measure_pixel_size,
    sample_holistic_points,
)
from endo4d.train.init.tissue_geometry import TissueGeometry, estimate_tissue_geometry
from endo4d.train.losses.tissue_priors import Shell
from endo4d.train.optimiser import Optimiser
from endo4d.train.refinement import PoseRefinement
from endo4d.train.state import State

_NOMINAL_PIXELS = 640 * 512
"""Settings in pixels refer to an image of this area."""


def initialise_state(
    clip: DecodedClip,
    config: Config,
    progress: Progress,
    backend: Backend = CPU,
    geometry: TissueGeometry | None = None,
) -> State:
    """Return the initial state, on the CPU.

    `clip` holds training frames only, with depth. The field is pretrained on `backend`. Without `geometry`, the tissue
    is tracked here.
    """
    geometry = geometry or estimate_tissue_geometry(clip, config, Context())
    surfaces, guide, random = geometry.tracked, geometry.guide, np.random.default_rng([config.seed, 0])
    pixel_size, view_rotation = measure_pixel_size(clip), clip.camera(len(clip) // 2).rotation
    table, initial = MotionTable.still(), None
    if not guide:
        initial = _place_gaussians(clip, config, surfaces, table, random)
    canonical = guide.canonical.numpy() if guide else initial.rows[:, spec.MEAN]  # type: ignore[union-attr]
    low, high = np.percentile(canonical @ view_rotation, [0.2, 99.8], axis=0)
    extent = max(float(np.linalg.norm(high - low)) / 2, pixel_size)
    nominal_pixel = pixel_size * (clip.lens.width * clip.lens.height / _NOMINAL_PIXELS) ** 0.5
    shell = Shell.around(canonical, config.priors.reach * nominal_pixel) if config.priors.enabled else None
    field, cubic_fraction = None, guide.best_cubic_share() if guide else None
    if config.field.enabled:
        node_spacing = 0 if guide and config.field.bake else config.field.node_pixels * nominal_pixel
        shape = _make_field_shape(
            config.field,
            clip,
            view_rotation,
            (low, high),
            extent,
            node_spacing,
            min(cubic_fraction or 0, config.flow.max_bend),
        )
        field = Field.at_rest(shape, torch.Generator().manual_seed(config.seed))
    if field and guide:
        steps = round(config.flow.start_steps * config.step_count(len(clip)))
        steps = steps if config.steps or not steps else max(steps, SCENE_INIT.min_pretraining_steps)
        field = field.on(backend)
        guide.pretrain(
            field, shell, config, steps, random, lambda done, loss: progress("Starting the field", done, steps, loss)
        )
        field = field.on(CPU)
        table = bake_motion_table(field, guide, clip, extent)
    initial = initial or _place_gaussians(clip, config, surfaces, table, random)

    harmonics = torch.zeros(len(initial.rows), 3, count_harmonics(config.harmonic_degree))
    scene = Scene(torch.tensor(initial.rows), harmonics, field, None, extent, config.coverage_floor)
    if guide and config.field.bake:
        scene.field, scene.motion, scene.skin = None, table, Skin.of(table, initial.corners, initial.weights)
    if config.camera.light and clip.camera_moves:
        scene.light = fit_light(initial.rows[:, spec.MEAN], table.carry, clip)
    return_free_memory()
    if config.curves.enabled:
        # Knots are spread evenly over the training frames, so that none falls in a gap where nothing would train it.
        jerky = cubic_fraction is not None and cubic_fraction < config.curves.jerky_bend
        if clip.camera_moves and config.curves.linear_if_camera_jerks:
            jerky |= is_jerky(clip.times, clip.world_from_camera, pixel_size * clip.lens.fx)
        frames_per_knot, degree = (1, 1) if jerky else (config.curves.frames_per_knot, config.curves.degree)
        timeline = Timeline.spaced(clip.times.tolist(), frames_per_knot, degree)
        scene.curves = initialise_curves(scene, clip, surfaces, timeline, initial.faded)
    state = State(scene, guide, shell, Optimiser(), torch.zeros(2, len(scene)), initial.budget)
    if config.camera.pose_rate and clip.camera_moves:
        state.refinement = PoseRefinement.from_clip(clip, pixel_size * clip.lens.fx)
    return state


class _InitialGaussians(NamedTuple):
    """The first Gaussians, and their binding to the table of motion."""

    rows: spec.RowArray
    """The Gaussians' parameters, in canonical space."""
    corners: Int32[np.ndarray, "gaussian tap"]
    """The nodes that each Gaussian follows, with the `weights` below."""
    weights: Float32[np.ndarray, "gaussian tap"]
    faded: Bool[np.ndarray, "frame gaussian"] | None
    """The frames in which each Gaussian is faded out, because it is off the surface."""
    budget: int
    """The most Gaussians that the fit may grow to."""


def _place_gaussians(
    clip: DecodedClip, config: Config, surfaces: Surfaces | None, table: MotionTable, random: np.random.Generator
) -> _InitialGaussians:
    """Create the first Gaussians by the method that `config.start` names, and bind them to the table's nodes."""
    start, pixels = config.start, clip.lens.width * clip.lens.height
    seeder = (
        DiscSeeder(clip, surfaces, table, start, random.random()) if surfaces and start.method == "texture" else None
    )
    views = seeder.count_views() if seeder else _count_views(clip)
    covered_pixels = round(pixels * min(views, SCENE_INIT.seeding.max_views))
    usable = np.count_nonzero(find_usable_pixels(clip)) if start.share else 0
    count = min(
        round(max(start.share * usable, start.floor * covered_pixels, 32)),
        budget := config.gaussian_budget(covered_pixels),
    )
    plane = clip.camera(len(clip) // 2).rotation[:, :2]

    def subsample(canonical: Float[np.ndarray, "n 3"], max_count: int) -> Int[np.ndarray, " chosen"]:
        """Return at most `max_count` indices, in the order of a Hilbert curve.

        A regular stride along the curve samples space evenly, and neighbours share cache lines.
        """
        order = argsort_hilbert(canonical @ plane)
        return order[np.linspace(0, len(order) - 1, min(max_count, len(order))).round().astype(int)]

    if seeder:
        discs = seeder.seed(count / (pixels * views))
        discs = discs.take(subsample(discs.rows[:, spec.MEAN], config.density.max_gaussians))
        faded, offsets = seeder.find_fades_and_offsets(discs) if start.settle else (None, 0)
        discs.rows[:, spec.MEAN] += offsets
        return _InitialGaussians(discs.rows, discs.corners, discs.weights, faded, max(budget, len(discs.rows)))
    points = color_sparse_points(clip) if start.method == "sparse" else sample_holistic_points(clip, count, random)
    for index in np.unique(points.frames):
        from_frame = points.frames == index
        points.positions[from_frame] = table.bind(points.positions[from_frame], clip.times[index]).canonical
    rows = make_isotropic_gaussians(
        points.take(subsample(points.positions, count)), start, measure_pixel_size(clip) / 4
    )
    return _InitialGaussians(rows, *table.bind(rows[:, spec.MEAN], taps=NODES_PER_GAUSSIAN).as_stored(), None, budget)


def _count_views(clip: DecodedClip) -> float:
    """Return how many frames' worth of tissue the camera's path shows."""
    chosen = clip.sample_indices(24)
    pixels, step = clip.lens.pixel_grid(), max(min(clip.tissue.shape[1:]) // 24, 1)
    views = 1.0
    for rank, index in enumerate(chosen[1:], 1):
        depth = clip.depth_at(index)[::step, ::step]
        points = clip.camera(index).unproject(pixels[::step, ::step][depth > 0], depth[depth > 0])
        resolution = np.zeros(len(points))  # each point's best earlier resolution, relative to this frame's
        for earlier in chosen[:rank]:
            earlier_pixels, distance = clip.camera(earlier).project(points)
            inside = is_on_mask(np.ones(clip.tissue.shape[1:], bool), earlier_pixels) & (distance > 0)
            resolution = np.maximum(resolution, np.where(inside, (depth[depth > 0] / distance) ** 2, 0))
        views += float((1 - resolution).clip(0).sum() / max(len(points), 1))
    return round(views, 3)


def _make_field_shape(
    config: FieldConfig,
    clip: DecodedClip,
    view_rotation: Float[np.ndarray, "3 3"],
    bounds: tuple[Float[np.ndarray, "3"], Float[np.ndarray, "3"]],
    extent: float,
    node_spacing: float,
    cubic_fraction: float,
) -> FieldShape:
    """Return the field's layout. Its box has the middle frame's axes, so that the xy planes face the camera."""
    low, high = bounds[0] - SCENE_INIT.box_margin_extents * extent, bounds[1] + SCENE_INIT.box_margin_extents * extent
    box_from_world = np.column_stack([view_rotation.T, -low]) / (high - low)[:, None]
    gains = np.zeros(spec.COLUMNS)
    gains[spec.OPACITY] = gains[spec.LOG_SCALE] = gains[spec.ROTATION] = config.shape_gain
    gains[spec.MEAN] = config.position_gain * extent
    steps = (view_rotation * (1, 1, config.node_depth) * node_spacing).T
    # Samples that lie between training frames would learn nothing from the images.
    keys = clip.times[clip.sample_indices(config.time_resolution)]
    return FieldShape(
        box_from_world=tuple(map(tuple, box_from_world.tolist())),
        levels=tuple((size, size, max(round(size * config.depth_resolution), 2)) for size in config.resolutions),
        timeline=KeyTimes(tuple(keys.tolist()), cubic_fraction),
        features=config.features,
        combine=config.combine,
        width=config.width,
        hidden_layers=config.hidden_layers,
        gains=tuple(gains.tolist()),
        lattice_steps=tuple(map(tuple, steps.tolist())) if node_spacing else None,
    )
