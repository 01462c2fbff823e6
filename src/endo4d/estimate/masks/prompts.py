"""Points that tell SAM where a tool is: from the user, from a mask, or from the window before."""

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
    points: Float[np.ndarray, "point 2"]
    """(x, y) in the pixels of the masks."""
    labels: list[int]

    @classmethod
    def of_points(cls, points: Float[np.ndarray, "point 2"], on: Bool[np.ndarray, " point"]) -> "Prompt":
        return cls(points, np.where(on, _ON, _OFF).tolist())

    @classmethod
    def within(cls, region: Mask, count: int) -> "Prompt":
        """Points deep inside the region, and far from each other."""
        depth = cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        inner = np.argwhere(depth > 0.4 * depth.max())[:, ::-1]
        points = [np.array(np.unravel_index(depth.argmax(), depth.shape)[::-1])]
        while len(points) < count:
            points.append(inner[np.min([np.linalg.norm(inner - point, axis=1) for point in points], 0).argmax()])
        return cls(np.array(points, float), [_ON] * count)

    def boxed(self, region: Mask) -> "Prompt":
        pixels = np.argwhere(region)[:, ::-1]
        return Prompt(np.vstack([pixels.min(0), pixels.max(0), self.points]), [_TOP_LEFT, _BOTTOM_RIGHT, *self.labels])


@dataclass(frozen=True)
class HandedPrompt:
    """A `Prompt` in a frame that two windows share, as a run stores it."""

    frame: int
    """A position in the source."""
    points: tuple[tuple[float, float], ...]
    """At the working size."""
    labels: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Clicks:
    """A user's points in one clip, by index of the frame and in its pixels."""

    prompts: dict[int, list[Prompt]]
    """One for each tool."""
    on_tissue: dict[int, list[Float[np.ndarray, "2"]]]


def read_clicks(path: Path, clip: DecodedClip, handed: Sequence[HandedPrompt] = ()) -> Clicks:
    """Return the file's points, with the neighbours' prompts. Each goes to the nearest frame that trains."""
    lens = clip.source_lens or clip.lens
    size, first, last = np.array([lens.width, lens.height]), clip.frames[0], clip.frames[-1]
    tools, beside = defaultdict[tuple[int, str | int], list](list), defaultdict[int, list](list)
    for row in read_click_rows(path):
        frame, point = row.whole("frame"), np.array([row.number("x"), row.number("y")])
        if not first - 1 <= frame <= last + 1:
            if clip.is_part:
                continue
            raise row.error(f"frame {frame} is not among the frames {first} to {last}")
        if not (np.abs(point - (size - 1) / 2) <= size / 2).all():
            raise row.error(f"({point[0]:g}, {point[1]:g}) is off the {lens.width}x{lens.height} image")
        index, point = int(np.abs(clip.frames - frame).argmin()), clip.from_stored(point)
        (tools[index, row.cells.get("tool") or row.line] if row.flag("on") else beside[index]).append(point)
    prompts = defaultdict(list)
    for (index, _), points in tools.items():
        every = np.array(points + beside.get(index, []))
        prompts[index].append(Prompt.of_points(every, np.arange(len(every)) < len(points)))
    for each in handed:
        prompts[int(np.abs(clip.frames - each.frame).argmin())].append(Prompt(np.array(each.points), list(each.labels)))
    return Clicks(dict(prompts), dict(beside))


def clicked_frames(path: Path, frames: Int[np.ndarray, " frame"]) -> Int[np.ndarray, " point"]:
    """Of the points on tools, checked against a whole recording's `frames`, which no window can do."""
    rows = read_click_rows(path)
    for row in rows:
        if not frames[0] - 1 <= (frame := row.whole("frame")) <= frames[-1] + 1:
            raise row.error(f"frame {frame} is not among the frames {frames[0]} to {frames[-1]}")
    return np.array([row.whole("frame") for row in rows if row.flag("on")], int)


def read_click_rows(path: Path) -> list[Row]:
    """Return the rows of a file for `--tool-points`."""
    return read_pixel_table(path, ["frame", "x", "y"], ["tool", "on"], {"label": "on", "point": "tool"})
