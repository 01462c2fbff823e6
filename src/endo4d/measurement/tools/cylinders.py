"""Link shaft outlines over time into tools, and lift each outline to a cylinder in the camera's axes.

Lengths are in widths of the shaft, so the result needs no scale. A shaft that is twice as far away looks half as wide,
so its inverse depth changes linearly along its image. The port is the fixed point where a shaft enters the body,
and the head is the wrist and jaws beyond its straight part.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.geometry.camera import Camera
from endo4d.measurement.tools.options import INSTRUMENTS
from endo4d.measurement.tools.outlines import Outline

SIDES = "right", "bottom-right", "bottom", "bottom-left", "left", "top-left", "top", "top-right"
"""Where a tool enters the view, clockwise in steps of 45 degrees."""


@dataclass(frozen=True, eq=False)
class Tool:
    """One instrument in the frames that show its shaft. Positions are in the camera's axes, in widths of the shaft."""

    name: str
    entry_degrees: float
    """The direction in which the tool enters the view, clockwise from the right."""
    frames: Int[np.ndarray, " n"]
    outlines: list[Outline]
    middles: Float[np.ndarray, "n 3"]
    """The midpoint of the straight part of the axis."""
    axes: Float[np.ndarray, "n 3"]
    """Unit vectors along the shaft, towards the tip."""
    tips: Float[np.ndarray, "n 3"]
    """The tip's position, or NaN where it is not seen."""
    tip_stds: Float[np.ndarray, " n"]
    """The standard deviation of the tip's depth, as a fraction of that depth."""
    axis_stds: Float[np.ndarray, " n"]
    """The standard deviation of the axis's angle towards the camera, in radians."""

    @property
    def has_tip(self) -> Bool[np.ndarray, " n"]:
        """Whether each frame shows the tip."""
        return np.isfinite(self.tips[:, 2])


def link_outlines(outlines: dict[int, list[Outline]], lens: Camera) -> list[Tool]:
    """Link each frame's outlines into tools, listed from left to right. `lens` has the outlines' size and no pose."""
    tracks: list[dict[int, Outline]] = []
    for frame, found in sorted(outlines.items()):
        for outline in found:
            if np.abs(_find_axis(outline, lens)[1][2]) < np.sin(np.radians(INSTRUMENTS.cylinders.max_dive_deg)):
                free = [track for track in tracks if frame not in track]
                costs = [_compute_link_cost(next(reversed(track.values())), outline, lens) for track in free]
                if min(costs, default=np.inf) > 1:
                    tracks.append({frame: outline})
                else:
                    free[int(np.argmin(costs))][frame] = outline
    tracks = [
        track
        for track in map(_keep_shafts, tracks)
        if len(track) > INSTRUMENTS.cylinders.min_frames_fraction * len(outlines)
    ]
    entries = [np.median([each.ends[0] for each in track.values()], 0) / (lens.width, lens.height) for track in tracks]
    tools: list[Tool] = []
    for track, (x, y) in sorted(zip(tracks, entries, strict=True), key=lambda pair: pair[1][0]):
        degrees = float(np.degrees(np.arctan2(y - 0.5, x - 0.5)))
        name = SIDES[round(degrees / 45) % len(SIDES)]
        count = sum(tool.name.partition(" ")[0] == name for tool in tools)
        tools.append(_build_tool(f"{name} {count + 1}" if count else name, degrees, track, lens))
    return tools


def _keep_shafts(track: dict[int, Outline]) -> dict[int, Outline]:
    """Return the outlines that are about as smooth as the track's smoothest, or none if even those are too rough."""
    plainest = np.percentile([each.roughness for each in track.values()], 10)
    max_roughness = max(2 * plainest, INSTRUMENTS.cylinders.max_roughness) * (
        plainest < INSTRUMENTS.cylinders.max_roughness
    )
    return {frame: outline for frame, outline in track.items() if outline.roughness < max_roughness}


def _compute_link_cost(last: Outline, outline: Outline, lens: Camera) -> float:
    """Return the larger of the changes in direction and entry point, each as a fraction of its limit for one tool."""
    rotation = (
        np.degrees(np.arccos(np.clip(last.direction @ outline.direction, -1, 1)))
        / INSTRUMENTS.cylinders.max_rotation_deg
    )
    offset = np.linalg.norm(last.ends[0] - outline.ends[0]) / (
        INSTRUMENTS.cylinders.max_entry_offset_fraction * max(lens.width, lens.height)
    )
    return float(max(rotation, offset))


def _compute_rays(pixels: Float[np.ndarray, "*n 2"], lens: Camera) -> Float[np.ndarray, "*n 3"]:
    return lens.unproject(pixels, np.ones(pixels.shape[:-1]))


def _find_axis(outline: Outline, lens: Camera) -> tuple[Float[np.ndarray, "3"], Float[np.ndarray, "3"], float]:
    """Return the axis's midpoint, its direction, and the standard deviation of its angle towards the camera.

    Each edge lies in a plane through the camera's centre, and the axis lies half a width from both planes.
    """
    rays, edges = _compute_rays(outline.ends, lens), _compute_rays(outline.edges, lens)
    normals = np.cross(edges[:, 0], edges[:, 1])
    normals *= (np.sign(normals @ rays[0]) / np.linalg.norm(normals, axis=1))[:, None]
    ends = rays / (rays @ normals.sum(0))[:, None]
    length = np.linalg.norm(step := ends[1] - ends[0])
    across = np.linalg.norm(np.cross(step / length, ends.mean(0)))
    return ends.mean(0), step / length, float(np.linalg.norm(outline.width_std / outline.widths) * across / length)


