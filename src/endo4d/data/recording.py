"""A source of any length: opened, but decoded only a part at a time."""

import hashlib
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int, UInt8

from endo4d.data.footage import Footage
from endo4d.data.images import Indices
from endo4d.data.load import full_colors, load, tissue_maps
from endo4d.data.options import ReadOptions
from endo4d.data.source import Named, Source, find_footage, named_failures, open_source, phantom_of


class Recording:
    def __init__(self, source: Named, options: ReadOptions) -> None:
        self.name, self.options, self.warnings = str(source), options, list[str]()
        self._footage: Footage | None = None
        if phantom_of(source):
            self._phantom = clip = open_source(source, options).clip
            self.frames, self.seconds, self.lens, self.poses = (
                clip.frames,
                clip.seconds,
                clip.lens,
                clip.world_from_camera,
            )
            self.working_size = clip.lens.width, clip.lens.height
            return
        with named_failures(source):
            self._footage = footage = find_footage(source, options, self.warnings)
        self.frames, self.lens = footage.pictures.positions, footage.view.camera
        self.seconds = self.frames / options.fps if options.fps else footage.pictures.seconds
        self.poses = footage.poses.world_from_camera if footage.poses else np.eye(4)[None]
        """As stored; one identity if there are none."""
        self.working_size = options.working_size(*footage.pictures.size)

    @property
    def pose_axes_are_open(self) -> bool:
        """Whether only the pictures can tell them."""
        return bool(self._footage and self._footage.poses and not (self._footage.poses.axes or self.options.pose_axes))

    def part(self, frames: Int[np.ndarray, " frame"]) -> Source:
        """Decoded. `frames` are rising positions in the source."""
        if not self._footage:
            return Source(self._phantom.select(np.isin(self.frames, frames)), None)
        with named_failures(self.name):
            footage = self._footage.only(self.frames.searchsorted(frames))
            is_part = len(frames) < len(self.frames)
            return Source(load(footage, self.options, self.warnings[:], is_part=is_part), footage)

    def digest(self, of_pictures: str) -> str:
        """With the lens, poses, masks and depth, which it reads through."""
        lens = self.lens
        numbers = np.round(np.append(self.poses, (lens.fx, lens.fy, lens.cx, lens.cy)), 6) + 0.0
        digest = hashlib.sha256(of_pictures.encode() + numbers.tobytes())
        footage = self._footage
        with named_failures(self.name):
            for layer in filter(None, (footage.masks, footage.depth, footage.prior) if footage else ()):
                for values in layer.read(range(len(self.frames))):
                    digest.update(values.tobytes())
        return digest.hexdigest()

    def colors(self, indices: Indices) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
        """The pinhole left eye, at the source's size."""
        with named_failures(self.name):
            yield from full_colors(self._footage, indices) if self._footage else self._phantom.color[list(indices)]

    def has_tissue(self, indices: Indices) -> Bool[np.ndarray, " n"]:
        """By the source's masks, if it has any."""
        if not (self._footage and self._footage.masks):
            return np.ones(len(indices), bool)
        with named_failures(self.name):
            maps = tissue_maps(self._footage.masks, self._footage.view, indices, self.working_size)
            return np.array([tissue.any() for tissue in maps])
