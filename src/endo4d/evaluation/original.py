"""The footage that a run was fitted to, read a window at a time."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Int, UInt8

from endo4d.data.images import Indices
from endo4d.data.recording import Recording
from endo4d.data.source import Named, Source, clip_digest, image_digest
from endo4d.imaging.sampling import resize
from endo4d.runs.fitted import FittedRun
from endo4d.runs.reopening import reopen_source
from endo4d.runs.window import Window

_CHUNK, _CHUNKS_KEPT = 32, 6


class Original:
    def __init__(self, recording: Recording, notes: list[str], *, is_just_fitted: bool = False) -> None:
        """What `is_just_fitted` cannot have changed, so it need not be read whole to be compared."""
        self._is_just_fitted = is_just_fitted
        self._recording, self._notes = recording, notes
        self._chunks: dict[int, Future[list[np.ndarray]]] = {}
        self._reader = ThreadPoolExecutor(1)
        self._last: dict[Path, Source] = {}
        self.differs = False
        """Whether a part that was read is not what was fitted."""

    @property
    def has_masks(self) -> bool:
        return self._recording.has_masks

    def part(self, window: Window, needed: Int[np.ndarray, " frame"] | None = None) -> Source:
        """Return a window's frames, decoded, or at least the `needed` ones. The last whole window is kept."""
        if self._is_just_fitted and needed is not None:
            return self._recording.part(needed)
        if window.folder not in self._last:
            self._last.clear()
            self._last[window.folder] = self.checked(window)
        return self._last[window.folder]

    def checked(self, window: Window) -> Source:
        """Decoded anew, with a note if the content has changed since the fit."""
        source = self._recording.part(window.frames)
        digest = image_digest(source.clip.color[0]) if window.record.is_live else clip_digest(source.clip)
        if digest != window.record.source_sha256:
            self.differs = True
            self._notes.append(f"{self._recording.name} is not exactly the clip that was fitted: its content differs")
        return source

    def colors(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """At the source's size, by rising index into the run's frames."""
        return self._recording.colors(indices)

    def stored_colors(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """The same frames, neither undistorted nor rectified."""
        return self._recording.colors(indices, as_stored=True)

    def small(self, index: int) -> UInt8[np.ndarray, "row col 3"]:
        """At the working size, for playback: the frames after it are read meanwhile."""
        chunk, count = index // _CHUNK, len(self._recording.frames)
        for wanted in chunk, (chunk + 1) % -(-count // _CHUNK):
            indices = range(wanted * _CHUNK, min((wanted + 1) * _CHUNK, count))
            known = wanted in self._chunks  # it moves to the end, as the last used
            self._chunks[wanted] = self._chunks.pop(wanted) if known else self._reader.submit(self._read_small, indices)
        while len(self._chunks) > _CHUNKS_KEPT:
            self._chunks.pop(next(iter(self._chunks))).cancel()
        return self._chunks[chunk].result()[index % _CHUNK]

    def _read_small(self, indices: Indices) -> list[np.ndarray]:
        return [resize(color, *self._recording.working_size) for color in self.colors(indices)]


def original_source(run: FittedRun, moved_to: Named | None, notes: list[str]) -> Original | None:
    """None if it is gone."""
    return Original(recording, notes) if (recording := reopen_source(run, moved_to)) else None
