"""What the stages of one window share."""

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
from endo4d.estimate.supplied import Supplied
from endo4d.estimate.tracks.paths import Paths


@dataclass(frozen=True, eq=False)
class Context:
    options: ReadOptions = field(default_factory=ReadOptions)
    supplied: Supplied = field(default_factory=Supplied)
    networks: Networks = field(default_factory=Networks)
    """Shared with the other windows of the fit."""
    tool_prompts: Sequence[HandedPrompt] = ()
    """From the neighbouring windows."""
    corrects_depth: bool = True
    """Whether the right eye may change depth that was given."""

    @cached_property
    def flow(self) -> FlowEstimator:
        """Every stage asks this one."""
        return FlowOfTracks(DisFlow() if self.supplied.flow is None else SuppliedFlow(self.supplied.flow))

    def paths_of(self, clip: DecodedClip) -> Paths | None:
        """Return the tracks that were found with this clip's masks, if any were."""
        return next((paths for tissue, paths in self._paths if tissue is clip.tissue), None)

    def keep_paths(self, clip: DecodedClip, paths: Paths) -> None:
        """Keep them for the later stages, in the place of any others."""
        self._paths[:] = [(clip.tissue, paths)]

    def forget(self) -> None:
        """Free the flow and the tracks that were kept."""
        self.flow.forget()
        self._paths.clear()

    @cached_property
    def _paths(self) -> list[tuple[np.ndarray, Paths]]:
        return []
