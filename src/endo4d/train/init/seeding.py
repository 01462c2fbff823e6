"""Cover every frame's surface with one thin layer of discs (flat Gaussians), for `start.py`.

Each frame seeds discs only where those of earlier frames leave its surface bare, and binds them to the nodes of the
table of motion that lie there in that frame. A disc fades out while the table carries it off the surface, so that new
surface replaces old. A frame's surface is its coarse depth map, with the edges between its layers (a `Relief`).
"""

from collections.abc import Generator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, Int32
from scipy.ndimage import minimum_filter1d
from scipy.spatial.transform import Rotation

from endo4d.backends.cpu.forward import render_planes
from endo4d.backends.gaussians import COLUMNS, COVERAGE, DEPTH, LOG_SCALE, MEAN, ROTATION, RowArray
from endo4d.backends.threads import map_in_parallel, prefetch_items
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.blurring import average_points, gaussian_blur
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear, sample_nearest, splat_points
from endo4d.imaging.sampling import downsample, grow_mask, limit_size, resize, shrink_mask, shrink_view
from endo4d.model.motion import NODES_PER_GAUSSIAN, MotionTable, build_blend_matrix
from endo4d.shared_options import SHARED
from endo4d.train.config import StartConfig
from endo4d.train.init.discs import FrameDetail, lay_discs, measure_detail, scatter_pixels
from endo4d.train.init.options import SCENE_INIT

_INVERSE_GOLDEN_RATIO = 0.6180339887498949  # its multiples, modulo 1, spread most evenly


