"""Follow a user's points through a fitted run by its stored motion, without reading the video.

`TrackedPoints` is the input of every measurement, and gives the public `Tracks`. A `Material` is a set of points bound
to the nodes. The state `LOST` (beyond a shot change) is shown to users as "outside", and `UNMATCHED` as "lost".
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt8

from endo4d.data.lens import propagate_std_to_stored
from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.path_uncertainty import PathUncertainty
from endo4d.estimate.tracks.states import BENEATH, HIDDEN, LOST, OUTSIDE, SEEN, STATES, UNMATCHED
from endo4d.measurement.corrections import apply_corrections
from endo4d.measurement.evidence import EVIDENCE, NEVER_SEEN, SEEN_ANOTHER_TIME, Visibility
from endo4d.measurement.material import Material
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.points import Points
from endo4d.measurement.solid.subsurface import SUBSURFACE_WARNING, SubsurfaceMaterial
from endo4d.measurement.tables import build_dataframe, format_html
from endo4d.measurement.uncertainty import UNANCHORED_WARNING, Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun
from endo4d.shared_options import SHARED

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """The positions and states of points in every frame of a run."""

    names: list[str]
    frames: Int[np.ndarray, " frame"]
    pixels: Float[np.ndarray, "frame point 2"]
    """(x, y) in the source's frames as they are stored: `positions`, projected through the real lens."""
    positions: Float[np.ndarray, "frame point 3"]
    """(X, Y, Z) in the run's world, in `unit`."""
    state: Shaped[np.ndarray, "frame point"]
    """Each is "seen", "hidden" (by a tool or tissue), "outside" (the view), "lost" (not matched) or "beneath"."""
    evidence: Shaped[np.ndarray, "frame point"]
    """Each is "seen", "seen at another time" or "never seen"."""
    unit: str
    warnings: list[str]
    pixel_errors: Float[np.ndarray, "frame point 2"] | None = None
    """The half-widths of the 90% intervals of `pixels`, if errors were asked for."""
    position_errors: Float[np.ndarray, "frame point 3"] | None = None
    """The same for `positions`."""
    depth: Float[np.ndarray, "frame point"] | None = None
    """Each point's distance beneath the surface, in `unit`; None if all points lie on the surface."""

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return the rows and columns of `track`'s CSV file, with the unit in `attrs`. It needs pandas."""
        columns = dict(zip("xyXYZ", np.dstack([self.pixels, self.positions]).transpose(2, 0, 1), strict=True))
        columns["state"] = self.state
        if self.pixel_errors is not None and self.position_errors is not None:
            errors = np.dstack([self.pixel_errors, self.position_errors])
            columns |= {f"{axis}_error": errors[..., index] for index, axis in enumerate("xyXYZ")}
        columns |= {} if self.depth is None else {"depth": self.depth}
        table = build_dataframe("point", self.names, self.frames, columns)
        table.attrs["unit"] = self.unit
        return table

    def __repr__(self) -> str:
        return "\n".join([*self._describe(), *map("Warning: {}".format, self.warnings)])

    def _repr_html_(self) -> str:
        title, *lines = self._describe()
        return format_html(title, lines, self.warnings)

    def _describe(self) -> list[str]:
        lines = [f"Tracks of {len(self.names):,} points in {len(self.frames):,} frames; the unit is {self.unit}"]
        for name, states in zip(self.names[: MEASUREMENT.max_listed_items], self.state.T, strict=False):
            lines.append(f"{name}: " + ", ".join(f"{kind} in {count}" for kind, count in Counter(states).most_common()))
        return lines + [f"and {len(self.names) - MEASUREMENT.max_listed_items:,} more"] * (
            len(self.names) > MEASUREMENT.max_listed_items
        )


