"""Calibration boards (chessboard or ChArUco), and the detection of their corners in one image, for `views.py`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from jaxtyping import Float32, Int, UInt8

from endo4d.errors import Endo4dError
from endo4d.estimate.lens.options import LENS

Grey = UInt8[np.ndarray, "row col"]
_DICTIONARIES = "4X4_1000", "5X5_1000", "6X6_1000", "7X7_1000", "ARUCO_ORIGINAL", "APRILTAG_36h11"
"""The ArUco dictionaries that are tried. Each of the first four contains the smaller ones of its kind."""
_MARKER_SIZES = np.arange(*LENS.marker_size_range).tolist()


@dataclass(frozen=True)
class Board:
    """The kind and size of a calibration board."""

    is_charuco: bool
    columns: int
    rows: int
    """Like `columns`, it counts inner corners on a chessboard, and squares on a ChArUco board, as OpenCV does."""

    @classmethod
    def named(cls, text: str) -> "Board":
        """Parse the value of `--board`, such as `chessboard:9x6` or `charuco:11x8`."""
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
class BoardDetection:
    """The board's corners, as detected in one image."""

    ids: Int[np.ndarray, " corner"]
    board_points: Float32[np.ndarray, "corner 3"]
    """The corners' positions on the board, in squares."""
    pixels: Float32[np.ndarray, "corner 2"]
    """The corners' positions in the image, as (x, y)."""

    def select(self, ids: Int[np.ndarray, " n"]) -> "BoardDetection":
        """Return the detection with only the corners that have these ids."""
        keep = np.isin(self.ids, ids)
        return BoardDetection(self.ids[keep], self.board_points[keep], self.pixels[keep])

    @property
    def can_give_pose(self) -> bool:
        """Whether there are enough corners for a pose, and they do not lie nearly on one line."""
        return len(self.ids) >= LENS.min_corners and np.linalg.eigvalsh(np.cov(self.board_points[:, :2].T))[0] > 0.2


BoardDetector = Callable[[Grey], BoardDetection | None]


def make_board_detector(board: Board, samples: Sequence[Grey]) -> BoardDetector:
    """Return a function that detects the board in an image.

    `samples` are images from which a ChArUco board's dictionary, marker size and first square are inferred.
    """
    if not board.is_charuco:
        return lambda image: _detect_chessboard(board, image)
    layout = _infer_charuco_layout(board, samples)
    return lambda image: None if layout is None else _detect_charuco(layout, image)


def pair_detections(
    board: Board, left: BoardDetection | None, right: BoardDetection | None
) -> tuple[BoardDetection, BoardDetection] | None:
    """Return the corners that both eyes see, in the same order; None if they are too few."""
    if left is None or right is None:
        return None
    if board.is_charuco:
        left, right = left.select(right.ids), right.select(left.ids)
        return (left, right) if left.can_give_pose else None
    # A chessboard looks the same turned round, so each eye may have counted from another corner.
    grid = right.pixels.reshape(board.rows, board.columns, 2)
    rotations = [np.rot90(side, quarter_turns) for side in (grid, grid[::-1]) for quarter_turns in range(4)]
    orders = [rotated.reshape(-1, 2) for rotated in rotations if rotated.shape == grid.shape]
    return left, BoardDetection(
        left.ids, left.board_points, min(orders, key=lambda pixels: (pixels - left.pixels).var(0).sum())
    )


def _detect_chessboard(board: Board, image: Grey) -> BoardDetection | None:
    # Allowing a larger board keeps a miscounted one from being found as a part of itself.
    flags = cv2.CALIB_CB_LARGER | cv2.CALIB_CB_EXHAUSTIVE
    found, corners, grid = cv2.findChessboardCornersSBWithMeta(image, (board.columns, board.rows), flags)
    if not found or sorted(grid.shape) != sorted((board.rows, board.columns)):
        return None
    pixels = corners.reshape(*grid.shape, 2)
    pixels = pixels if grid.shape == (board.rows, board.columns) else np.rot90(pixels)
    board_points = np.array([(x, y, 0) for y in range(board.rows) for x in range(board.columns)], np.float32)
    return _refine_corners(
        BoardDetection(np.arange(len(board_points)), board_points, pixels.reshape(-1, 2)), image, 0.35
    )


def _detect_charuco(layout: cv2.aruco.CharucoBoard, image: Grey) -> BoardDetection | None:
    corners, ids, *_ = cv2.aruco.CharucoDetector(layout).detectBoard(image)
    if ids is None:
        return None
    numbers = np.asarray(ids, np.int64).ravel()
    order = np.argsort(numbers)
    found = BoardDetection(
        numbers[order], np.array(layout.getChessboardCorners())[numbers[order]], corners.reshape(-1, 2)[order]
    )
    return _refine_corners(found, image, (1 - layout.getMarkerLength()) / 2) if found.can_give_pose else None


def _refine_corners(found: BoardDetection, image: Grey, radius: float) -> BoardDetection:
    """Refine the corners below a pixel, which also gives both kinds of board the same pixel origin.

    `radius` is how far the plain pattern extends round a corner, in squares.
    """
    gaps = np.linalg.norm(found.pixels[:, None] - found.pixels, axis=2)
    window = int(np.clip(radius * np.median(np.sort(gaps)[:, 1]), 2, 11))
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-3
    inside = np.clip(found.pixels, 0, np.array(image.shape[::-1], np.float32) - 1)
    pixels = cv2.cornerSubPix(image, np.ascontiguousarray(inside), (window, window), (-1, -1), criteria)
    return BoardDetection(found.ids, found.board_points, pixels.reshape(-1, 2))


def _infer_charuco_layout(board: Board, samples: Sequence[Grey]) -> cv2.aruco.CharucoBoard | None:
    """Return the ChArUco board whose dictionary, orientation and marker size fit the samples best, or None."""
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

    def make_board(size: tuple[int, int], is_legacy: bool, marker_size: float) -> cv2.aruco.CharucoBoard:
        made = cv2.aruco.CharucoBoard(size, 1.0, marker_size, dictionary)
        made.setLegacyPattern(is_legacy)
        return made

    pixels, errors = np.array(list(markers.values())), {}
    for size, is_legacy in product([(board.columns, board.rows), (board.rows, board.columns)], (False, True)):
        # Markers are scaled here, since OpenCV prints a complaint for each board that has large ones.
        halves = np.array(make_board(size, is_legacy, 0.5).getObjPoints())[list(markers), :, :2]
        centres = halves.mean(1, keepdims=True)
        for marker_size in _MARKER_SIZES:
            errors[size, is_legacy, marker_size] = _measure_layout_error(
                centres + 2 * marker_size * (halves - centres), pixels
            )
    best = min(errors, key=errors.__getitem__)
    return make_board(*best) if errors[best] < 0.1 else None


def _measure_layout_error(
    board_points: Float32[np.ndarray, "marker 4 2"], pixels: Float32[np.ndarray, "marker 4 2"]
) -> float:
    """Return the median error, in squares, of homographies from the detected markers to a candidate layout.

    Each is fitted to a marker and its nearest neighbours, over which the lens hardly distorts.
    """
    errors = []
    for centre in pixels.mean(1)[:30]:
        near = np.argsort(np.linalg.norm(pixels.mean(1) - centre, axis=1))[:5]
        seen, expected = pixels[near].reshape(-1, 1, 2), board_points[near].reshape(-1, 1, 2)
        to_board = cv2.findHomography(seen, expected)[0]
        errors.append(
            np.inf if to_board is None else np.abs(cv2.perspectiveTransform(seen, to_board) - expected).mean()
        )
    return float(np.median(errors))
