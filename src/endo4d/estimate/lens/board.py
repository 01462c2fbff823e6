"""A chessboard or a ChArUco board, and where its corners are in an image."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from jaxtyping import Float32, Int, UInt8

from endo4d.errors import Endo4dError

Grey = UInt8[np.ndarray, "row col"]
LEAST_CORNERS = 8
_DICTIONARIES = "4X4_1000", "5X5_1000", "6X6_1000", "7X7_1000", "ARUCO_ORIGINAL", "APRILTAG_36h11"
"""Each of the first four starts with the smaller ones of its kind."""
_MARKER_SHARES = np.arange(0.45, 0.91, 0.05).tolist()


@dataclass(frozen=True)
class Board:
    is_charuco: bool
    columns: int
    rows: int
    """Of inner corners on a chessboard, and of squares on a ChArUco board, as OpenCV counts them."""

    @classmethod
    def named(cls, text: str) -> "Board":
        found = re.fullmatch(
            r"\s*(chessboard|checkerboard|charuco)?[\s:]*(\d{1,2})\s*[x\N{MULTIPLICATION SIGN}*,]\s*(\d{1,2})\s*",
            text.lower(),
        )
        if not found or min(int(found[2]), int(found[3])) < (4 if found[1] == "charuco" else 3):
            remedy = "give chessboard:9x6, counting inner corners, or charuco:11x8, counting squares"
            raise Endo4dError("--board", f"{text!r} is not a board, or is too small a one", remedy)
        return cls(found[1] == "charuco", int(found[2]), int(found[3]))

    def __str__(self) -> str:
        return f"{'charuco' if self.is_charuco else 'chessboard'}:{self.columns}x{self.rows}"


@dataclass(frozen=True, eq=False)
class Sighting:
    """The board's corners in one image."""

    ids: Int[np.ndarray, " corner"]
    places: Float32[np.ndarray, "corner 3"]
    """On the board, in squares."""
    pixels: Float32[np.ndarray, "corner 2"]

    def only(self, ids: Int[np.ndarray, " n"]) -> "Sighting":
        keep = np.isin(self.ids, ids)
        return Sighting(self.ids[keep], self.places[keep], self.pixels[keep])

    @property
    def is_enough(self) -> bool:
        """For a pose: corners that nearly lie on one line are not."""
        return len(self.ids) >= LEAST_CORNERS and np.linalg.eigvalsh(np.cov(self.places[:, :2].T))[0] > 0.2


Finder = Callable[[Grey], Sighting | None]


def finder_of(board: Board, samples: Sequence[Grey]) -> Finder:
    """`samples` show which markers a ChArUco board has, how large they are and which square comes first."""
    if not board.is_charuco:
        return lambda image: _chessboard(board, image)
    printed = _as_printed(board, samples)
    return lambda image: None if printed is None else _charuco(printed, image)


def paired(board: Board, left: Sighting | None, right: Sighting | None) -> tuple[Sighting, Sighting] | None:
    """The corners that both eyes see, in one order; None if they are too few."""
    if left is None or right is None:
        return None
    if board.is_charuco:
        left, right = left.only(right.ids), right.only(left.ids)
        return (left, right) if left.is_enough else None
    # A chessboard looks the same turned round, so each eye may have counted from another corner.
    grid = right.pixels.reshape(board.rows, board.columns, 2)
    turns = [np.rot90(side, turn) for side in (grid, grid[::-1]) for turn in range(4)]
    orders = [turned.reshape(-1, 2) for turned in turns if turned.shape == grid.shape]
    return left, Sighting(left.ids, left.places, min(orders, key=lambda pixels: (pixels - left.pixels).var(0).sum()))


def _chessboard(board: Board, image: Grey) -> Sighting | None:
    # Allowing a larger board keeps a miscounted one from being found as a part of itself.
    flags = cv2.CALIB_CB_LARGER | cv2.CALIB_CB_EXHAUSTIVE
    found, corners, grid = cv2.findChessboardCornersSBWithMeta(image, (board.columns, board.rows), flags)
    if not found or sorted(grid.shape) != sorted((board.rows, board.columns)):
        return None
    pixels = corners.reshape(*grid.shape, 2)
    pixels = pixels if grid.shape == (board.rows, board.columns) else np.rot90(pixels)
    places = np.array([(x, y, 0) for y in range(board.rows) for x in range(board.columns)], np.float32)
    return _refined(Sighting(np.arange(len(places)), places, pixels.reshape(-1, 2)), image, 0.35)


