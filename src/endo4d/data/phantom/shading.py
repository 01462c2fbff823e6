"""Shade the phantom's wet tissue under the endoscope's light, with diffuse colour and specular highlights."""

import cv2
import numpy as np
from jaxtyping import Float, Float32

from endo4d.data.phantom.rays import Lattice, intersect
from endo4d.data.phantom.surface import DISTANCE_MM, Surface
from endo4d.data.phantom.texture import make_band_limited_texture
from endo4d.geometry.camera import Camera

GAMMA = 2.2
ROUGHNESS = 0.03
"""The standard deviation of the specular lobe, in units of surface slope."""


def normalise(vectors: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
    """Return the vectors scaled to unit length along the last axis."""
    return vectors / np.sqrt(dot(vectors, vectors))[..., None]


def dot(a: Float[np.ndarray, "*n 3"], b: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n"]:
    """Return the dot product along the last axis."""
    return np.einsum("...i,...i", a, b)


def illuminate(
    points: Float[np.ndarray, "*n 3"], endoscope: Camera
) -> tuple[Float[np.ndarray, "*n 3"], Float[np.ndarray, "*n"]]:
    """Return the direction to the light, and its linear strength: inverse-square, in a beam that dims off its axis."""
    offset = endoscope.position - points
    to_light = normalise(offset)
    beam = np.maximum(-dot(to_light, endoscope.rotation[:, 2]), 0)
    return to_light, beam * 64**2 / dot(offset, offset)


def render_tissue(
    layers: list[Surface], seed: int, progress: float, camera: Camera, endoscope: Camera, wetness: float
) -> tuple[Float32[np.ndarray, "row col 3"], Float32[np.ndarray, "row col"], Float32[np.ndarray, "row col 2"]]:
    """Render the layers, which are listed from back to front.

    `progress` runs from 0 to 1 through the clip, and the light is at `endoscope`. Returns colour (sRGB, 0 to 255,
    unclipped), depth in mm, and material coordinates: the (u, v) that stay with the tissue, NaN in an incision.
    """
    lowest, *flaps = layers
    color, depth, material = _render_layer(lowest, seed, progress, camera, endoscope, wetness)
    if lowest.is_bed:
        color, material = color * np.array([0.8, 0.4, 0.4], np.float32), material * np.nan
    for flap in flaps:
        drawn = _render_layer(flap, seed, progress, camera, endoscope, wetness)
        covered = flap.contains(drawn[2])
        color[covered], depth[covered], material[covered] = (part[covered] for part in drawn)
    return color, depth, material


def _render_layer(
    surface: Surface, seed: int, progress: float, camera: Camera, endoscope: Camera, wetness: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the colour, depth and material coordinates of one surface, as if it filled the image."""
    lattice = Lattice(camera)
    nodes = intersect(surface, camera, lattice.nodes, progress, tolerance_mm=0.01)
    points = surface.positions(nodes, progress)
    tangents = surface.compute_tangents(nodes, progress, step=0.1)
    along_u = normalise(tangents[..., 0])
    normal = normalise(np.cross(tangents[..., 1], along_u))
    along_v = np.cross(along_u, normal)

    to_light, strength = illuminate(points, endoscope)
    halfway = normalise(to_light + normalise(camera.position - points))
    # Light scatters under the surface, so flanks never go black; folds get less of it.
    facing = 0.12 + 0.88 * np.maximum(dot(normal, to_light), 0)
    unoccluded = 1 - 0.6 * surface.compute_fold_depth(nodes[..., 0], nodes[..., 1]) ** 2
    diffuse = (strength * facing * unoccluded) ** (1 / GAMMA)

    material = cv2.merge([lattice.upsample(nodes[..., 0]), lattice.upsample(nodes[..., 1])])
    pixel_mm = DISTANCE_MM / min(camera.fx, camera.fy)
    albedo, slope = make_band_limited_texture(seed, pixel_mm).sample(material)
    brightness = lattice.upsample(diffuse)
    off_mirror_squared = np.zeros_like(brightness)
    for fine_slope, tangent in zip(cv2.split(slope), (along_u, along_v), strict=True):
        brightness += fine_slope * lattice.upsample(diffuse * dot(to_light, tangent) / (GAMMA * facing))
        mirror_slope = dot(halfway, tangent) / np.maximum(dot(halfway, normal), 0.1)
        off_mirror_squared += (lattice.upsample(mirror_slope) - fine_slope) ** 2

    # Large pixels spread a highlight and dim it, where point samples would flicker.
    roughness = ROUGHNESS * wetness**0.5
    lobe_variance = roughness**2 + (0.09 * pixel_mm) ** 2
    lobe = np.exp(-np.minimum(off_mirror_squared / (2 * lobe_variance), 30)) * (roughness**2 / lobe_variance)
    sheen = 0.07 / (1 + off_mirror_squared / 0.2**2) ** 2
    highlight = 1 - np.exp(-(2.2 * lobe + sheen) * wetness * lattice.upsample(strength * unoccluded))
    # Red light travels furthest in tissue, so shadows turn red, not grey.
    channels = (0.85 * brightness + 0.15, brightness, brightness)
    albedo *= surface.tint
    color = albedo * cv2.merge([lit * (1 - highlight) for lit in channels]) + cv2.merge([255 * highlight] * 3)
    return color, lattice.upsample(camera.project(points)[1]), material