def _build_tool(name: str, degrees: float, track: dict[int, Outline], lens: Camera) -> Tool:
    middles, axes, axis_stds = map(np.array, zip(*(_find_axis(each, lens) for each in track.values()), strict=True))
    kept = np.ones(len(track), bool)
    if len(track) >= INSTRUMENTS.cylinders.min_port_frames:
        axes, axis_stds, kept = _constrain_axes_by_port(middles, axes, axis_stds)
    frames, middles, axes, axis_stds = (each[kept] for each in (np.array(list(track)), middles, axes, axis_stds))
    outlines = [track[frame] for frame in frames]
    tips, tip_stds = _locate_tips(outlines, middles, axes, axis_stds, lens)
    return Tool(name, degrees, frames, outlines, middles, axes, tips, tip_stds, axis_stds)


def _locate_tips(
    outlines: list[Outline],
    middles: Float[np.ndarray, "n 3"],
    axes: Float[np.ndarray, "n 3"],
    axis_stds: Float[np.ndarray, " n"],
    lens: Camera,
) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, " n"]]:
    """Return each tip, at the depth where the axis passes its ray, and that depth's relative standard deviation."""

    options = INSTRUMENTS.cylinders

    def find_axial_distance(rays: np.ndarray) -> np.ndarray:
        across = np.cross(rays, np.cross(axes, rays))
        return -np.einsum("ni,ni->n", middles, across) / np.einsum("ni,ni->n", axes, across)

    rays = _compute_rays(np.array([(np.nan, np.nan) if each.tip is None else each.tip for each in outlines]), lens)
    tip_distance, end = (
        find_axial_distance(rays),
        find_axial_distance(_compute_rays(np.array([each.ends[1] for each in outlines]), lens)),
    )
    on_axis, head = (
        middles + np.where(tip_distance > 0, tip_distance, np.nan)[:, None] * axes,
        (tip_distance - end).clip(0),
    )
    off_axis = np.linalg.norm(rays * on_axis[:, 2:] - on_axis, axis=1)
    sine = np.linalg.norm(np.cross(axes, rays), axis=1) / np.linalg.norm(rays, axis=1)
    stds = np.linalg.norm([tip_distance * axis_stds, options.wrist_std_fraction * head, off_axis], axis=0) / sine
    # A shaft that points far into the scene would carry a bent head much too deep, but heads are short.
    confidence = 1 / (1 + (stds / options.head_length_std_widths) ** 2 * (head > options.head_length_widths))
    tips = rays * (on_axis[:, 2] - (1 - confidence) * (head - options.head_length_widths) * axes[:, 2])[:, None]
    relative_stds = np.array([each.width_std / each.widths.mean() for each in outlines])
    return tips, np.hypot(relative_stds, stds * np.sqrt(confidence) / np.linalg.norm(tips, axis=1))


def _constrain_axes_by_port(
    middles: Float[np.ndarray, "n 3"], axes: Float[np.ndarray, "n 3"], stds: Float[np.ndarray, " n"]
) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
    """Estimate the port by IRLS, and rotate each axis towards it as far as the axes agree, keeping its image fixed.

    If the endoscope moves, the axes meet in no one point, and they hardly change. Return the axes, their standard
    deviations, and a mask that is False for an axis that misses the port by far more than the others, as that of a
    tapering wrist does.
    """
    sideways, stds = np.cross(axes, middles), stds.clip(np.median(stds) / 2)  # so that no outline dominates
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True)
    towards, port_distance = np.cross(sideways, axes), INSTRUMENTS.cylinders.port_distance_widths
    directions, angles = np.stack([sideways, towards, axes], 1), np.zeros(len(axes))
    for _ in range(4):
        confidence = 1 / (1 + (angles / (2 * stds)) ** 2)
        weights = np.column_stack(
            [
                confidence / (port_distance * 0.02) ** 2,
                confidence / (port_distance * stds) ** 2,
                confidence / confidence.sum() / port_distance**2,
            ]
        )
        information = np.einsum("nk,nki,nkj->nij", weights, directions, directions)
        port = np.linalg.solve(information.sum(0), np.einsum("nij,nj->i", information, middles - port_distance * axes))
        sideways_angles, angles, along = np.einsum("nki,ni->kn", directions, middles - port)
        sideways_angles, angles = np.arctan2(sideways_angles, along), np.arctan2(angles, along)
    scatter, wander = (1.48 * np.median(np.abs(each)) for each in (angles, sideways_angles))  # MAD to std
    # An edge's bias is the same in every frame, so the port is no more certain than the best frame.
    port_variance = wander**2 + scatter**2 / len(axes) + np.percentile(stds, 10) ** 2
    stds = np.maximum(stds, np.sqrt(max(scatter**2 - port_variance, 0)))
    gains = stds**2 / (stds**2 + port_variance)
    corrections = (gains * angles)[:, None]
    return (
        np.cos(corrections) * axes + np.sin(corrections) * towards,
        np.sqrt(gains * port_variance).clip(np.percentile(stds, 10) / 2),
        np.abs(angles) < 3 * np.sqrt(stds**2 + port_variance),
    )
