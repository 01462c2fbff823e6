"""Store where each training frame of a window showed tissue, so that a run knows it without the source video."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.files import write_atomically
from endo4d.geometry.timeline import bracket_time
from endo4d.runs.damage import read_npz

MASKS = "masks.npz"


@dataclass(frozen=True, eq=False)
class Masks:
    """The tissue masks of a window's training frames, at the working size. The file uses these fields' names."""

    times: Float[np.ndarray, " frame"]
    """Each frame's time in the model."""
    packed: UInt8[np.ndarray, "frame row byte"]
    """The masks, with eight pixels to a byte. A set bit is tissue."""
    aperture: Bool[np.ndarray, "row col"]
    """The endoscope's field of view."""

    @classmethod
    def of(cls, training: DecodedClip) -> "Masks":
        aperture = training.field_of_view
        return cls(training.times, np.packbits(training.tissue, axis=2), aperture)

    def tissue(self, time: float) -> Bool[np.ndarray, "row col"]:
        """Return the tissue mask at a model time. Between two training frames, it is what both show as tissue."""
        before, after, _ = bracket_time(self.times, time)
        both = self.packed[before] & self.packed[after]
        return np.unpackbits(both, axis=1, count=self.aperture.shape[1]).view(bool)

    @property
    def hides_any(self) -> bool:
        """Whether a tool is masked inside the field of view, in any frame."""
        return bool((np.packbits(self.aperture, axis=1) & ~self.packed).any())

    def tissue_share(self) -> float:
        """Return the fraction of all frames' pixels that are tissue."""
        return float(np.bitwise_count(self.packed).sum() / (len(self.packed) * self.aperture.size))

    def write(self, folder: Path) -> None:
        with write_atomically(folder / MASKS) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **vars(self))

    @classmethod
    def read(cls, folder: Path) -> "Masks":
        with read_npz(folder / MASKS) as arrays:
            return cls(**arrays)