class TrackedPoints:
    """A user's points, bound to the tissue that they were picked on, with their paths, states and evidence."""

    def __init__(
        self, run: FittedRun, points: Points, visibility: Visibility | None = None, material: Material | None = None
    ) -> None:
        """Give `material` for points that are bound already, as when picked from another viewpoint off the image."""
        if material is None:
            points.check(run)
        self.run, self.points, self.visibility = run, points, visibility or Visibility(run)
        self.visible_in = lru_cache(MEASUREMENT.surface.cached_frames)(partial(VisibleSurface, run))
        """Given a frame, it returns the surface that the endoscope sees. It is cached, since points share frames."""
        if is_buried := points.world_positions is not None:
            from endo4d.measurement.solid.embedding import (
                embed_subsurface_points,
                find_pixels,
            )  # other points do not wait for the solver

        self.pixels = find_pixels(run, points, self.visible_in) if is_buried else run.to_pinhole(points.pixels)
        """Where the points were picked, in the pixels of the run's camera."""
        self.material = material or self.bind(lambda visible, pixels: pixels)
        self.uncertainty, self.is_corrected = Uncertainty(run), np.zeros(len(points.names), bool)
        if points.later_rows:  # the user corrected some points by picking them again in other frames
            compute_stds = self._compute_lateral_stds if self.uncertainty.is_known else None
            self.material, self.is_corrected = apply_corrections(
                run, points, self.material, self.visible_in, compute_stds
            )
        if is_buried:
            self.material = embed_subsurface_points(points, self.material, self.visible_in)
        self.paths = self.material.at(run.frames)
        self.states = np.where(self.material.lost(run.frames), LOST, self.visibility.states(self.paths)).astype(
            np.uint8
        )
        self.states[points.are_beneath & (self.states != LOST)] = BENEATH
        self.evidence = self.visibility.evidence(self.states)
        if self.uncertainty.is_known:
            unmatched = (self.states == SEEN) & self.uncertainty.is_lost(self.stds)
            self.states[unmatched], self.evidence[unmatched] = (
                UNMATCHED,
                np.maximum(self.evidence[unmatched], SEEN_ANOTHER_TIME),
            )

    def require_surface(self, which: "list[int] | slice" = np.s_[:]) -> None:
        """Refuse to measure the tissue round or between these points if any is corrected or beneath the surface."""
        if (beneath := self.points.are_beneath[which]).any():
            cause = f"point {np.array(self.points.names)[which][beneath.argmax()]} lies beneath the surface"
            raise Endo4dError(self.points.subject, cause, "measure its distance, displacement or velocity")
        if (corrected := self.is_corrected[which]).any():
            name = np.array(self.points.names)[which][corrected.argmax()]
            cause = f"point {name} is corrected, which moves it but not the tissue round it that this needs"
            remedy = "measure distance, displacement or velocity, or pick the points once, after the slip"
            raise Endo4dError(self.points.subject, cause, remedy)

    def _compute_lateral_stds(self, picks: Material) -> Float[np.ndarray, "frame pick"]:
        frames = self.run.frames.astype(float)
        return np.sqrt(self.uncertainty.variances(picks, frames)[..., 0])

    @cached_property
    def stds(self) -> PathUncertainty:
        """The standard deviations of the paths. They exist only if `uncertainty.is_known`."""
        return self.uncertainty.compute_stds(self.material, self.run.frames, self.paths)

    def bind(
        self, around: Callable[[VisibleSurface, np.ndarray], np.ndarray], which: "list[int] | slice" = np.s_[:]
    ) -> Material:
        """Bind the tissue at the pixels that `around` gives for each point, in the frame where the point was picked."""
        picked, pixels, parts = self.points.frames[which], self.pixels[which], []
        for frame in np.unique(picked):
            visible = self.visible_in(frame)
            parts.append(visible.material(around(visible, pixels[picked == frame])))
        return Material.joined(parts, picked.argsort(kind="stable").argsort())

    def at(self, frame: float) -> Float[np.ndarray, "point 3"]:
        """Return the points' world positions in one frame."""
        return self.material.at([frame])[0]

    def tracks(self, errors: bool = False) -> Tracks:
        """Return the public result, in the stored video's pixels, with error bars if `errors` is set."""
        if errors:
            self.uncertainty.require_known()
        pixels = [self.run.camera(f).project(now)[0] for f, now in zip(self.run.frames, self.paths, strict=True)]
        pinhole = np.nan_to_num(np.stack(pixels), posinf=1e9, neginf=-1e9)  # points at depth 0
        pixel_errors = position_errors = None
        if errors:
            lens = self.run.camera(self.run.frames[0])
            pixel_errors = propagate_std_to_stored(self.run.record.stored_eye, lens, pinhole, self.stds.pixel_errors())
            position_errors = self.uncertainty.position_errors(self.stds, self.run.frames, self.paths)
        return Tracks(
            names=self.points.names,
            frames=self.run.frames,
            pixels=self.run.to_stored(pinhole),
            positions=self.paths,
            state=STATES.astype(object)[self.states],
            evidence=EVIDENCE.astype(object)[self.evidence],
            unit=self.run.unit,
            warnings=self.warnings(),
            pixel_errors=pixel_errors,
            position_errors=position_errors,
            depth=self.material.depths(self.run.frames) if isinstance(self.material, SubsurfaceMaterial) else None,
        )

    def warnings(self) -> list[str]:
        """Return the warnings about the run, and about points that are hidden, never seen or lost."""
        if self.run.record.is_imported:
            return self.run.record.warnings[:]
        picked, on_surface = self._states_where_picked, ~self.points.are_beneath
        in_gap = np.array([self.run.gap_at(frame) is not None for frame in self.points.frames])
        points_by_cause = {
            "on a tool where picked, so the tissue beneath is followed": self.on_tools & ~in_gap & on_surface,
            "picked in a frame that is not fitted, so the tissue is a guess": in_gap,
            "outside the field of view where picked": picked == OUTSIDE,
            "never seen, so the path is filled in from the tissue around": (self.evidence == NEVER_SEEN).all(0)
            & on_surface,
            "lost at a shot change or a missing window; beyond it, the state is outside and the position held": (
                self.states == LOST
            ).any(0),
        }
        warnings = [] if on_surface.all() else [SUBSURFACE_WARNING]
        if self.uncertainty.is_known:
            in_gaps = np.array([self.run.gap_at(frame) is not None for frame in self.run.frames])[:, None]
            lost = self.uncertainty.is_lost(self.stds)
            if isinstance(self.material, SubsurfaceMaterial):
                lost = np.where(on_surface, lost, self.material.lost_fractions(self.run.frames) > 0.5)
            lost &= (self.states != LOST) & ~in_gaps
            if lost.any():
                first, last = self.run.frames[lost.any(1)][[0, -1]]
                cause = f"lost in some frames from {first} to {last}, and may be far off there; see --errors"
                points_by_cause[cause] = lost.any(0)
        elif self.run.finished:
            warnings.append(UNANCHORED_WARNING)
        if not self.run.finished:
            warnings.append(f"{self.run.folder} is unfinished, so this is its last checkpoint")
        if self.run.record.lacks_stored_eye:
            warnings.append(
                f"{self.run.folder} was saved without its lens, so x and y are pixels of the rectified image that "
                "`render` draws, not of the stored video; fit it anew to use the video's"
            )
        warnings += self.run.scale_caveats
        return warnings + [
            f"{self._format_subject(which)} {cause}" for cause, which in points_by_cause.items() if which.any()
        ]

    @property
    def on_tools(self) -> Bool[np.ndarray, " point"]:
        """Whether each point was picked where a mask hides the tissue."""
        return (self._states_where_picked == HIDDEN) & (not self.run.record.is_imported)

    @cached_property
    def _states_where_picked(self) -> UInt8[np.ndarray, " point"]:
        states = np.empty(len(self.points.names), np.uint8)
        for frame in np.unique(self.points.frames):
            in_frame = self.points.frames == frame
            # Test points close to the lens, so that only the masks can hide them.
            near = self.run.camera(frame).unproject(
                self.pixels[in_frame], np.full(in_frame.sum(), 1e-3 * self.run.window_at(frame).extent)
            )
            states[in_frame] = self.visibility.state(near, frame)
        return states

    def _format_subject(self, which: Bool[np.ndarray, " point"]) -> str:
        names = [self.points.names[index] for index in np.flatnonzero(which)]
        more = (
            f" and {len(names) - SHARED.max_names_in_warning} more" if len(names) > SHARED.max_names_in_warning else ""
        )
        return (
            f"point {names[0]} is"
            if len(names) == 1
            else f"points {', '.join(names[: SHARED.max_names_in_warning])}{more} are"
        )
