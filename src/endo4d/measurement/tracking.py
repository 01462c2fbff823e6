"""Following a user's points through a run, by the model's motion alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt8

from endo4d.data.optics import focal_is_assumed
from endo4d.measurement.evidence import EVIDENCE, HIDDEN, LOST, NEVER, OUTSIDE, STATES, Visibility
from endo4d.measurement.material import Material
from endo4d.measurement.points import Points
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.record import IMPORTED
from endo4d.runs.run import Run

_SIGHTS = 2
_NAMED = 5  # points in one warning


@dataclass(frozen=True, eq=False)
class Tracks:
    names: list[str]
    frames: Int[np.ndarray, " frame"]
    pixels: Float[np.ndarray, "frame point 2"]
    """(x, y) at the source's size: `positions`, projected."""
    positions: Float[np.ndarray, "frame point 3"]
    """In the world, in `unit`."""
    state: Shaped[np.ndarray, "frame point"]
    """ "seen", "hidden" (by a tool or by other tissue) or "outside" (the field of view)."""
    evidence: Shaped[np.ndarray, "frame point"]
    """ "seen", "seen at another time" or "never seen"."""
    unit: str
    warnings: list[str]


class TrackedPoints:
    """Points, tied to the tissue that they were picked on."""

    def __init__(
        self, run: Run, points: Points, visibility: Visibility | None = None, material: Material | None = None
    ) -> None:
        """`material` is for points that were picked from another viewpoint, and may lie off the picture."""
        if material is None:
            points.check(run)
        self.run, self.points, self.visibility = run, points, visibility or Visibility(run)
        self.sight = lru_cache(_SIGHTS)(partial(VisibleSurface, run))
        """Of a frame, from the endoscope. Most points share a few."""
        self.material = material or self.tie(lambda sight, pixels: pixels)
        self.focal_is_assumed = focal_is_assumed(run.camera(run.frames[0]), run._record.about.get("camera", ""))
        self.unit = "approximate mm" if run.unit == "mm" and self.focal_is_assumed else run.unit
        self.paths = self.material.at(run.frames)
        self.states = np.where(self.material.lost(run.frames), LOST, self.visibility.states(self.paths)).astype(
            np.uint8
        )
        self.evidence = self.visibility.evidence(self.states)

    def tie(self, around: Callable[[VisibleSurface, np.ndarray], np.ndarray]) -> Material:
        """The tissue at the pixels that `around` gives for each point, in the frame where it was picked."""
        picked, parts = self.points.frames, []
        for frame in np.unique(picked):
            sight = self.sight(frame)
            parts.append(sight.material(around(sight, self.points.pixels[picked == frame])))
        return Material.joined(parts, picked.argsort(kind="stable").argsort())

    def at(self, frame: float) -> Float[np.ndarray, "point 3"]:
        return self.material.at([frame])[0]

    def tracks(self) -> Tracks:
        pixels = [self.run.camera(f).project(now)[0] for f, now in zip(self.run.frames, self.paths, strict=True)]
        return Tracks(
            names=self.points.names,
            frames=self.run.frames,
            pixels=np.nan_to_num(np.stack(pixels), posinf=1e9, neginf=-1e9),  # level with the lens
            positions=self.paths,
            state=STATES.astype(object)[self.states],
            evidence=EVIDENCE.astype(object)[self.evidence],
            unit=self.unit,
            warnings=self.warnings(),
        )

    def warnings(self) -> list[str]:
        if self.run._record.preset == IMPORTED:
            return self.run._record.warnings[:]
        picked = self._states_where_picked()
        in_gap = np.array([self.run._gap(frame) is not None for frame in self.points.frames])
        found = {
            "on a tool where picked, so the tissue beneath is followed": (picked == HIDDEN) & ~in_gap,
            "picked in a frame that is not fitted, so the tissue is a guess": in_gap,
            "outside the field of view where picked": picked == OUTSIDE,
            "never seen, so the path is filled in from the tissue around": (self.evidence == NEVER).all(0),
            "lost at a cut or a missing window; beyond it, the state is outside and the position held": (
                self.states == LOST
            ).any(0),
        }
        unfinished = [f"{self.run.folder} is unfinished, so this is its last checkpoint"] * (not self.run.finished)
        assumed = ["the focal length was assumed, so only depth is measured; fit with --calibration or --focal"]
        return (
            unfinished
            + assumed * (self.unit != self.run.unit)
            + [f"{self._named(which)} {cause}" for cause, which in found.items() if which.any()]
        )

    def _states_where_picked(self) -> UInt8[np.ndarray, " point"]:
        states = np.empty(len(self.points.names), np.uint8)
        for frame in np.unique(self.points.frames):
            mine = self.points.frames == frame
            # Close to the lens, so that only the masks decide.
            near = self.run.camera(frame).unproject(
                self.points.pixels[mine], np.full(mine.sum(), 1e-3 * self.run._window(frame).sketch.extent)
            )
            states[mine] = self.visibility.state(near, frame)
        return states

    def _named(self, which: Bool[np.ndarray, " point"]) -> str:
        names = [self.points.names[index] for index in np.flatnonzero(which)]
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        return f"point {names[0]} is" if len(names) == 1 else f"points {', '.join(names[:_NAMED])}{more} are"
