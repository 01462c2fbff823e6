"""The points that a user picked, read from a table or an array and checked against the run."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from endo4d.data.pixel_table import POINT_ALIASES, is_in_world, read_pixel_table
from endo4d.data.table import Row, make_point_limit_check
from endo4d.errors import Endo4dError

if TYPE_CHECKING:  # so that live tracking starts without importing PyTorch
    from endo4d.runs.fitted import FittedRun

MAX_POINTS, MAX_SAMPLES = 100_000, 20_000_000
COLUMN_ALIASES = POINT_ALIASES | {"region": "group"}


@dataclass(frozen=True, eq=False)
class CorrectionRows:
    """The rows of a point file after each point's first. The point's track must pass through them."""

    points: Int[np.ndarray, " row"]
    """The index of each row's point."""
    frames: Int[np.ndarray, " row"]
    pixels: Float[np.ndarray, "row 2"]
    seen: Bool[np.ndarray, " row"]


@dataclass(frozen=True, eq=False)
class Points:
    """Named points, each picked at a pixel of the stored video in one frame."""

    subject: str | Path
    """The file or argument that the points came from, for messages."""
    names: list[str]
    frames: Float[np.ndarray, " point"]
    pixels: Float[np.ndarray, "point 2"]
    groups: list[str]
    """The name of each point's group, which may be empty."""
    later_rows: CorrectionRows | None = None
    world_positions: Float[np.ndarray, "point 3"] | None = None
    """World positions of points beneath the surface, whose `pixels` mean nothing, and NaN for the other points."""

    @property
    def are_beneath(self) -> Bool[np.ndarray, " point"]:
        """Whether each point was given as a position beneath the surface."""
        return (
            np.zeros(len(self.names), bool) if self.world_positions is None else np.isfinite(self.world_positions[:, 0])
        )

    @classmethod
    def read(cls, path: Path, max_points: int = MAX_POINTS, *, with_corrections: bool = False) -> "Points":
        """Read a point file. With `with_corrections`, a point may have rows in several frames, or give X, Y and Z."""
        lines, count = dict[str, int](), make_point_limit_check(max_points)

        def check(row: Row) -> None:
            count(row)
            if not (name := row.text("point")):
                raise row.error("the point has no name")
            if (first := lines.setdefault(name, row.line)) != row.line and not with_corrections:
                remedy = "give each point one row; only `track`, `measure` and overlays take corrections"
                raise row.error(f"point {name} is also on line {first}", remedy)

        table = read_pixel_table(
            path, ["point", "frame", "x", "y"], ["group", "state"], COLUMN_ALIASES, check, or_world=with_corrections
        )
        rows_by_name: dict[str, list[Row]] = {}
        for row in table:
            rows_by_name.setdefault(row.text("point"), []).append(row)
        if with_corrections:
            _refuse_near_names(rows_by_name)
        picks = [_choose_picks(rows) for rows in rows_by_name.values()]
        positions = np.array([_read_world_position(rows) for rows in picks])
        are_beneath = np.isfinite(positions[:, 0])
        if are_beneath.any() and not with_corrections:
            row = picks[are_beneath.argmax()][0]
            raise row.error("the point lies beneath the surface", "only `track`, `measure` and overlays take those")
        picks = [rows[:1] if is_beneath else rows for rows, is_beneath in zip(picks, are_beneath, strict=True)]
        numbers = np.array(
            [
                [rows[0].number("frame"), *((0, 0) if is_beneath else map(rows[0].number, "xy"))]
                for rows, is_beneath in zip(picks, are_beneath, strict=True)
            ]
        )
        later = None
        if others := [(index, row) for index, rows in enumerate(picks) for row in rows[1:]]:
            values = np.array(
                [[k, row.integer("frame"), row.number("x"), row.number("y"), _is_seen(row)] for k, row in others]
            )
            later = CorrectionRows(values[:, 0].astype(int), values[:, 1].astype(int), values[:, 2:4], values[:, 4] > 0)
        groups = [next((row.text("group") for row in rows if row.text("group")), "") for rows in rows_by_name.values()]
        return cls(
            path,
            list(rows_by_name),
            numbers[:, 0],
            numbers[:, 1:],
            groups,
            later,
            positions if are_beneath.any() else None,
        )

    @classmethod
    def from_array(
        cls,
        pixels: ArrayLike,
        frame: ArrayLike,
        names: Sequence[str] | None,
        groups: Sequence[str] | None = None,
        *,
        or_world: bool = False,
    ) -> "Points":
        """Return points from rows of (x, y) pixels or, with `or_world`, rows of (X, Y, Z) beneath the surface."""
        coordinates, frames = np.atleast_2d(np.asarray(pixels, np.float64)), np.asarray(frame, np.float64)
        if coordinates.ndim != 2 or coordinates.shape[1] not in (2, 2 + or_world) or not len(coordinates):
            raise Endo4dError(
                "points", f"has shape {coordinates.shape}", f"give one (x, y){or_world * ' or (X, Y, Z)'} per row"
            )
        if (count := len(coordinates)) > MAX_POINTS:
            raise Endo4dError("points", f"has {count:,} points, and the limit is {MAX_POINTS:,}", "split it")
        names = [str(name) for name in (range(count) if names is None else names)]
        groups = [""] * count if groups is None else [str(group) for group in groups]
        if not len(names) == len(set(names)) == len(groups) == count or frames.shape not in ((), (count,)):
            cause = f"there are {count}, but not as many frames, groups or different names"
            raise Endo4dError("points", cause, "give one of each per point")
        if coordinates.shape[1] == 3:
            if not np.isfinite(coordinates).all():
                raise Endo4dError("points", "has an X, Y or Z that is not a number", "leave that point out")
            return cls("points", names, np.broadcast_to(frames, count), np.zeros((count, 2)), groups, None, coordinates)
        return cls("points", names, np.broadcast_to(frames, count), coordinates, groups)

    def check(self, run: "FittedRun") -> None:
        """Refuse too many points for the run, and picks outside its frames or its image."""
        frames, count = run.frames, len(self.names)
        if count > (max_points := min(MAX_POINTS, MAX_SAMPLES // len(frames))):
            cause = f"has {count:,} points, and the limit for {len(frames)} frames is {max_points:,}"
            raise Endo4dError(self.subject, cause, "split it")
        self._check_picks(run)
        if rows := self.later_rows:
            names = [self.names[index] for index in rows.points]
            Points(self.subject, names, rows.frames.astype(float), rows.pixels, [])._check_picks(run)

    def _check_picks(self, run: "FittedRun") -> None:
        frames, lens = run.frames, run.record.lens
        if not (in_run := (self.frames >= frames[0]) & (self.frames <= frames[-1])).all():
            cause = (
                f"point {self.names[in_run.argmin()]} is in frame {self.frames[in_run.argmin()]:g}, which the run lacks"
            )
            raise Endo4dError(self.subject, cause, f"give a frame from {frames[0]} to {frames[-1]}")
        self.check_within(lens.width, lens.height)

    def check_within(self, width: int, height: int) -> None:
        """Refuse a point that is off an image of this size."""
        if not (is_valid := ((self.pixels >= -0.5) & (self.pixels <= (width - 0.5, height - 0.5))).all(1)).all():
            x, y = self.pixels[is_valid.argmin()]
            cause = f"point {self.names[is_valid.argmin()]} at ({x:g}, {y:g}) is off the {width}x{height} image"
            raise Endo4dError(self.subject, cause, "give the source's pixels, with (0, 0) at the top left")

    def members_by_group(self) -> dict[str, list[int]]:
        """Return the indices of each group's points, in the order given."""
        members: dict[str, list[int]] = {}
        for index, group in enumerate(self.groups):
            members.setdefault(group, []).append(index)
        return members


def _refuse_near_names(rows_by_name: dict[str, list[Row]]) -> None:
    """Refuse names that differ only in case and share no frame, since one may be meant to correct the other."""
    first: dict[str, str] = {}
    for name, rows in rows_by_name.items():
        other = first.setdefault(name.casefold(), name)
        if other != name and {row.number("frame") for row in rows}.isdisjoint(
            r.number("frame") for r in rows_by_name[other]
        ):
            remedy = "spell them alike if it is a correction, or else rename one"
            raise rows[0].error(f"point {name} differs from {other} only in letter case", remedy)


def _is_seen(row: Row) -> bool:
    return row.text("state").lower() in ("", "seen", "beneath")


def _read_world_position(rows: list[Row]) -> list[float]:
    """Return a point's X, Y and Z if its first row places it beneath the surface, and else NaN."""
    row = rows[0]
    is_tracked = row.text("state").lower() == "beneath"  # the rest of its rows are a track, and no corrections
    if not (is_in_world(row) or is_tracked or (row.text("z") and not (row.text("x") or row.text("y")))):
        return [np.nan] * 3
    if "z" not in row.cells:
        raise row.error("the point lies beneath the surface, and has no X, Y and Z", "add those columns")
    if len(rows) > 1 and not is_tracked:
        raise rows[1].error(f"point {row.text('point')} is also on line {row.line}", "give X, Y and Z in one frame")
    return [row.number(axis) for axis in ("xyz" if is_in_world(row) else "XYz")]


def _choose_picks(rows: list[Row]) -> list[Row]:
    """Return a point's rows in frame order from the first that is seen, without those whose state is `outside`."""
    if len(rows) == 1:
        return rows
    rows = sorted(rows, key=lambda row: row.integer("frame"))
    for before, row in pairwise(rows):
        if before.integer("frame") == row.integer("frame"):
            cause = f"point {row.text('point')} is also on line {before.line}, in the same frame"
            raise row.error(cause, "keep one row, or give each point its own name")
    inside = [row for row in rows if row.text("state").lower() != "outside"] or rows[:1]
    return inside[next((index for index, row in enumerate(inside) if _is_seen(row)), 0) :]
