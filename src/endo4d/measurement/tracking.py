"""Following a user's points through a run, by the model's motion alone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt8

from endo4d.data.lens import stored_errors
from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.spread import Spread
from endo4d.estimate.tracks.states import BENEATH, HIDDEN, LOST, OUTSIDE, SEEN, STATES, UNMATCHED
from endo4d.measurement.corrections import correct
from endo4d.measurement.evidence import ANOTHER_TIME, EVIDENCE, NEVER, Visibility
from endo4d.measurement.material import Material
from endo4d.measurement.points import Points
from endo4d.measurement.solid.buried import ESTIMATE, BuriedMaterial
from endo4d.measurement.tables import build_dataframe, format_html
from endo4d.measurement.uncertainty import UNCHECKED, Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun

if TYPE_CHECKING:
    import pandas

_KEPT_SURFACES = 2
_LISTED = 10  # points in a notebook
_NAMED = 5  # points in one warning


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """Points through all the frames of a run."""

    names: list[str]
    frames: Int[np.ndarray, " frame"]
    pixels: Float[np.ndarray, "frame point 2"]
    """(x, y) in the source's frames as they are stored: `positions`, seen through its lens."""
    positions: Float[np.ndarray, "frame point 3"]
    """In the world, in `unit`."""
    state: Shaped[np.ndarray, "frame point"]
    """ "seen", "hidden" (by a tool or tissue), "outside" (the field of view), "lost" (not matched) or "beneath"."""
    evidence: Shaped[np.ndarray, "frame point"]
    """ "seen", "seen at another time" or "never seen"."""
    unit: str
    warnings: list[str]
    pixel_errors: Float[np.ndarray, "frame point 2"] | None = None
    """With `errors`: the half-widths of 90% intervals for `pixels`."""
    position_errors: Float[np.ndarray, "frame point 3"] | None = None
    depth: Float[np.ndarray, "frame point"] | None = None
    """If any point lies beneath the surface: how far, in `unit`."""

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
        for name, states in zip(self.names[:_LISTED], self.state.T, strict=False):
            lines.append(f"{name}: " + ", ".join(f"{kind} in {count}" for kind, count in Counter(states).most_common()))
        return lines + [f"and {len(self.names) - _LISTED:,} more"] * (len(self.names) > _LISTED)


