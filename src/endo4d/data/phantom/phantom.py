"""The phantom: a synthetic endoscopic scene that renders its own frames and knows its exact geometry.

Lengths are in mm, and time is in frames and may be fractional. Material coordinates (u, v) name a point of the tissue,
and stay the same as it deforms.
"""

import math
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.data.phantom.organ import Organ
from endo4d.data.phantom.poses import compute_endoscope_pose, compute_second_pose
from endo4d.data.phantom.rays import intersect
from endo4d.data.phantom.shading import render_tissue
from endo4d.data.phantom.surface import Surface
from endo4d.data.phantom.tool import Capsule, draw_tool, make_grasper, trace_capsule
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera

Motion = Literal["pull", "breathe", "incision", "deep_incision", "lift", "slide"]

FIELD_OF_VIEW_DEGREES = 60.0
NOISE_GREY_LEVELS = 0.5
_INCISION_DEPTHS_MM = {"incision": 1.5, "deep_incision": 8.0}
"""The depth of the incision, for each motion that has one."""


@dataclass(frozen=True, eq=False)
class PhantomFrame:
    """One rendered view of the phantom, with its ground truth."""

    color: UInt8[np.ndarray, "row col 3"]
    """The image, in sRGB."""
    depth: Float32[np.ndarray, "row col"]
    """The depth in mm along z. It is the tool's depth where `tissue` is False."""
    tissue: Bool[np.ndarray, "row col"]
    """False on every pixel that the tool touches."""
    material: Float32[np.ndarray, "row col 2"]
    """The material coordinates (u, v) of the tissue on each ray, also beneath the tool."""


