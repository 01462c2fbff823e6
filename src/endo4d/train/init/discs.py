"""Tile one frame's surface with discs (flat Gaussians), more densely where the image has detail.

The seeder calls this for each frame, on the pixels that earlier discs leave bare.
"""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy.spatial.transform import Rotation

from endo4d.backends import gaussians as spec
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.geometry.camera import Camera
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.points import rescale_pixels, sample_bilinear
from endo4d.imaging.sampling import Plane, downsample, pixel_grid
from endo4d.train.config import StartConfig
from endo4d.train.init.options import SCENE_INIT

_PLASTIC_RATIO = 1.324717957244746  # steps by its inverse powers fill a plane most evenly (Roberts' R2 sequence)


@dataclass(frozen=True, eq=False)
class FrameDetail:
    """Where a frame needs Gaussians, and their shape and colour there. The maps may be smaller than the frame."""

    color: Float32[np.ndarray, "row col 3"]
    """The image, from 0 to 1, inpainted smoothly under tools."""
    structure: Float32[np.ndarray, "row col 3"]
    """The structure tensor: xx, yy and xy."""
    density: Plane
    """The relative density of discs. Its mean is about 1."""

    @classmethod
    def from_image(
        cls, image: RgbImage, tissue: Bool[np.ndarray, "r c"], mean_detail: Plane, size: tuple[int, int], bias: float
    ) -> "FrameDetail":
        """Return the maps at this `size`.

        The fraction `bias` of the density follows the frame's detail and `mean_detail`, which is that of the same
        tissue over the clip. The rest is uniform.
        """
        options = SCENE_INIT.discs
        tissue = downsample(tissue * np.uint8(255), *size) == 255
        color = inpaint_smoothly(downsample(image, *size) * np.float32(1 / 255), tissue)
        grey = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
        dx, dy = cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1)
        structure = cv2.GaussianBlur(cv2.merge([dx * dx, dy * dy, dx * dy]), (0, 0), 1.2)
        detail = cv2.pow(
            options.frame_detail_weight * measure_detail(grey) + cv2.resize(mean_detail, size) + 1e-12,
            options.detail_exponent,
        )
        density = 1 - bias + bias * detail / detail[tissue | ~tissue.any()].mean()
        return cls(color, structure, density.clip(max=options.max_relative_density))


def measure_detail(grey: Plane) -> Plane:
    """Return the local energy of an image's Laplacian."""
    return cv2.GaussianBlur(np.square(cv2.Laplacian(grey, cv2.CV_32F)), (0, 0), 1.5)


def scatter_pixels(
    mask: Bool[np.ndarray, "r c"], density: Plane, size: tuple[int, int], phase: float
) -> tuple[Float32[np.ndarray, "n 2"], Float32[np.ndarray, " n"]]:
    """Return dithered pixels inside `mask`, in an image of this `size`, and their spacing. `density` is per pixel."""
    probability = cv2.resize(density, size).clip(max=1)
    where = cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
    rows, columns = where.nonzero()
    chosen = (_make_dither_mask(*size)[rows, columns] + np.float32(phase)) % 1 < probability[rows, columns]
    rows, columns = rows[chosen], columns[chosen]
    return np.column_stack([columns, rows]).astype(np.float32), probability[rows, columns] ** -0.5


def lay_discs(
    pixels: Float32[np.ndarray, "n 2"],
    spacing: Float32[np.ndarray, " n"],
    camera: Camera,
    detail: FrameDetail,
    relief: Relief,
    config: StartConfig,
) -> spec.RowArray:
    """Return discs in the world, tangent to the depth map `relief` at these pixels, and sized to their `spacing`."""
    options = SCENE_INIT.discs
    size = camera.width, camera.height
    on_maps, grid = rescale_pixels(pixels, size, detail.density.shape[::-1]), camera.resized(*relief.depth.shape[::-1])
    depth = relief.depth_at(on_grid := rescale_pixels(pixels, size, (grid.width, grid.height)))
    xx, yy, xy = sample_bilinear(detail.structure, on_maps).T
    gradient_angle = np.arctan2(2 * xy, xx - yy) / 2
    elongation = options.max_elongation ** (np.hypot(xx - yy, 2 * xy) / (xx + yy + 1e-4) / 2)

    def tangent(angle: np.ndarray) -> Float[np.ndarray, "n 3"]:
        """Return how far the surface moves for one pixel in this direction, on the point's own layer."""
        step = np.column_stack([np.cos(angle), np.sin(angle)])
        ends = [(at, relief.depth_at(at)) for at in (on_grid + step, on_grid - step)]
        ahead, behind = (
            grid.unproject(at, np.where(relief.crosses_edge(on_grid, end_depth, depth), depth, end_depth))
            for at, end_depth in ends
        )
        return (ahead - behind) * (grid.width / camera.width / 2)

    width = config.size * spacing
    along = tangent(gradient_angle + np.pi / 2) * elongation[:, None]
    across = tangent(gradient_angle) / elongation[:, None]
    # On a slope the two are no longer at right angles, so rotate them to their ellipse's principal axes.
    rotation = np.arctan2(2 * (along * across).sum(1), (along**2 - across**2).sum(1))[:, None] / 2
    major = np.cos(rotation) * along + np.sin(rotation) * across
    minor = np.cos(rotation) * across - np.sin(rotation) * along
    lengths = np.linalg.norm([major, minor], axis=2)
    major, minor = major / lengths[0, :, None], minor / lengths[1, :, None]
    lengths[0] = lengths[0].clip(max=options.max_slope_stretch * depth / camera.fx)

    rows = np.zeros((len(pixels), spec.COLUMNS), np.float32)
    rows[:, spec.OPACITY] = np.log(config.opacity / (1 - config.opacity))
    rows[:, spec.COLOR], rows[:, spec.MEAN] = sample_bilinear(detail.color, on_maps), camera.unproject(pixels, depth)
    rows[:, spec.LOG_SCALE] = np.log(
        width[:, None] * np.column_stack([*lengths, options.thickness_fraction * lengths.prod(0) ** 0.5])
    )
    axes = Rotation.from_matrix(np.stack([major, minor, np.cross(major, minor)], 2))
    rows[:, spec.ROTATION] = axes.as_quat(scalar_first=True)
    return rows


@lru_cache(2)
def _make_dither_mask(width: int, height: int) -> Plane:
    """Return a dither mask: the pixels below any threshold are spread evenly."""
    return (pixel_grid(width, height) @ np.array([1 / _PLASTIC_RATIO, 1 / _PLASTIC_RATIO**2]) % 1).astype(np.float32)
