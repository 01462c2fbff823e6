"""Search a recording for distinct views of a calibration board, in one eye (camera) or both of a stereo pair.

This is the first step of calibrating a lens. `solving.py` then fits the camera's parameters to the views.
"""

from dataclasses import dataclass, replace
from typing import get_args

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.data.footage import WithoutLens
from endo4d.data.images import Images
from endo4d.data.source import SourceSpec, find_footage
from endo4d.data.stacking import split_stacked_stereo
from endo4d.errors import Endo4dError
from endo4d.estimate.lens.board import Board, BoardDetection, BoardDetector, Grey, make_board_detector, pair_detections
from endo4d.estimate.lens.options import LENS
from endo4d.progress import StageProgress
from endo4d.shared_options import SHARED
from endo4d.source_flags import Stacking


@dataclass(frozen=True, eq=False)
class BoardViews:
    """The distinct views of a board in a recording."""

    images: Images
    views: list[tuple[BoardDetection, ...]]
    """Each view holds one detection for every eye."""
    searched: int
    """The number of frames that were searched."""
    seen: int
    """The number of frames that showed the board, including those that repeat a view."""
    lit: list[Bool[np.ndarray, "row col"]]
    """For each eye, the mask of the picture without its black border."""


def find_views(
    source: SourceSpec, board: Board, options: WithoutLens, warnings: list[str], done: StageProgress
) -> BoardViews:
    """Detect the board in frames spread evenly over the recording, and return the distinct views. Raises if none.

    `done` is told how many frames have been searched, and out of how many.
    """
    images = find_footage(source, replace(options, stereo=options.stereo or "none"), warnings).images
    if options.stereo is None and not images.stereo:
        images = _split_eyes_by_board(images, options, board)
    # The detector infers the board's layout from a few sample frames.
    samples = [eyes[0] for eyes in _read_greys(images, LENS.probe_frames)]
    detect = make_board_detector(board, samples)
    views, count = list[tuple[BoardDetection, ...]](), min(len(images.positions), LENS.max_searched_frames)
    lit = [np.zeros(images.size[::-1], bool) for _ in range(1 + images.stereo)]
    for index, eyes in enumerate(images.read(_spread_indices(images, count)), 1):
        greys = [_to_grey(eye) for eye in eyes]
        lit = [so_far | (grey > SHARED.black_levels) for so_far, grey in zip(lit, greys, strict=True)]
        if view := _detect_view(board, detect, greys):
            views.append(view)
        done(index, count)
    if not views:
        where = f"in {'both eyes of ' if images.stereo else ''}none of {count} frames"
        raise Endo4dError(images.subject, f"{board} is seen {where}", _suggest_remedy(board, samples))
    return BoardViews(images, _select_distinct_views(views, max(images.size)), count, len(views), lit)


def _spread_indices(images: Images, count: int) -> list[int]:
    return np.unique(np.linspace(0, len(images.positions) - 1, count).round().astype(int)).tolist()


def _to_grey(image: np.ndarray) -> Grey:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _read_greys(images: Images, count: int) -> list[list[Grey]]:
    return [[_to_grey(eye) for eye in eyes] for eyes in images.read(_spread_indices(images, count))]


def _detect_view(board: Board, detect: BoardDetector, eyes: list[Grey]) -> tuple[BoardDetection, ...] | None:
    """Return the board's corners in each eye of one frame, or None unless every eye shows it."""
    if (left := detect(eyes[0])) is None:
        return None
    return (left,) if len(eyes) == 1 else pair_detections(board, left, detect(eyes[1]))


def _split_eyes_by_board(images: Images, options: WithoutLens, board: Board) -> Images:
    """Split images that hold two eyes, in the first arrangement by which each eye shows the board.

    Matching the halves would not do, since any two parts of a chessboard look alike.
    """
    for stacking in (stacking for stacking in get_args(Stacking) if stacking != "none"):
        split = split_stacked_stereo(images, replace(options, stereo=stacking))
        samples = _read_greys(split, LENS.probe_frames)
        detect = make_board_detector(board, [eyes[0] for eyes in samples])
        views = filter(None, (_detect_view(board, detect, eyes) for eyes in samples))
        disparities = [np.abs(left.pixels - right.pixels)[:, 0].mean() for left, right in views]
        # One eye's odd and even rows both show the board too, but in the same columns, to within 2 px.
        if disparities and (stacking != "interleaved" or np.median(disparities) > 2):
            return split
    return images


def _suggest_remedy(board: Board, samples: list[Grey]) -> str:
    """Return advice for a board that was not found, after testing whether the user counted squares for corners."""
    if board.is_charuco:
        return "count its squares, and film it sharply, with the markers large enough to read"
    inner = replace(board, columns=board.columns - 1, rows=board.rows - 1)
    if min(inner.columns, inner.rows) >= 3 and any(map(make_board_detector(inner, samples), samples)):
        return f"count inner corners, not squares: give --board {inner}"
    return "count its inner corners, and film the whole board, sharply; for two eyes in one image, set --stereo"


def _select_distinct_views(views: list[tuple[BoardDetection, ...]], side: int) -> list[tuple[BoardDetection, ...]]:
    """Select views by farthest-point sampling, and return them in their original order."""
    taken, distances = list[int](), np.full(len(views), np.inf)
    while len(taken) < LENS.max_views and distances.max() > LENS.min_view_distance_fraction * side:
        taken.append(newest := int(distances.argmax()))
        distances = np.minimum(distances, [_measure_view_distance(view[0], views[newest][0]) for view in views])
    return [views[index] for index in sorted(taken)]


def _measure_view_distance(one: BoardDetection, other: BoardDetection) -> float:
    """Return the largest distance of a corner between two views, in pixels; infinite if they share too few.

    A chessboard looks the same turned round, so the corners are also compared in reverse order.
    """
    first, second = one.select(other.ids).pixels, other.select(one.ids).pixels
    if len(first) < 4:
        return np.inf
    return float(min(np.linalg.norm(first - pixels, axis=1).max() for pixels in (second, second[::-1])))