@dataclass(frozen=True)
class Phantom:
    """Glossy, breathing tissue and a grasper, lit from the endoscope. The motion spans the clip, however long."""

    width: int = 320
    height: int = 256
    frames: int = 33
    seed: int = 0
    """Varies the shape, the texture and the motion."""
    motion: Motion = "pull"
    """With "pull" the tool drags the breathing tissue; with "breathe" it only hovers and sweeps; "incision" adds an
    incision that opens, and "deep_incision" one of 8 mm. With "lift" there is no tool, and an organ rises 22 mm and
    is carried across the tissue; with "slide" it only slides over it."""
    camera_travel: float = 0.0
    """The length of the endoscope's path in mm; 0 gives identity poses."""
    principal_offset: tuple[float, float] = (0.0, 0.0)
    """The principal point's offset from the middle of the image, in pixels."""
    beats: float = 0.0
    """How many times the tissue contracts during the clip, as a heart does."""
    wetness: float = 1.0
    """Scales the size and strength of the highlights."""

    def __post_init__(self) -> None:
        for name, minimum in (("width", 8), ("height", 8), ("frames", 1), ("seed", 0), ("camera_travel", 0)):
            if not minimum <= (value := getattr(self, name)) < math.inf:
                raise Endo4dError("phantom", f"{name} is {value}", f"give a finite number of at least {minimum}")
        if self.motion not in get_args(Motion):
            raise Endo4dError("phantom", f"there is no motion {self.motion!r}", f"use {' or '.join(get_args(Motion))}")

    def clip(self) -> DecodedClip:
        """Render every frame, as the endoscope and a perfect depth sensor would record it."""
        size = (self.frames, self.height, self.width)
        color, depth, tissue = np.empty((*size, 3), np.uint8), np.empty(size, np.float32), np.empty(size, bool)

        def record(frame: int) -> None:
            view = self.view(frame)
            color[frame], depth[frame], tissue[frame] = view.color, view.depth, view.tissue

        record(0)  # paints the texture, which the threads then share
        with ThreadPoolExecutor(min(max(cv2.getNumThreads(), 1), 4)) as pool:
            list(pool.map(record, range(1, self.frames)))
        return DecodedClip(
            color=color,
            tissue=tissue,
            depth=depth,
            unit="mm",
            lens=self.camera(0),
            world_from_camera=np.stack([self.camera(frame).world_from_camera for frame in range(self.frames)]),
            frames=np.arange(self.frames),
        )

    def camera(self, time: float) -> Camera:
        """Return the endoscope's camera at this time."""
        focal = self.width / 2 / math.tan(math.radians(FIELD_OF_VIEW_DEGREES / 2))
        cx, cy = (self.width - 1) / 2 + self.principal_offset[0], (self.height - 1) / 2 + self.principal_offset[1]
        pose = compute_endoscope_pose(self.camera_travel * self._progress(time))
        return Camera(self.width, self.height, focal, focal, cx, cy, pose)

    def second_camera(self, time: float) -> Camera:
        """Return a camera that sees the same tissue from one side, a view that the clip never shows."""
        endoscope = self.camera(time)
        return endoscope.moved_to(compute_second_pose(endoscope.world_from_camera))

    def view(self, time: float, camera: Camera | None = None, *, tool: bool = True) -> PhantomFrame:
        """Render the scene from `camera`, by default the endoscope. The light stays on the endoscope."""
        endoscope = self.camera(time)
        camera = camera or endoscope
        color, depth, material = render_tissue(
            self._layers, self.seed, self._progress(time), camera, endoscope, self.wetness
        )
        touched = draw_tool(self._tool(time) if tool else [], camera, endoscope, color, depth)
        # The noise is seeded by the time and the camera's position, so it does not depend on the order of calls.
        noise_seed = zlib.crc32(np.array([time, *camera.position]) + 0.0)
        color += NOISE_GREY_LEVELS * np.random.default_rng([self.seed, noise_seed]).standard_normal(
            color.shape, np.float32
        )
        return PhantomFrame(np.clip(color + 0.5, 0, 255).astype(np.uint8), depth, ~touched, material)

    def material_at(self, pixels: Float[np.ndarray, "*n 2"], time: float) -> Float[np.ndarray, "*n 2"]:
        """Return the material coordinates of the tissue at these pixels of the endoscope; NaN in an incision."""
        pixels = np.asarray(pixels, np.float64)
        material = np.full(pixels.shape, np.nan)
        for layer in self._layers:
            hits = intersect(layer, self.camera(time), pixels, self._progress(time), tolerance_mm=1e-7)
            material = np.where(layer.contains(hits)[..., None] & (not layer.is_bed), hits, material)
        return material

    def beside_incision(self, across_mm: float, along_mm: Float[np.ndarray, " n"]) -> Float[np.ndarray, "side n 2"]:
        """Return the material coordinates of pairs of points on either side of the incision."""
        return self._surface.beside_incision(across_mm, along_mm)

    def positions(self, material: Float[np.ndarray, "*n 2"], time: float) -> Float[np.ndarray, "*n 3"]:
        """Return the world positions of material points at this time."""
        return self._evaluate_on_own_surface(
            material, lambda surface, points: surface.positions(points, self._progress(time))
        )

    def tracks(self, pixels: Float[np.ndarray, "n 2"], frame: float) -> Float[np.ndarray, "frame n 3"]:
        """Return the world paths of the tissue at these pixels of `frame`, even where the tool hides it."""
        material = self.material_at(pixels, frame)
        return np.stack([self.positions(material, time) for time in range(self.frames)])

    def in_view(self, points: Float[np.ndarray, "n 3"], time: float) -> Bool[np.ndarray, " n"]:
        """Return whether each world point projects inside the endoscope's image, occluded or not."""
        pixels, depth = self.camera(time).project(np.asarray(points, np.float64))
        return (depth > 0) & ((pixels >= -0.5) & (pixels < (self.width - 0.5, self.height - 0.5))).all(axis=-1)

    def seen(self, points: Float[np.ndarray, "n 3"], time: float) -> Bool[np.ndarray, " n"]:
        """Return whether each world point is inside the endoscope's image and behind neither the tool nor an organ."""
        camera = self.camera(time)
        pixels, depth = camera.project(np.asarray(points, np.float64))
        seen = self.in_view(points, time)
        for capsule in self._tool(time):
            seen[trace_capsule(capsule, camera, pixels, depth).index] = False
        if self._organ:
            organ_material = intersect(self._organ, camera, pixels[seen], self._progress(time), tolerance_mm=1e-4)
            organ_depth = camera.project(self._organ.positions(organ_material, self._progress(time)))[1]
            seen[seen] = ~self._organ.contains(organ_material) | (depth[seen] < organ_depth + 0.1)
        return seen

    def strain(
        self, material: Float[np.ndarray, "*n 2"], time: float, reference: float = 0.0
    ) -> Float[np.ndarray, "*n 2"]:
        """Return the principal surface strains (stretch - 1, larger first) since the time `reference`."""
        now, then = self._progress(time), self._progress(reference)
        return self._evaluate_on_own_surface(
            material, lambda surface, points: surface.compute_principal_strains(points, now, then)
        )

    def _evaluate_on_own_surface(
        self, material: Float[np.ndarray, "*n 2"], evaluate: Callable[[Surface, np.ndarray], np.ndarray]
    ) -> Float[np.ndarray, "*n value"]:
        """Evaluate a function of each material point on the surface that it belongs to: the tissue or the organ."""
        material = np.asarray(material, np.float64)
        values = evaluate(self._surface, material)
        return (
            np.where(Organ.owns(material)[..., None], evaluate(self._organ, material), values)
            if self._organ
            else values
        )

    @cached_property
    def _organ(self) -> Organ | None:
        if self.motion not in ("lift", "slide"):
            return None
        return Organ(np.random.default_rng([self.seed, 3]), self._surface, lifted=self.motion == "lift")

    @property
    def _layers(self) -> list[Surface]:
        """The surfaces to draw, from back to front."""
        return self._surface.split_into_layers() + ([self._organ] if self._organ else [])

    @cached_property
    def _surface(self) -> Surface:
        return Surface(
            np.random.default_rng([self.seed, 1]),
            pulled=self.motion == "pull",
            bed_mm=_INCISION_DEPTHS_MM.get(self.motion, 0),
            beats=self.beats,
        )

    def _progress(self, time: float) -> float:
        """Convert a time in frames to progress through the clip, from 0 to 1."""
        return float(time) / max(self.frames - 1, 1)

    def _tool(self, time: float) -> list[Capsule]:
        """Return the grasper's capsules at this time. A scene with an organ has no tool."""
        if self._organ:
            return []
        progress = self._progress(time)
        random = np.random.default_rng([self.seed, 2])
        sweep = random.choice([-1, 1]) * math.cos(math.tau * random.uniform(0.6, 0.8) * progress)
        heading = random.uniform(-0.15, 0.15) + 0.5 * sweep
        grasp = np.array(self._surface.grasp)
        if self.motion == "pull":
            return make_grasper(self.positions(grasp, time) - (0, 0, 1.2), heading, opening=0.08)
        hover = self.positions(grasp, 0) + np.array([2 * math.sin(math.tau * progress), 5 * sweep, -7])
        return make_grasper(hover, heading, opening=0.3 + 0.12 * math.sin(math.tau * progress))