def _charuco(printed: cv2.aruco.CharucoBoard, image: Grey) -> Sighting | None:
    corners, ids, *_ = cv2.aruco.CharucoDetector(printed).detectBoard(image)
    if ids is None:
        return None
    numbers = np.asarray(ids, np.int64).ravel()
    order = np.argsort(numbers)
    found = Sighting(
        numbers[order], np.array(printed.getChessboardCorners())[numbers[order]], corners.reshape(-1, 2)[order]
    )
    return _refined(found, image, (1 - printed.getMarkerLength()) / 2) if found.is_enough else None


def _refined(found: Sighting, image: Grey, reach: float) -> Sighting:
    """`reach` is how far the plain pattern goes round a corner, in squares. It also settles where pixel 0 is."""
    gaps = np.linalg.norm(found.pixels[:, None] - found.pixels, axis=2)
    window = int(np.clip(reach * np.median(np.sort(gaps)[:, 1]), 2, 11))
    until = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-3
    inside = np.clip(found.pixels, 0, np.array(image.shape[::-1], np.float32) - 1)
    pixels = cv2.cornerSubPix(image, np.ascontiguousarray(inside), (window, window), (-1, -1), until)
    return Sighting(found.ids, found.places, pixels.reshape(-1, 2))


def _as_printed(board: Board, samples: Sequence[Grey]) -> cv2.aruco.CharucoBoard | None:
    count, seen = board.columns * board.rows // 2, []
    for name in _DICTIONARIES:
        dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, "DICT_" + name))
        for image in samples if count <= len(dictionary.bytesList) else ():
            corners, ids, _ = cv2.aruco.ArucoDetector(dictionary).detectMarkers(image)
            found = zip(() if ids is None else map(int, ids.ravel()), corners, strict=True)
            seen.append((dictionary, {id_: quad.reshape(4, 2) for id_, quad in found if id_ < count}))
    if not seen:
        return None
    dictionary, markers = max(seen, key=lambda found: len(found[1]))
    if len(markers) < 6:
        return None

    def printed(size: tuple[int, int], is_legacy: bool, share: float) -> cv2.aruco.CharucoBoard:
        made = cv2.aruco.CharucoBoard(size, 1.0, share, dictionary)
        made.setLegacyPattern(is_legacy)
        return made

    pixels, misfits = np.array(list(markers.values())), {}
    for size, is_legacy in product([(board.columns, board.rows), (board.rows, board.columns)], (False, True)):
        # Markers are scaled here, since OpenCV prints a complaint for each board that has large ones.
        halves = np.array(printed(size, is_legacy, 0.5).getObjPoints())[list(markers), :, :2]
        centres = halves.mean(1, keepdims=True)
        for share in _MARKER_SHARES:
            misfits[size, is_legacy, share] = _misfit(centres + 2 * share * (halves - centres), pixels)
    best = min(misfits, key=misfits.__getitem__)
    return printed(*best) if misfits[best] < 0.1 else None


def _misfit(places: Float32[np.ndarray, "marker 4 2"], pixels: Float32[np.ndarray, "marker 4 2"]) -> float:
    """In squares. Each marker is mapped with its nearest ones, over which the lens hardly bends."""
    errors = []
    for centre in pixels.mean(1)[:30]:
        near = np.argsort(np.linalg.norm(pixels.mean(1) - centre, axis=1))[:5]
        seen, meant = pixels[near].reshape(-1, 1, 2), places[near].reshape(-1, 1, 2)
        to_board = cv2.findHomography(seen, meant)[0]
        errors.append(np.inf if to_board is None else np.abs(cv2.perspectiveTransform(seen, to_board) - meant).mean())
    return float(np.median(errors))
