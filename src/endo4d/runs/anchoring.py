"""What a run keeps of its anchored tracks: how far the field is from them, and how far they can be trusted.

The field is smooth and also serves the images, so it follows the tracks only to about half a pixel. Measurements add
the rest.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from jaxtyping import Float, Float32, Int8, UInt8
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.neighbours import Neighbours
from endo4d.files import atomically

if TYPE_CHECKING:  # live tracking starts without waiting for PyTorch
    from endo4d.model.scene import Scene
    from endo4d.train.guide import Guide

ANCHORING = "anchoring.npz"

_SPACING, _LEAST_SPACING = 0.012, 3  # of the image's longer side; pixels
_MOST_PLACES, NEIGHBOURS = 8000, 8
_REACH = 0.45  # of the spacing: the sigma of blending
_DOUBTFUL = 4.0  # pixels: a track with this deviation corrects half as much
_ROUGHNESS_BLUR = 6  # rounds
_SPARSER = 4  # deviations are kept at one place in this many
_STEPS_PER_PIXEL = 16
_LEAST_DRIFT, _MOST_DRIFT = 0.05, 60_000  # pixels: zeros compress well, and float16 holds no more
_STEPS_PER_OCTAVE, _LEAST_OCTAVE = 4, -8


@dataclass(frozen=True, eq=False)
class Anchoring:
    """In the frame and unit that the window was fitted in."""

    times: Float[np.ndarray, " frame"]
    """The model's."""
    places: Float32[np.ndarray, "place 3"]
    """In canonical space, in no order."""
    corrections: Int8[np.ndarray, "frame 3 place"]
    """To add to the field's motion, across the ray."""
    deviations: UInt8[np.ndarray, "frame 4 few"]
    """Of the first few places, as logarithms: the tracker's own deviation across the ray and along it, how far motion
    departs from that of the tissue around, and how far the field is from the tracks along the ray."""
    pixel: Float[np.ndarray, ""]
    """The length of a pixel of the working size, at the tissue's median depth."""
    spacing: Float[np.ndarray, ""]
    drifts: Float[np.ndarray, "frame few"] | None = None
    """The standard deviation, in pixels, that has gathered since a key frame confirmed the tissue; from version 7."""

    @classmethod
    def of(cls, scene: "Scene", guide: "Guide", pixel: float, side: int) -> "Anchoring":
        """`guide` must have deviations. `side` is the image's longer one, in pixels."""
        assert guide.deviations is not None
        canonical, times = guide.canonical.numpy(), guide.times.numpy().astype(float)
        places, spacing = _evenly(canonical, pixel * max(_SPACING * side, _LEAST_SPACING))
        few = places[: -(-len(places) // _SPARSER)]
        to_places, to_few = _blend(canonical, places, _REACH * spacing), _blend(canonical, few, 2 * _REACH * spacing)
        wanted = canonical + guide.offsets.numpy()
        misfits = (wanted - scene.carry(canonical, times)) / np.float32(pixel)
        misfits -= np.median(misfits, axis=0)  # an offset that never changes is no error of motion
        moved = ((wanted - wanted[0]) / np.float32(pixel)).swapaxes(0, 1)
        details = Neighbours(canonical).detail(moved.reshape(len(moved), -1), _ROUGHNESS_BLUR).reshape(moved.shape)
        corrections, deviations = [], []
        for misfit, detail, now, eye, own in zip(
            misfits, details.swapaxes(0, 1), wanted, guide.eyes.numpy(), guide.deviations.numpy() / pixel, strict=True
        ):
            rays = (now - eye) / (np.linalg.norm(now - eye, axis=1, keepdims=True) + 1e-30)
            along = (misfit * rays).sum(1)
            across = misfit - along[:, None] * rays
            # Where two key frames' tracks lie together, the surer ones count.
            weight, belief = 1 / (own[:, :1] ** 2 + 0.1), 1 / (1 + (own[:, :1] / _DOUBTFUL) ** 2)
            corrections.append((to_places @ (across * belief * weight) / (to_places @ weight)).T)
            evidence = np.column_stack([own, np.linalg.norm(np.cross(detail, rays), axis=1), np.abs(along)])
            deviations.append((to_few @ (evidence * weight) / (to_few @ weight)).T)
        if guide.doubts is not None:  # unweighted: a sure new key frame does not say where a lost one's tissue went
            for found, doubts in zip(deviations, guide.doubts.numpy() / pixel, strict=True):
                found[0] = np.hypot(found[0], to_few @ doubts / to_few.sum(1))
        drifts = None
        if guide.drifts is not None:  # unweighted too
            drifts = np.sqrt(to_few @ guide.drifts.numpy().T ** 2 / (to_few.sum(1)[:, None] + 1e-20)).T.clip(
                max=_MOST_DRIFT
            )
            drifts = (drifts * (drifts > _LEAST_DRIFT)).astype(np.float16)
        return cls(
            times=times,
            places=places,
            corrections=np.rint(np.nan_to_num(corrections) * _STEPS_PER_PIXEL).clip(-127, 127).astype(np.int8),
            deviations=_coded(np.array(deviations)),
            pixel=np.array(pixel),
            spacing=np.array(spacing),
            drifts=drifts,
        )

    @classmethod
    def of_live(
        cls,
        times: Float[np.ndarray, " frame"],
        places: Float32[np.ndarray, "place 3"],
        deviations: Float[np.ndarray, "frame 2 place"],
        pixel: float,
    ) -> "Anchoring":
        """A table of displacements needs no corrections. `deviations` are standard ones, in the world's unit."""
        corrections, unused = np.zeros((len(times), 3, len(places)), np.int8), np.zeros(deviations.shape, np.uint8)
        codes = np.concatenate([_coded(deviations / np.float32(pixel)), unused], 1)
        return cls(times, places, corrections, codes, np.array(pixel), np.array(pixel))

    def correction(self, canonical: Float[np.ndarray, "n 3"], times: list[float]) -> Float32[np.ndarray, "time n 3"]:
        """It fades to nothing away from the tissue that was tracked."""
        blend = _blend(self._tree, canonical, self.sigma)
        shares = (float(self.pixel) / _STEPS_PER_PIXEL / (blend.sum(1)[:, None] + 1e-4)).astype(np.float32)
        return np.stack([blend @ self._at(self.corrections, time) * shares for time in times])

    @property
    def sigma(self) -> float:
        """Of the blend of corrections."""
        return _REACH * float(self.spacing)

    def corrections_at(self, time: float) -> Float32[np.ndarray, "place 3"]:
        return self._at(self.corrections, time) * np.float32(self.pixel / _STEPS_PER_PIXEL)

    def deviations_at(self, time: float) -> tuple[Float32[np.ndarray, "few 3"], Float32[np.ndarray, "few 4"]]:
        """Canonical places, and their deviations in pixels."""
        codes = self._at(self.deviations, time)
        return self.places[: len(codes)], np.exp2(codes / _STEPS_PER_OCTAVE + _LEAST_OCTAVE)

    def drifts_at(self, time: float) -> Float32[np.ndarray, " few"] | float:
        """Return the drift of the places of `deviations_at`, in pixels."""
        return 0.0 if self.drifts is None else self._at(self.drifts, time)

    def _at(self, values: np.ndarray, time: float) -> Float32[np.ndarray, "place channel"]:
        before, share = divmod(float(np.interp(time, self.times, range(len(self.times)))), 1)
        first, second = values[[int(before), int(before) + bool(share)]].astype(np.float32)
        return (first + np.float32(share) * (second - first)).T

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.places)

    def write(self, folder: Path) -> None:
        with atomically(folder / ANCHORING) as partial, partial.open("wb") as file:
            parts = {part.name: getattr(self, part.name) for part in fields(self)}
            np.savez_compressed(file, **{name: values for name, values in parts.items() if values is not None})

    @classmethod
    def read(cls, folder: Path) -> "Anchoring":
        try:
            with np.load(folder / ANCHORING, allow_pickle=False) as stored:
                return cls(**stored)
        except (OSError, ValueError, TypeError, EOFError, BadZipFile, ZlibError) as error:
            cause = f"is damaged ({error})"
            raise Endo4dError(folder / ANCHORING, cause, "copy the run again, or fit it anew") from error


def _coded(deviations: Float[np.ndarray, "*n"]) -> UInt8[np.ndarray, "*n"]:
    codes = (np.log2(np.nan_to_num(deviations, nan=1e9) + 1e-12) - _LEAST_OCTAVE) * _STEPS_PER_OCTAVE
    return np.rint(codes).clip(0, 255).astype(np.uint8)


def _evenly(points: Float32[np.ndarray, "n 3"], spacing: float) -> tuple[Float32[np.ndarray, "place 3"], float]:
    """One from each cell of a grid, shuffled, and the cells' side."""
    while len(kept := np.unique(np.floor(points / spacing), axis=0, return_index=True)[1]) > _MOST_PLACES:
        spacing *= 1.2
    return points[np.random.default_rng(0).permutation(kept)], spacing


def _blend(known: "np.ndarray | KDTree", wanted: Float[np.ndarray, "n 3"], sigma: float) -> csr_array:
    """Gaussian weights of the nearest known points, for each wanted one."""
    tree = known if isinstance(known, KDTree) else KDTree(known)
    count = min(NEIGHBOURS, tree.n)
    distance, index = tree.query(np.nan_to_num(wanted), list(range(1, count + 1)))
    weights = np.exp(-0.5 * (distance / sigma) ** 2).astype(np.float32)
    return csr_array((weights.ravel(), index.ravel(), np.arange(len(wanted) + 1) * count), (len(wanted), tree.n))
