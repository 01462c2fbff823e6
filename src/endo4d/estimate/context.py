"""The options, user-supplied estimators and caches that every estimation stage of one window receives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.data.options import ReadOptions
from endo4d.estimate.flow.dis import DisFlow
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.flow.supplied import FlowOfTracks, SuppliedFlow
from endo4d.estimate.masks.prompts import HandedPrompt
from endo4d.estimate.networks import Networks
from endo4d.estimate.supplied import SuppliedStages
from endo4d.estimate.tracks.paths import PixelTracks


@dataclass(frozen=True, eq=False)
class Context:
    """The state that the estimation stages of one window share."""

    options: ReadOptions = field(default_factory=ReadOptions)
    supplied: SuppliedStages = field(default_factory=SuppliedStages)
    networks: Networks = field(default_factory=Networks)
    """The cache of pretrained networks, which the other windows of the fit share too."""
    tool_prompts: Sequence[HandedPrompt] = ()
    """Prompts for tool segmentation, handed over by the neighbouring windows."""
    corrects_depth: bool = True
    """Whether stereo matching may correct the source's own depth."""

    @cached_property
    def flow(self) -> FlowEstimator:
        """The optical flow estimator that all stages use, so that they share its cache."""
        return FlowOfTracks(DisFlow() if self.supplied.flow is None else SuppliedFlow(self.supplied.flow))

    def get_tracks(self, clip: DecodedClip) -> PixelTracks | None:
        """Return the cached 2D tracks, if they were found with this clip's masks."""
        return next((tracks for tissue, tracks in self._cached_tracks if tissue is clip.tissue), None)

    def cache_tracks(self, clip: DecodedClip, tracks: PixelTracks) -> None:
        """Cache the clip's 2D tracks for later stages, replacing any others."""
        self._cached_tracks[:] = [(clip.tissue, tracks)]

    def forget(self) -> None:
        """Free the cached flow and tracks."""
        self.flow.forget()
        self._cached_tracks.clear()

    @cached_property
    def _cached_tracks(self) -> list[tuple[np.ndarray, PixelTracks]]:
        return []