@dataclass(frozen=True, eq=False)
class Discs:
    """Flat Gaussians, with their binding to the table of motion."""

    rows: RowArray
    """The Gaussians' parameters, in canonical space."""
    corners: Int32[np.ndarray, "n tap"]
    """The nodes that each disc follows, with the `weights` below."""
    weights: Float32[np.ndarray, "n tap"]
    depths: Float32[np.ndarray, " n"]
    """Each disc's depth in the frame that seeded it."""

    def means_at(self, table: MotionTable, time: float) -> Float32[np.ndarray, "n 3"]:
        return self.rows[:, MEAN] + build_blend_matrix(
            self.corners, self.weights, len(table.places)
        ) @ table.offsets_at(time)

    def compute_vector_areas(self) -> Float32[np.ndarray, "n 3"]:
        """Return each disc's normal, times the integral of its Gaussian over its plane."""
        normals = Rotation.from_quat(self.rows[:, ROTATION], scalar_first=True).apply([0, 0, 1]).astype(np.float32)
        return normals * (2 * np.pi * np.exp(self.rows[:, LOG_SCALE][:, :2].sum(1, keepdims=True)))

    def take(self, which: np.ndarray) -> "Discs":
        return Discs(*(part[which] for part in vars(self).values()))

    def join(self, other: "Discs") -> "Discs":
        return Discs(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


class DiscSeeder:
    """Seeds discs on the `surfaces` of a clip of training frames, and finds when they leave those surfaces."""

    def __init__(
        self, clip: DecodedClip, surfaces: Surfaces, table: MotionTable, config: StartConfig, phase: float
    ) -> None:
        """`phase`, from 0 to 1, shifts the dither pattern that places the discs."""
        self._phase = phase
        self._clip, self._surfaces, self._table, self._config = clip, surfaces, table, config
        self._tolerance = min(
            SCENE_INIT.seeding.off_surface_steps * surfaces.step, SCENE_INIT.seeding.max_off_surface_log_depth
        )

    def count_views(self) -> float:
        """Return how many frames' worth of discs it takes to cover the clip, by a quick trial."""
        pixels = self._clip.lens.width * self._clip.lens.height
        count = min(SCENE_INIT.seeding.trial_discs, pixels / 8)
        return max(len(self.seed(count / pixels, SCENE_INIT.seeding.trial_frames).rows) / count, 1)

    def seed(self, density: float, max_frames: int | None = None) -> Discs:
        """Seed and return discs at about `density` per pixel, from the middle frame outwards."""
        options = SCENE_INIT.seeding
        clip, lens, taps = self._clip, self._clip.lens, min(NODES_PER_GAUSSIAN, len(self._table.places))
        scale = min(1.5 * density**0.5, 1)  # the maps have a sample or two between neighbouring discs
        size = max(round(lens.width * scale), 1), max(round(lens.height * scale), 1)
        discs = Discs(
            *(
                np.empty((0, *shape), kind)
                for shape, kind in [([COLUMNS], "f4"), ([taps], "i4"), ([taps], "f4"), ([], "f4")]
            )
        )
        in_aperture = downsample(clip.field_of_view * np.uint8(255), *size) > 0

        node_detail = self._pool_detail(size)

        def prepare_frame(job: tuple[int, bool]) -> tuple[int, Bool[np.ndarray, "row col"], FrameDetail]:
            """Return the frame's index, the pixels where it may seed, and its map of detail."""
            index, under_tools = job
            grid = limit_size(size[::-1], options.pooled_grid_side)
            pixels, depth = clip.camera(index).resized(*grid).project(self._node_positions(index))
            mean, weight = average_points(node_detail[:, :1], node_detail[:, 1] * (depth > 0), pixels, grid, 0.6)
            pooled = inpaint_smoothly(mean[..., 0], weight > 0.05)
            detail = FrameDetail.from_image(
                clip.color[index], clip.tissue[index], pooled, size, self._config.texture_bias
            )
            return (
                index,
                in_aperture if under_tools else downsample(clip.tissue[index] * np.uint8(255), *size) == 255,
                detail,
            )

        frames = max_frames or (options.moving_camera_frames if clip.camera_moves else options.still_camera_frames)
        for index, allowed, detail in prefetch_items((prepare_frame(job) for job in self._order_frames(frames)), 2):
            drawn, camera = self._render_on_surface(discs, index, size), clip.camera(index)
            bare = grow_mask((drawn[COVERAGE] < options.min_coverage) & allowed, 1)
            phase = (self._phase + index * _INVERSE_GOLDEN_RATIO) % 1
            pixels, spacing = scatter_pixels(bare, density * detail.density, (lens.width, lens.height), phase)
            if len(pixels):
                relief = self._surfaces.relief(index)
                on_grid = rescale_pixels(pixels, (lens.width, lens.height), relief.depth.shape[::-1])
                spacing[sample_nearest(relief.behind - relief.logs, on_grid) > options.min_front_log_depth] *= (
                    options.front_widening
                )
                relief = _align_surface(drawn, relief)
                rows = lay_discs(pixels, spacing, camera, detail, relief, self._config)
                depths = camera.project(rows[:, MEAN])[1].astype(np.float32)
                binding = self._table.bind(rows[:, MEAN], clip.times[index], NODES_PER_GAUSSIAN)
                rows[:, MEAN], (corners, weights) = binding.canonical, binding.as_stored()
                discs = discs.join(Discs(rows, corners, weights, depths))
        return discs

    def find_fades_and_offsets(self, discs: Discs) -> tuple[Bool[np.ndarray, "frame n"], Float32[np.ndarray, "n 3"]]:
        """Return the frames in which each disc is faded out, and the offset that puts it on the surface on average."""
        options = SCENE_INIT.seeding
        clip, areas = self._clip, discs.compute_vector_areas()
        offset_frames = set(clip.sample_indices(options.still_camera_frames).tolist())
        faded, in_view = np.empty((2, len(clip), len(areas)), bool)
        view = downsample(clip.field_of_view * np.uint8(255), *self._surfaces.depth.shape[:0:-1]) == 255
        inner = shrink_view(view, options.rim_samples)

        def examine_frame(index: int) -> Float32[np.ndarray, "#n 4"]:
            """Find which discs fade out in this frame. In the `offset_frames`, return their offsets with a count."""
            camera, relief = self._surfaces.cameras[index], self._surfaces.relief(index)
            pixels, depth = camera.project(means := discs.means_at(self._table, clip.times[index]))
            in_front, behind, zoom = self._measure_departures(discs, index, pixels, depth)
            is_inside, rays = camera.contains(pixels, depth), means - camera.position.astype(np.float32)
            is_off_surface, is_hidden, depth = np.maximum(in_front, zoom) > 1, behind > 0.5, depth.clip(1e-9)

            def area_fraction(which: np.ndarray, at: np.ndarray) -> np.ndarray:
                """Return the fraction of the image that the discs `which` fill, around each of the discs `at`."""
                facing = np.abs(np.einsum("ni,ni->n", areas, rays)) / (depth * depth * depth)
                projected_areas = facing[which] * (camera.fx * camera.fy)
                total = splat_points(
                    np.empty((len(projected_areas), 0)), projected_areas, pixels[which], (camera.width, camera.height)
                )[1]
                return sample_bilinear(gaussian_blur(total, options.area_sigma_samples), pixels[at])

            # A disc behind the surface is occluded tissue, and stays, unless it hangs between layers.
            fades = is_off_surface.copy()
            has_layers = clip.provenance.parallax is not None or relief.cuts.exist
            margin = SHARED.inpainted_tolerance_factor * self._tolerance if relief.cuts.exist else self._tolerance
            backmost = sample_nearest(relief.behind, pixels[is_hidden]) - margin
            fades[is_hidden] |= (not has_layers) | (np.log(depth[is_hidden]) < backmost)
            # A disc fades only where others cover for it, or it would leave a hole.
            fades[fades] = area_fraction(~fades & (behind < 1), fades) > options.min_solid_area_fraction
            is_judged = is_on_mask(inner, pixels)
            rim = np.flatnonzero(is_inside & ~is_judged & ~is_off_surface)
            is_judged[rim] = np.abs(relief.depth_at(pixels[rim]) / depth[rim] - 1) < self._tolerance
            faded[index], in_view[index] = fades, is_judged & is_inside
            if index not in offset_frames:
                return np.zeros((1, 4), np.float32)
            relative_error = relief.depth_at(pixels) / depth - 1
            is_inlier = (np.abs(relative_error) < self._tolerance) & is_on_mask(relief.known & ~relief.edges, pixels)
            return np.column_stack(
                [rays * np.where(is_inlier, relative_error, 0).astype(np.float32)[:, None], is_inlier]
            )

        sums = sum(map_in_parallel(examine_frame, range(len(clip))), np.zeros((len(areas), 4), np.float32))
        # Between two frames, both the old discs and the new must show.
        return minimum_filter1d(_hold_fades(faded, in_view), 3, axis=0), sums[:, :3] / (sums[:, 3:] + 1)

    def _node_positions(self, index: int) -> Float32[np.ndarray, "node 3"]:
        return self._table.places + self._table.offsets_at(self._clip.times[index])

    def _pool_detail(self, size: tuple[int, int]) -> Float32[np.ndarray, "node 2"]:
        """Return each node's mean detail in images of this size, and whether any frame shows it."""
        clip, grid = self._clip, limit_size(size[::-1], SCENE_INIT.seeding.pooled_grid_side)

        def sample_frame(index: int) -> np.ndarray:
            grey = downsample(cv2.cvtColor(clip.color[index], cv2.COLOR_RGB2GRAY), *size) * np.float32(1 / 255)
            clear = shrink_mask(downsample(clip.tissue[index] * np.uint8(255), *size) == 255, 1).astype(np.float32)
            weighted = resize(cv2.merge([measure_detail(inpaint_smoothly(grey, clear > 0)) * clear, clear]), *grid)
            pixels, depth = clip.camera(index).resized(*grid).project(self._node_positions(index))
            return sample_bilinear(weighted, pixels) * (is_on_mask(weighted[..., 1] > 0, pixels) & (depth > 0))[:, None]

        total, weight = np.sum(
            list(map_in_parallel(sample_frame, clip.sample_indices(SCENE_INIT.seeding.pooled_frames))), 0
        ).T
        return np.column_stack([total / (weight + np.float32(1e-9)), weight > 0])

    def _order_frames(self, max_frames: int) -> Generator[tuple[int, bool], None, None]:
        """Yield each frame's index, and whether it seeds under its tools. A few frames go first without doing so."""
        clip = self._clip
        for under_tools, count in (False, SCENE_INIT.seeding.tissue_only_frames), (True, max_frames):
            for index in sorted(clip.sample_indices(count).tolist(), key=lambda index: abs(index - len(clip) // 2)):
                yield index, under_tools

    def _render_on_surface(self, discs: Discs, index: int, size: tuple[int, int]) -> Float32[np.ndarray, "5 row col"]:
        """Render the discs that lie on this frame's surface."""
        pixels, depth = self._surfaces.cameras[index].project(
            means := discs.means_at(self._table, self._clip.times[index])
        )
        rows = discs.rows.copy()
        rows[:, MEAN] = means
        is_off_surface = np.maximum.reduce(self._measure_departures(discs, index, pixels, depth)) > 1
        rows[is_off_surface, MEAN.start] = np.nan  # the renderer skips NaN
        return render_planes(rows, self._clip.camera(index).resized(*size))

    def _measure_departures(
        self, discs: Discs, index: int, pixels: Float[np.ndarray, "n 2"], depth: Float[np.ndarray, " n"]
    ) -> list[Float32[np.ndarray, " n"]]:
        """Return how far each disc is in front of a frame's surface, behind it, and from the depth it was seeded at.

        Each is relative to its tolerance, so 1 is the limit.
        """
        relief, kernel = self._surfaces.relief(index), np.ones((3, 3), np.uint8)
        log_depth, inside = np.log(depth.astype(np.float32).clip(1e-30)), is_on_mask(np.ones_like(relief.known), pixels)
        inpainted_strictness = inside / np.float32(SHARED.inpainted_tolerance_factor)
        strictness = np.maximum(is_on_mask(relief.known, pixels), inpainted_strictness)
        inverse_tolerance = strictness / np.float32(self._tolerance)
        near, far = sample_nearest(
            cv2.merge([cv2.erode(relief.logs, kernel), cv2.dilate(relief.logs, kernel)]), pixels
        ).T
        zoom = np.abs(log_depth - np.log(discs.depths)) / np.float32(np.log(SCENE_INIT.seeding.max_zoom))
        # At a depth edge a disc may lie on either layer, but not between them.
        between = np.minimum(log_depth - near, far - log_depth) * is_on_mask(relief.edges, pixels)
        return [
            np.maximum(near - log_depth, 2 * between) * inverse_tolerance * (depth > 0),
            (log_depth - far) * inverse_tolerance,
            zoom * inside * (depth > 0),
        ]


def _hold_fades(
    faded: Bool[np.ndarray, "frame n"], in_view: Bool[np.ndarray, "frame n"]
) -> Bool[np.ndarray, "frame n"]:
    """Return `faded`, extended over the time out of view of each disc that was faded both before and after it.

    A disc that has been replaced would otherwise come back just because it leaves the view.
    """
    held = np.tile(in_view.any(0), (len(faded), 1))
    for order in range(len(faded)), reversed(range(len(faded))):
        last = np.ones(faded.shape[1], bool)
        for index in order:
            last = np.where(in_view[index], faded[index], last)
            held[index] &= last
    return faded | held


def _align_surface(drawn: Float32[np.ndarray, "5 row col"], relief: Relief) -> Relief:
    """Return the frame's surface, warped in depth to meet the drawn discs. Its own error would make a second layer."""
    depth, coverage = (
        cv2.resize(drawn[plane], relief.depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for plane in (DEPTH, COVERAGE)
    )
    known = (coverage > SCENE_INIT.seeding.min_coverage / 4) & ~grow_mask(relief.edges, 1)
    error = np.log(depth.clip(1e-30)) - relief.logs
    # Discs of another layer reach past its rim, and would pull all of a lifted organ towards them.
    known &= np.abs(error) < SHARED.inpainted_tolerance_factor * SCENE_INIT.seeding.off_surface_steps * relief.step
    change = cv2.blur(inpaint_smoothly(error, known), (3, 3))
    return replace(relief, depth=relief.depth * np.exp(change))
