"""The phantom's steel grasper, built of capsules that are ray-cast in closed form.

It casts no shadow, since the light is at the lens.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.data.phantom.shading import GAMMA, dot, illuminate, normalise
from endo4d.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class Capsule:
    """All points within `radius` of a segment, in world mm."""

    start: Float[np.ndarray, "3"]
    axis: Float[np.ndarray, "3"]
    """The unit vector from `start` along the segment."""
    length: float
    radius: float
    reflectance: float

    def project_onto_axis(self, points: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, " n"]:
        """Return the distance from `start` at which the segment comes nearest to each point."""
        return np.clip(dot(points - self.start, self.axis), 0, self.length)

    def find_candidate_pixels(self, camera: Camera, pixels: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, " n"]:
        """Return a cheap superset of the pixels that the capsule touches."""
        ends, depths = camera.project(self.start + np.outer([0, self.length], self.axis))
        if depths.min() < 2 * self.radius:
            return np.ones(len(pixels), bool)
        focal = max(camera.fx, camera.fy)
        widening = math.hypot(1, np.linalg.norm(ends - (camera.cx, camera.cy), axis=1).max() / focal)
        radius_px = float(widening * focal * self.radius / (depths.min() - self.radius)) + 2
        (x0, y0), (x1, y1) = ends.tolist()
        span, heading = math.hypot(x1 - x0, y1 - y0), math.atan2(y1 - y0, x1 - x0)
        cos, sin = math.cos(heading), math.sin(heading)
        x, y = pixels[:, 0] - (x0 + x1) / 2, pixels[:, 1] - (y0 + y1) / 2
        return (np.abs(cos * y - sin * x) < radius_px) & (np.abs(cos * x + sin * y) < span / 2 + radius_px)

    def cast(
        self, origin: Float[np.ndarray, "3"], rays: Float[np.ndarray, "n 3"]
    ) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
        """Return the distance along each unit ray to its hit, or nearest approach, and how far outside it passes."""
        offset = self.start - origin
        offset_squared, offset_along = offset @ offset, offset @ self.axis
        cosine, start_range = dot(rays, self.axis), dot(rays, offset)
        sine_squared = np.maximum(1 - cosine**2, 1e-12)

        def approach(along: Float[np.ndarray, " n"]) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
            distance = start_range + along * cosine
            return distance, np.maximum(offset_squared + along * (2 * offset_along + along) - distance**2, 0)

        nearest = (start_range * cosine - offset_along) / sine_squared
        half_chord = np.sqrt(np.maximum(self.radius**2 - approach(nearest)[1], 0) / sine_squared)
        # The ray enters the capsule where it enters the sphere centred at this point of the segment.
        centre_range, gap_squared = approach(np.clip(nearest - half_chord * cosine, 0, self.length))
        distance = centre_range - np.sqrt(np.maximum(self.radius**2 - gap_squared, 0))
        return distance, np.sqrt(approach(np.clip(nearest, 0, self.length))[1]) - self.radius

    def shade(self, points: Float[np.ndarray, "n 3"], camera: Camera, endoscope: Camera) -> Float[np.ndarray, "n 3"]:
        """Return the colour of points on the capsule, in sRGB from 0 to 255."""
        normal = normalise(points - self.start - self.project_onto_axis(points)[:, None] * self.axis)
        to_light, strength = illuminate(points, endoscope)
        halfway = normalise(to_light + normalise(camera.position - points))
        # Turned steel has a streak along its length, wherever the light stands along it.
        streak = np.maximum(dot(normal, normalise(halfway - 0.85 * dot(halfway, self.axis)[:, None] * self.axis)), 0)
        direct = self.reflectance * (0.35 * np.maximum(dot(normal, to_light), 0) ** 2 + 0.5 * streak**10)
        mirrored_tissue = self.reflectance * (1 - streak)[:, None] * (0.3, 0.07, 0.06)
        radiance = (strength * (direct + 0.7 * streak**70))[:, None] * (0.9, 0.96, 1.0) + mirrored_tissue + 0.005
        return 255 * (1 - np.exp(-radiance)) ** (1 / GAMMA)


def make_grasper(tip: Float[np.ndarray, "3"], heading: float, opening: float) -> list[Capsule]:
    """Return the capsules of a grasper whose shaft leaves `tip` towards `heading`, rising off the tissue.

    `heading` is in radians from x towards y, and each jaw is open by `opening` radians.
    """
    rise = math.radians(33)
    axis = np.array([math.cos(heading) * math.cos(rise), math.sin(heading) * math.cos(rise), -math.sin(rise)])
    side = np.array([-math.sin(heading), math.cos(heading), 0])
    hinge = tip + 11 * axis
    parts = [Capsule(hinge + 10 * axis, axis, 34, 4.0, 0.12), Capsule(hinge + 1.5 * axis, axis, 9, 3.3, 0.55)]
    for sign in (-1, 1):
        root = hinge + sign * 1.5 * side
        outward = -math.cos(opening) * axis + sign * math.sin(opening) * side
        bend = root + 5.5 * outward
        parts += [
            Capsule(root, outward, 5.5, 1.6, 0.7),
            Capsule(bend, normalise(outward - sign * 0.22 * side), 5.5, 1.25, 0.7),
        ]
    return parts


@dataclass(frozen=True, eq=False)
class Hits:
    """The pixels that one capsule touches."""

    index: Int[np.ndarray, " n"]
    """The indices of those pixels among the ones that were traced."""
    points: Float[np.ndarray, "n 3"]
    depth: Float[np.ndarray, " n"]
    coverage: Float[np.ndarray, " n"]
    """The fraction of each pixel that the capsule covers, for anti-aliasing."""


def trace_capsule(
    capsule: Capsule, camera: Camera, pixels: Float[np.ndarray, "n 2"], scene_depth: Float[np.ndarray, " n"]
) -> Hits:
    """Find the pixels where the capsule shows, even in part, in front of `scene_depth`."""
    index = np.flatnonzero(capsule.find_candidate_pixels(camera, pixels))
    rays = normalise(camera.unproject(pixels[index], np.ones(len(index))) - camera.position)
    distance, outside = capsule.cast(camera.position, rays)
    depth = distance * dot(rays, camera.rotation[:, 2])
    coverage = np.minimum(0.5 - outside * camera.fx / (1.5 * depth), 1)
    hit = np.flatnonzero((coverage > 0) & (depth > 0) & (depth < scene_depth[index]))
    return Hits(index[hit], camera.position + rays[hit] * distance[hit, None], depth[hit], coverage[hit])


def draw_tool(
    parts: list[Capsule],
    camera: Camera,
    endoscope: Camera,
    color: Float[np.ndarray, "row col 3"],
    depth: Float[np.ndarray, "row col"],
) -> Bool[np.ndarray, "row col"]:
    """Paint the tool into `color` and `depth`, and return the pixels that it touches."""
    pixels = np.asfortranarray(camera.pixel_grid().reshape(-1, 2))  # the culling reads x and y separately
    colors, depths = color.reshape(-1, 3), depth.reshape(-1)
    touched = np.zeros(len(pixels), bool)
    # Far to near, so that a soft edge blends with what lies behind it.
    for capsule in sorted(parts, key=lambda part: -camera.project(part.start + part.axis * part.length / 2)[1].item()):
        hits = trace_capsule(capsule, camera, pixels, depths)
        steel = capsule.shade(hits.points, camera, endoscope)
        colors[hits.index] += hits.coverage[:, None] * (steel - colors[hits.index])
        depths[hits.index] = hits.depth
        touched[hits.index] = True
    return touched.reshape(depth.shape)
