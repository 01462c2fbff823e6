"""Point prompts that tell SAM where a tool is: from `--tool-points`, from a mask, or from a neighbouring window."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.data.clip import DecodedClip
from endo4d.data.pixel_table import read_pixel_table
from endo4d.data.table import Row
from endo4d.estimate.masks.shapes import Mask

_ON, _OFF, _TOP_LEFT, _BOTTOM_RIGHT = 1, 0, 2, 3  # SAM's labels for points


@dataclass(frozen=True, eq=False)
class Prompt:
    """The points, and perhaps a box, that show SAM one object."""

    points: Float[np.ndarray, "point 2"]
    """The points as (x, y), in the pixels of the masks."""
    labels: list[int]
    """SAM's label for each point: on the object, off it, or a corner of its box."""

    @classmethod
    def from_points(cls, points: Float[np.ndarray, "point 2"], on: Bool[np.ndarray, " point"]) -> "Prompt":
        """Make a prompt from points that are on the object where `on` is true, and off it elsewhere."""
        return cls(points, np.where(on, _ON, _OFF).tolist())

    @classmethod
    def from_region(cls, region: Mask, count: int) -> "Prompt":
        """Make a prompt of `count` points that lie deep inside the region, and far from each other."""
        edge_distance = cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        inner = np.argwhere(edge_distance > 0.4 * edge_distance.max())[:, ::-1]
        points = [np.array(np.unravel_index(edge_distance.argmax(), edge_distance.shape)[::-1])]
        while len(points) < count:
            points.append(inner[np.min([np.linalg.norm(inner - point, axis=1) for point in points], 0).argmax()])
        return cls(np.array(points, float), [_ON] * count)

    def add_box(self, region: Mask) -> "Prompt":
        """Return this prompt with the region's bounding box added."""
        pixels = np.argwhere(region)[:, ::-1]
        return Prompt(np.vstack([pixels.min(0), pixels.max(0), self.points]), [_TOP_LEFT, _BOTTOM_RIGHT, *self.labels])


@dataclass(frozen=True)
class HandedPrompt:
    """A `Prompt` that one window hands to its neighbour, in a frame that both share, as a run stores it."""

    frame: int
    """The frame's position in the source."""
    points: tuple[tuple[float, float], ...]
    """The points as (x, y), in pixels of the working size."""
    labels: tuple[int, ...]
    """SAM's label for each point."""


@dataclass(frozen=True, eq=False)
class Clicks:
    """The user's points in one clip, by the frame's index and in the clip's pixels."""

    prompts: dict[int, list[Prompt]]
    """One prompt for each tool in the frame."""
    on_tissue: dict[int, list[Float[np.ndarray, "2"]]]
    """The points that mark tissue, not a tool."""


def read_clicks(path: Path, clip: DecodedClip, handed: Sequence[HandedPrompt] = ()) -> Clicks:
    """Read a `--tool-points` file, and add the neighbouring windows' prompts.

    Each point goes to the nearest training frame.
    """
    lens = clip.source_lens or clip.lens
    size, first, last = np.array([lens.width, lens.height]), clip.frames[0], clip.frames[-1]
    tools, on_tissue = defaultdict[tuple[int, str | int], list](list), defaultdict[int, list](list)
    for row in read_click_rows(path):
        frame, point = row.integer("frame"), np.array([row.number("x"), row.number("y")])
        if not first - 1 <= frame <= last + 1:
            if clip.is_part:
                continue
            raise row.error(f"frame {frame} is not among the frames {first} to {last}")
        if not (np.abs(point - (size - 1) / 2) <= size / 2).all():
            raise row.error(f"({point[0]:g}, {point[1]:g}) is off the {lens.width}x{lens.height} image")
        index, point = int(np.abs(clip.frames - frame).argmin()), clip.from_stored(point)
        (tools[index, row.cells.get("tool") or row.line] if row.flag("on") else on_tissue[index]).append(point)
    prompts = defaultdict(list)
    for (index, _), points in tools.items():
        all_points = np.array(points + on_tissue.get(index, []))
        prompts[index].append(Prompt.from_points(all_points, np.arange(len(all_points)) < len(points)))
    for each in handed:
        prompts[int(np.abs(clip.frames - each.frame).argmin())].append(Prompt(np.array(each.points), list(each.labels)))
    return Clicks(dict(prompts), dict(on_tissue))


def read_clicked_frames(path: Path, frames: Int[np.ndarray, " frame"]) -> Int[np.ndarray, " point"]:
    """Return the frame of each point on a tool in a `--tool-points` file.

    All rows are checked against the whole recording's `frames`, which no single window can do.
    """
    rows = read_click_rows(path)
    for row in rows:
        if not frames[0] - 1 <= (frame := row.integer("frame")) <= frames[-1] + 1:
            raise row.error(f"frame {frame} is not among the frames {frames[0]} to {frames[-1]}")
    return np.array([row.integer("frame") for row in rows if row.flag("on")], int)


def read_click_rows(path: Path) -> list[Row]:
    """Return the rows of a file for `--tool-points`."""
    return read_pixel_table(path, ["frame", "x", "y"], ["tool", "on"], {"label": "on", "point": "tool"})
