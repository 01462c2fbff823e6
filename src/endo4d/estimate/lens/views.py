"""From a recording to the distinct views of a board in it, for one eye or two."""

from dataclasses import dataclass, replace
from typing import get_args

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.data.footage import WithoutLens
from endo4d.data.images import Images
from endo4d.data.options import Stacking
from endo4d.data.source import Named, find_footage
from endo4d.data.stacking import with_eyes_apart
from endo4d.errors import Endo4dError
from endo4d.estimate.lens.board import Board, Finder, Grey, Sighting, finder_of, paired
from endo4d.progress import Done

_SEARCHED_FRAMES, _PROBES, _MOST_VIEWS = 150, 8, 40
_APART = 0.03  # of the image's longer side: how far corners move between distinct views
_LIT = 24  # grey levels; an endoscope's border stays darker


@dataclass(frozen=True, eq=False)
class BoardViews:
    images: Images
    views: list[tuple[Sighting, ...]]
    """Each has a sighting for every eye."""
    searched: int
    seen: int
    """Frames, before those that repeat a view were left out."""
    lit: list[Bool[np.ndarray, "row col"]]
    """Per eye: the picture without its black border."""


def find_views(source: Named, board: Board, options: WithoutLens, warnings: list[str], done: Done) -> BoardViews:
    """Frames are taken evenly from the whole recording."""
    images = find_footage(source, replace(options, stereo=options.stereo or "none"), warnings).images
    if options.stereo is None and not images.stereo:
        images = _by_the_board(images, options, board)
    probes = [eyes[0] for eyes in _greys(images, _PROBES)]
    find = finder_of(board, probes)
    views, count = list[tuple[Sighting, ...]](), min(len(images.positions), _SEARCHED_FRAMES)
    lit = [np.zeros(images.size[::-1], bool) for _ in range(1 + images.stereo)]
    for index, eyes in enumerate(images.read(_evenly(images, count)), 1):
        greys = [_grey(eye) for eye in eyes]
        lit = [so_far | (grey > _LIT) for so_far, grey in zip(lit, greys, strict=True)]
        if view := _view(board, find, greys):
            views.append(view)
        done(index, count)
    if not views:
        where = f"in {'both eyes of ' if images.stereo else ''}none of {count} frames"
        raise Endo4dError(images.subject, f"{board} is seen {where}", _remedy(board, probes))
    return BoardViews(images, _distinct(views, max(images.size)), count, len(views), lit)


def _evenly(images: Images, count: int) -> list[int]:
    return np.unique(np.linspace(0, len(images.positions) - 1, count).round().astype(int)).tolist()


def _grey(image: np.ndarray) -> Grey:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _greys(images: Images, count: int) -> list[list[Grey]]:
    return [[_grey(eye) for eye in eyes] for eyes in images.read(_evenly(images, count))]


def _view(board: Board, find: Finder, eyes: list[Grey]) -> tuple[Sighting, ...] | None:
    if (left := find(eyes[0])) is None:
        return None
    return (left,) if len(eyes) == 1 else paired(board, left, find(eyes[1]))


def _by_the_board(images: Images, options: WithoutLens, board: Board) -> Images:
    """Any two parts of a chessboard look alike, so two eyes are told by each showing the board itself."""
    for way in (way for way in get_args(Stacking) if way != "none"):
        apart = with_eyes_apart(images, replace(options, stereo=way))
        probes = _greys(apart, _PROBES)
        find = finder_of(board, [eyes[0] for eyes in probes])
        views = filter(None, (_view(board, find, eyes) for eyes in probes))
        shifts = [np.abs(left.pixels - right.pixels)[:, 0].mean() for left, right in views]
        # One eye's odd and even rows both show the board too, but in the same columns.
        if shifts and (way != "interleaved" or np.median(shifts) > 2):
            return apart
    return images


def _remedy(board: Board, probes: list[Grey]) -> str:
    if board.is_charuco:
        return "count its squares, and film it sharply, with the markers large enough to read"
    inner = replace(board, columns=board.columns - 1, rows=board.rows - 1)
    if min(inner.columns, inner.rows) >= 3 and any(map(finder_of(inner, probes), probes)):
        return f"count inner corners, not squares: give --board {inner}"
    return "count its inner corners, and film the whole board, sharply; for two eyes in one image, set --stereo"


def _distinct(views: list[tuple[Sighting, ...]], side: int) -> list[tuple[Sighting, ...]]:
    """Each next one is the farthest from those taken."""
    taken, gaps = list[int](), np.full(len(views), np.inf)
    while len(taken) < _MOST_VIEWS and gaps.max() > _APART * side:
        taken.append(newest := int(gaps.argmax()))
        gaps = np.minimum(gaps, [_gap(view[0], views[newest][0]) for view in views])
    return [views[index] for index in sorted(taken)]


def _gap(one: Sighting, other: Sighting) -> float:
    """In pixels. A chessboard may have been counted from its other end."""
    first, second = one.only(other.ids).pixels, other.only(one.ids).pixels
    if len(first) < 4:
        return np.inf
    return float(min(np.linalg.norm(first - pixels, axis=1).max() for pixels in (second, second[::-1])))
