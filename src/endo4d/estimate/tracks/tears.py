"""Finding where a key frame's tissue has been cut or has slid apart, from its motion alone.

Matching smooths a gap into a ridge of strain. A tear is a long ridge on which the pattern no longer matches, though it
does on either side. Strain that is real leaves the pattern matching.
"""

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.cuts import Cuts, long_cuts
from endo4d.estimate.tracks.texture import Plane, blurred, squared_length
from endo4d.imaging.optical_flow import Flow

_SHARP, _BROAD = 7.0, 32.0  # pixels: sigmas of the ridge, and of the strain around it
_OPENS, _RUNS_ON = 0.08, 0.05  # strain above that around it
_SIDE, _LEAST_LENGTH = 22.0, 20.0  # pixels
_MATCHED, _DIP = 0.8, 0.07  # correlations: on both sides, and how much less on the ridge
_OFTEN = 0.3
_LEAST_SHOWN = 0.05  # of a ridge; the crests of a fold form a wide web, of which less shows any sign
_SQUEEZED = 0.3  # of the strain; tissue that is pressed together more than this is no tear
_BETTER = 0.9  # a tear is kept if it lowers the mismatch beside it to this share


class TearSigns:
    """Gathered over the frames, each weighted by how much of a tear it shows."""

    def __init__(self, shape: tuple[int, int], cell: int) -> None:
        self._cell, self._weight = cell, 0.0
        self._likeness, self._judged = np.zeros((2, *shape), np.float32)
        self._shifts, self._signs = np.zeros((*shape, 2), np.float32), np.zeros(shape, np.float32)

    def add(self, shifts: Flow, likeness: Plane, eligible: Bool[np.ndarray, "row col"]) -> None:
        """`likeness` is NaN where it cannot be judged."""
        local = blurred(shifts, _SHARP / self._cell) / np.float32(self._cell)
        local -= blurred(local, _BROAD / self._cell)
        reach = max(round(_SIDE / self._cell), 1)
        signs = eligible & (_strain(local) > _OPENS) & (_dips(likeness, reach) | _dips(likeness.T, reach).T)
        weight = float(signs.sum())
        self._shifts += weight * local
        self._signs += weight * signs
        self._weight += weight
        self._likeness += np.nan_to_num(likeness)
        self._judged += np.isfinite(likeness)

    def mismatch(self, where: Bool[np.ndarray, "row col"]) -> float:
        """What the correlation lacked at these nodes, over all frames."""
        return 1 - float(self._likeness[where].sum() / max(self._judged[where].sum(), 1))

    def cut_in_vain(self, uncut: "TearSigns", bands: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
        """The bands around tears that match no better for the cut. Each is judged alone: one tear proves no other."""
        count, labels = cv2.connectedComponents(bands.view(np.uint8))
        helps = [self.mismatch(labels == band) < _BETTER * uncut.mismatch(labels == band) for band in range(count)]
        return bands & ~np.array(helps)[labels.astype(int)]

    def tears(self) -> Cuts:
        local = self._shifts / np.float32(max(self._weight, 1))
        by_x, by_y = _slopes(local)
        angle = np.arctan2(2 * (by_x.prod(2) + by_y.prod(2)), -np.diff(by_x**2 + by_y**2, axis=2)[..., 0]) / 2
        gap = np.dstack([np.cos(angle), np.sin(angle)])  # the way the sides part, up to its sign
        bend = cv2.Laplacian(local, cv2.CV_32F, ksize=3, borderType=cv2.BORDER_REPLICATE)
        bend = gap * (bend * gap).sum(2, keepdims=True)
        # It changes sign on the ridge's crest, which gives a line without holes.
        crest = Cuts((bend[:, 1:] * bend[:, :-1]).sum(2) < 0, (bend[1:] * bend[:-1]).sum(2) < 0)
        shown = self._signs > _OFTEN * self._weight
        strain = _strain(local)
        parting = (strain > _RUNS_ON) & (by_x[..., 0] + by_y[..., 1] > -_SQUEEZED * strain)
        ridges = long_cuts(crest.among(parting), _LEAST_LENGTH / self._cell, shown, _LEAST_SHOWN)
        # A ridge that matches as well as the rest does is a fold, and following it again would be in vain.
        count, labels = cv2.connectedComponents(ridges.beside().view(np.uint8))
        usual = self.mismatch(labels == 0)
        torn = [band > 0 and _BETTER * self.mismatch(labels == band) > usual for band in range(count)]
        return ridges.among(np.array(torn)[labels.astype(int)])


def _slopes(shifts: Flow) -> list[Flow]:
    return [cv2.Sobel(shifts, cv2.CV_32F, dx, 1 - dx, scale=1 / 8) for dx in (1, 0)]


def _strain(shifts: Flow) -> Plane:
    by_x, by_y = _slopes(shifts)
    return np.sqrt(squared_length(by_x) + squared_length(by_y))


def wound(places: Flow, tears: Cuts, shape: tuple[int, ...], thickness: int) -> Bool[np.ndarray, "row col"]:
    """The pixels of a frame that lie between the lips, with nodes at these places."""
    pairs = [
        np.stack([places[:, :-1][tears.across], places[:, 1:][tears.across]], 1),
        np.stack([places[:-1][tears.down], places[1:][tears.down]], 1),
    ]
    lines = list(np.rint(np.concatenate(pairs)).astype(np.int32))
    return cv2.polylines(np.zeros(shape, np.uint8), lines, False, (1,), thickness) > 0


def _dips(likeness: Plane, reach: int) -> Bool[np.ndarray, "row col"]:
    padded = np.pad(likeness, [(reach, reach), (0, 0)], constant_values=np.nan)
    sides = np.minimum(padded[: -2 * reach], padded[2 * reach :])
    return (sides > _MATCHED) & ~(likeness >= sides - _DIP)
