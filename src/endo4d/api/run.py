"""The public `Run`, which wraps the `FittedRun` that the layers beneath work with."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.typing import ArrayLike

from endo4d.api.monitor import warn
from endo4d.data.provenance import LengthUnit
from endo4d.geometry.camera import Camera
from endo4d.runs.fitted import FittedRun, Rendering
from endo4d.runs.footage import is_same_footage
from endo4d.runs.replacing import list_replacement_warnings

if TYPE_CHECKING:  # measuring does not wait for PyTorch
    from endo4d.backends.interface import Device


class Run:
    """A fitted model. Time is a frame's position in the source, from 0; 12.5 lies between frames 12 and 13."""

    def __init__(
        self, folder: str | Path, *, device: "Device | Literal['auto'] | None" = None, backend: str | None = None
    ) -> None:
        """Open a run. The CPU draws it, unless `device` or `backend` is given; the device "auto" takes any GPU."""
        chosen = None
        if device or backend:
            from endo4d.pipeline.doctor import choose_checked_backend  # it imports all of training

            chosen = choose_checked_backend(None if device == "auto" else device, backend, warn)
        self.folder = Path(folder)
        self._fitted = FittedRun(self.folder, chosen)
        list(map(warn, list_replacement_warnings(self.folder)))
        self.finished = self._fitted.finished
        """False for a fit that was stopped or goes on; the run then shows its last checkpoint."""

    @property
    def unit(self) -> LengthUnit:
        """The unit of every length.

        It is "mm", "approximate mm" if depth was measured but the focal length assumed, or "relative".
        """
        return self._fitted.unit

    @property
    def frames(self) -> Int[np.ndarray, " frame"]:
        """The positions in the source of the frames that the run spans, held-out ones included."""
        return self._fitted.frames

    @property
    def held_out(self) -> Int[np.ndarray, " frame"]:
        """The positions of the frames that nothing was learnt from."""
        return self._fitted.held_out

    @property
    def seconds(self) -> Float[np.ndarray, " frame"] | None:
        """Each frame's time, from the video's timestamps or `fps`; None if there were neither."""
        return self._fitted.seconds

    @property
    def gaps(self) -> list[tuple[int, int, str]]:
        """The stretches that are not fitted, each as its first frame, the frame past its last, and the reason."""
        return [(gap.start, gap.stop, gap.reason) for gap in self._fitted.record.gaps]

    def has_same_footage(self, other: "Run") -> bool:
        """Return whether both were fitted to the same content or the same path, so that one truth serves both."""
        return is_same_footage(self._fitted.record, fitted_of(other).record)

    def camera(self, time: float, eye: Literal["left", "right"] = "left") -> Camera:
        """Return the endoscope as a pinhole camera at the source's size. Only calibrated stereo has a right eye."""
        return self._fitted.camera(time, eye)

    def to_camera_pixels(self, pixels: ArrayLike) -> Float[np.ndarray, "*n 2"]:
        """Return where (x, y) of the stored video lie in the undistorted and rectified images of `camera`."""
        return self._fitted.to_pinhole(np.array(pixels, float))

    def to_video_pixels(self, pixels: ArrayLike) -> Float[np.ndarray, "*n 2"]:
        """Return where (x, y) of `camera`'s images lie in the stored video, whose pixels points and tracks use."""
        return self._fitted.to_stored(np.array(pixels, float))

    def render(self, time: float, camera: Camera | None = None) -> Rendering:
        """Draw the tissue without tools, from `camera` or else the endoscope. A gap is grey, and has no depth."""
        return self._fitted.render(time, camera)

    def play(self, times: Iterable[float]) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """Yield the endoscope's colour image at each time. This skips depth, and so is quicker than `render`."""
        return self._fitted.play(times)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def _repr_html_(self) -> str:
        from endo4d.export.notebook import format_run_html

        return format_run_html(self._fitted)


def fitted_of(run: Run) -> FittedRun:
    """Return the `FittedRun` inside a public `Run`."""
    if not isinstance(run, Run):
        raise TypeError(f"run must be an endo4d.Run, not {type(run).__name__}; open a folder with endo4d.Run(folder)")
    return run._fitted


def warn_if_unfinished(run: Run) -> None:
    """Warn that the images of an unfinished run are those of its last checkpoint."""
    if not run.finished:
        warn(f"{run.folder} is unfinished, so this is its last checkpoint")
