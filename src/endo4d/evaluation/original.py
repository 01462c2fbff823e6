"""Read back the footage that a run was fitted to, a window at a time, for scoring, exports and the viewer."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Int, UInt8

from endo4d.data.images import Indices
from endo4d.data.recording import Recording
from endo4d.data.source import Source, SourceSpec, hash_clip, hash_image
from endo4d.evaluation.options import EVALUATION
from endo4d.imaging.sampling import resize
from endo4d.runs.fitted import FittedRun
from endo4d.runs.reopening import reopen_source
from endo4d.runs.window import Window


class Original:
    """A run's source, decoded on demand and checked against the digests that the run recorded."""

    def __init__(self, recording: Recording, notes: list[str], *, is_just_fitted: bool = False) -> None:
        """Warnings go to `notes`. A source that `is_just_fitted` cannot have changed, so it need not be verified."""
        self._is_just_fitted = is_just_fitted
        self._recording, self._notes = recording, notes
        self._chunks: dict[int, Future[list[np.ndarray]]] = {}
        self._reader = ThreadPoolExecutor(1)
        self._kept: dict[int, Future[np.ndarray]] = {}
        self._cached_window: dict[Path, Source] = {}
        self.differs = False
        """Whether any window that has been read differs from what was fitted."""

    @property
    def has_masks(self) -> bool:
        """Whether the source comes with its own tool masks."""
        return self._recording.has_masks

    def part(self, window: Window, needed: Int[np.ndarray, " frame"] | None = None) -> Source:
        """Return a window's decoded frames, or at least the `needed` ones. The last whole window is cached."""
        if self._is_just_fitted and needed is not None:
            return self._recording.decode_part(needed)
        if window.folder not in self._cached_window:
            self._cached_window.clear()
            self._cached_window[window.folder] = self.checked(window)
        return self._cached_window[window.folder]

    def checked(self, window: Window) -> Source:
        """Decode a window anew, and add a note if its content has changed since the fit."""
        source = self._recording.decode_part(window.frames)
        digest = hash_image(source.clip.color[0]) if window.record.is_live else hash_clip(source.clip)
        if digest != window.record.source_sha256:
            self.differs = True
            self._notes.append(f"{self._recording.name} is not exactly the clip that was fitted: its content differs")
        return source

    def colors(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """Yield undistorted frames at the source's size. `indices` rise, and index the run's frames."""
        return self._recording.colors(indices)

    def read_ahead(self, indices: Iterable[int]) -> None:
        """Start to read these frames for `previews`, in one pass. A video is decoded from a keyframe in each pass."""
        ordered, self._kept = sorted(set(indices)), {}
        images = self.previews(ordered)
        self._kept = {index: self._reader.submit(next, images) for index in ordered}

    def previews(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """Yield the same frames as `colors` at the working size, from those that were read ahead if all were."""
        if self._kept.keys() >= set(indices):
            # Earlier frames are awaited too, since an error in one of them ends the pass.
            return ([read.result() for each, read in self._kept.items() if each <= index][-1] for index in indices)
        return (resize(color, *self._recording.working_size) for color in self.colors(indices))

    def stored_colors(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """Yield the same frames as `colors`, but neither undistorted nor rectified."""
        return self._recording.colors(indices, as_stored=True)

    def small(self, index: int) -> UInt8[np.ndarray, "row col 3"]:
        """Return a frame at the working size, for playback. The next frames are read ahead in the background."""
        options = EVALUATION.playback
        chunk, count = index // options.chunk_frames, len(self._recording.frames)
        for wanted in chunk, (chunk + 1) % -(-count // options.chunk_frames):
            indices = range(wanted * options.chunk_frames, min((wanted + 1) * options.chunk_frames, count))
            known = wanted in self._chunks  # reinserting keeps the chunks in least-recently-used order
            self._chunks[wanted] = self._chunks.pop(wanted) if known else self._reader.submit(self._read_small, indices)
        while len(self._chunks) > options.max_cached_chunks:
            self._chunks.pop(next(iter(self._chunks))).cancel()
        return self._chunks[chunk].result()[index % options.chunk_frames]

    def _read_small(self, indices: Indices) -> list[np.ndarray]:
        return list(self.previews(indices))


def open_original(run: FittedRun, moved_to: SourceSpec | None, notes: list[str]) -> Original | None:
    """Reopen the run's source, or its copy at `moved_to`. Return None if the source is gone."""
    return Original(recording, notes) if (recording := reopen_source(run, moved_to)) else None