class TrackedPoints:
    """Points, tied to the tissue that they were picked on."""

    def __init__(
        self, run: FittedRun, points: Points, visibility: Visibility | None = None, material: Material | None = None
    ) -> None:
        """`material` is for points that were picked from another viewpoint, and may lie off the image."""
        if material is None:
            points.check(run)
        self.run, self.points, self.visibility = run, points, visibility or Visibility(run)
        self.visible_in = lru_cache(_KEPT_SURFACES)(partial(VisibleSurface, run))
        """Of a frame, from the endoscope. Most points share a few."""
        if is_buried := points.places is not None:
            from endo4d.measurement.solid.burying import bury, find_pixels  # other points do not wait for the solver

        self.pixels = find_pixels(run, points, self.visible_in) if is_buried else run.to_pinhole(points.pixels)
        """Where the points were picked, in the pixels of the run's camera."""
        self.material = material or self.tie(lambda visible, pixels: pixels)
        self.uncertainty, self.is_corrected = Uncertainty(run), np.zeros(len(points.names), bool)
        if points.later_rows:
            deviations = self._deviations if self.uncertainty.is_known else None
            self.material, self.is_corrected = correct(run, points, self.material, self.visible_in, deviations)
        if is_buried:
            self.material = bury(points, self.material, self.visible_in)
        self.paths = self.material.at(run.frames)
        self.states = np.where(self.material.lost(run.frames), LOST, self.visibility.states(self.paths)).astype(
            np.uint8
        )
        self.states[points.are_beneath & (self.states != LOST)] = BENEATH
        self.evidence = self.visibility.evidence(self.states)
        if self.uncertainty.is_known:
            unmatched = (self.states == SEEN) & self.uncertainty.is_lost(self.spread)
            self.states[unmatched], self.evidence[unmatched] = (
                UNMATCHED,
                np.maximum(self.evidence[unmatched], ANOTHER_TIME),
            )

    def require_surface(self, which: "list[int] | slice" = np.s_[:]) -> None:
        """Refuse to measure the tissue round or between these points, if any is corrected or lies beneath it."""
        if (beneath := self.points.are_beneath[which]).any():
            cause = f"point {np.array(self.points.names)[which][beneath.argmax()]} lies beneath the surface"
            raise Endo4dError(self.points.subject, cause, "measure its distance, displacement or velocity")
        if (corrected := self.is_corrected[which]).any():
            name = np.array(self.points.names)[which][corrected.argmax()]
            cause = f"point {name} is corrected, which moves it but not the tissue round it that this needs"
            remedy = "measure distance, displacement or velocity, or pick the points once, after the slip"
            raise Endo4dError(self.points.subject, cause, remedy)

    def _deviations(self, picks: Material) -> Float[np.ndarray, "frame pick"]:
        frames = self.run.frames.astype(float)
        return np.sqrt(self.uncertainty.variances(picks, frames)[..., 0])

    @cached_property
    def spread(self) -> Spread:
        """Only if the run's uncertainty is known."""
        return self.uncertainty.spread(self.material, self.run.frames, self.paths)

    def tie(
        self, around: Callable[[VisibleSurface, np.ndarray], np.ndarray], which: "list[int] | slice" = np.s_[:]
    ) -> Material:
        """The tissue at the pixels that `around` gives for each point, in the frame where it was picked."""
        picked, pixels, parts = self.points.frames[which], self.pixels[which], []
        for frame in np.unique(picked):
            visible = self.visible_in(frame)
            parts.append(visible.material(around(visible, pixels[picked == frame])))
        return Material.joined(parts, picked.argsort(kind="stable").argsort())

    def at(self, frame: float) -> Float[np.ndarray, "point 3"]:
        return self.material.at([frame])[0]

    def tracks(self, errors: bool = False) -> Tracks:
        if errors:
            self.uncertainty.require()
        pixels = [self.run.camera(f).project(now)[0] for f, now in zip(self.run.frames, self.paths, strict=True)]
        pinhole = np.nan_to_num(np.stack(pixels), posinf=1e9, neginf=-1e9)  # level with the lens
        pixel_errors = position_errors = None
        if errors:
            lens = self.run.camera(self.run.frames[0])
            pixel_errors = stored_errors(self.run.record.stored_eye, lens, pinhole, self.spread.pixel_errors())
            position_errors = self.uncertainty.position_errors(self.spread, self.run.frames, self.paths)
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
            depth=self.material.depths(self.run.frames) if isinstance(self.material, BuriedMaterial) else None,
        )

    def warnings(self) -> list[str]:
        if self.run.record.is_imported:
            return self.run.record.warnings[:]
        picked, on_top = self._states_where_picked, ~self.points.are_beneath
        in_gap = np.array([self.run.gap_at(frame) is not None for frame in self.points.frames])
        found = {
            "on a tool where picked, so the tissue beneath is followed": self.on_tools & ~in_gap & on_top,
            "picked in a frame that is not fitted, so the tissue is a guess": in_gap,
            "outside the field of view where picked": picked == OUTSIDE,
            "never seen, so the path is filled in from the tissue around": (self.evidence == NEVER).all(0) & on_top,
            "lost at a shot change or a missing window; beyond it, the state is outside and the position held": (
                self.states == LOST
            ).any(0),
        }
        warnings = [] if on_top.all() else [ESTIMATE]
        if self.uncertainty.is_known:
            in_gaps = np.array([self.run.gap_at(frame) is not None for frame in self.run.frames])[:, None]
            lost = self.uncertainty.is_lost(self.spread)
            if isinstance(self.material, BuriedMaterial):
                lost = np.where(on_top, lost, self.material.lost_shares(self.run.frames) > 0.5)
            lost &= (self.states != LOST) & ~in_gaps
            if lost.any():
                first, last = self.run.frames[lost.any(1)][[0, -1]]
                cause = f"lost in some frames from {first} to {last}, and may be far off there; see --errors"
                found[cause] = lost.any(0)
        elif self.run.finished:
            warnings.append(UNCHECKED)
        if not self.run.finished:
            warnings.append(f"{self.run.folder} is unfinished, so this is its last checkpoint")
        if self.run.record.lacks_stored_eye:
            warnings.append(
                f"{self.run.folder} was saved without its lens, so x and y are pixels of the rectified image that "
                "`render` draws, not of the stored video; fit it anew to use the video's"
            )
        warnings += self.run.scale_caveats
        return warnings + [f"{self._named(which)} {cause}" for cause, which in found.items() if which.any()]

    @property
    def on_tools(self) -> Bool[np.ndarray, " point"]:
        """Whether each point was picked where a mask hides the tissue."""
        return (self._states_where_picked == HIDDEN) & (not self.run.record.is_imported)

    @cached_property
    def _states_where_picked(self) -> UInt8[np.ndarray, " point"]:
        states = np.empty(len(self.points.names), np.uint8)
        for frame in np.unique(self.points.frames):
            mine = self.points.frames == frame
            # Close to the lens, so that only the masks decide.
            near = self.run.camera(frame).unproject(
                self.pixels[mine], np.full(mine.sum(), 1e-3 * self.run.window_at(frame).extent)
            )
            states[mine] = self.visibility.state(near, frame)
        return states

    def _named(self, which: Bool[np.ndarray, " point"]) -> str:
        names = [self.points.names[index] for index in np.flatnonzero(which)]
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        return f"point {names[0]} is" if len(names) == 1 else f"points {', '.join(names[:_NAMED])}{more} are"
