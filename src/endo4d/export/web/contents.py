"""A run's frames as the data that the page plays."""

import json
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from endo4d.backends.gaussians import MEAN
from endo4d.estimate.tracks.states import LOST, SEEN
from endo4d.export.side_view import SideView
from endo4d.export.track_file import name_cell
from endo4d.export.web.anchors import coded_deviations, coded_handover
from endo4d.export.web.coding import Coded, coded_bits
from endo4d.export.web.gaussians import PageGaussians, Trial
from endo4d.export.web.nodes import PageNodes
from endo4d.export.web.strains import coded_strains
from endo4d.measurement.evidence import NEVER, Visibility
from endo4d.measurement.material import REACH
from endo4d.measurement.tracking import TrackedPoints
from endo4d.measurement.uncertainty import Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window

SIDE_DEGREES = 20
WANTED_PSNR = 38.0
"""The page's images are made as coarse as leaves them this close to the run's, from the endoscope and from the side."""
_ROUNDS, _NEAR_ENOUGH, _DB_PER_OCTAVE = 5, 0.4, 4.0
_KEY_EVERY, _MOST_KEYS = 8, 16
_MOST_SQUEEZE = 2.0
_COARSEST_MM = 0.1  # where pixels are larger, lengths are kept as if they were not


@dataclass(frozen=True, eq=False)
class CodedWindow:
    data: Coded
    psnr: float
    """Of its worst trial."""
    strains: Float[np.ndarray, " some"]


class PageContents:
    def __init__(self, run: FittedRun, frames: list[float], reference: float | None) -> None:
        self._run, self._frames, self._reference = run, frames, reference
        self.visibility, self.uncertainty, self._side = Visibility(run), Uncertainty(run), SideView(run, SIDE_DEGREES)
        self._shares = [run.shares(frame, run.camera(frame)) for frame in frames]
        slots: dict[Window, set[float]] = {}
        for frame, shares in zip(frames, self._shares, strict=True):
            for window, _, _ in shares:
                slots.setdefault(window, set()).add(frame)
        self._handovers: dict[Window, dict[str, Coded]] = {}
        for index in range(run.window_index(frames[0]), run.window_index(frames[-1])):
            (before, after), seam = run.windows[index : index + 2], run.seams[index].frame
            if before.stretch == after.stretch:
                for giver, taker, way in (before, after, "next"), (after, before, "previous"):
                    slots.setdefault(giver, set()).add(seam)
                    self._handovers.setdefault(giver, {})[way] = coded_handover(run, giver, taker, seam)
        self._drawn = {window: sorted(slots[window]) for window in run.windows if window in slots}
        self.windows = list(self._drawn)

    def frames(self) -> list[Coded]:
        """Each one's `parts` are the windows that draw it: its own, and near a seam the other."""
        return [
            {
                "number": frame,
                "gap": (gap := self._run.gap_at(frame)) and gap.reason,
                "pivot": self._side.distance(frame),
                "depthError": shares[0][0].record.depth_error,
                "parts": [
                    {
                        "window": self.windows.index(window),
                        "slot": self._drawn[window].index(frame),
                        "share": share,
                        "pose": camera.world_from_camera.T.ravel().tolist(),
                    }
                    for window, camera, share in shares
                ],
            }
            for frame, shares in zip(self._frames, self._shares, strict=True)
        ]

    def window(self, window: Window, room: float) -> CodedWindow:
        """It is made coarser than `WANTED_PSNR` only to fit in `room` bytes."""
        run, frames = self._run, self._drawn[window]
        times, pixel = [window.model_time(frame) for frame in frames], self._pixel(window)
        own = [frame for frame in frames if run.window_at(frame) is window]
        keys = _key_views(run, own)
        nodes = PageNodes(window, times, pixel)
        gaussians = PageGaussians(window.scene, nodes, times, self._trials(window), pixel)
        data = self._evidence(window, gaussians) | {
            "frames": frames,
            "nodes": nodes.coded(),
            "deviations": coded_deviations(run, window, frames, self.uncertainty) if own else None,
            "handovers": self._handovers.get(window, {}),
            "reach": REACH * window.scene.extent,
        }
        strains, reference = np.empty(0), self._reference_of(window)
        if own and run.window_at(reference).stretch == window.stretch and not run.record.is_imported:
            coded, strains = coded_strains(keys, [*own, reference], gaussians, self.visibility, self.uncertainty)
            data["strain"] = coded | {"firstSlot": frames.index(own[0]), "reference": reference}
        coarseness = _coarsest(gaussians)
        whole, coarsest = data | gaussians.coded(coarseness), _MOST_SQUEEZE * coarseness
        while len(json.dumps(whole)) > room and coarseness < coarsest:
            coarseness *= 1.3
            whole = data | gaussians.coded(coarseness)
        return CodedWindow(whole, gaussians.worst_psnr(coarseness), strains.ravel()[::7])

    def points(self, tracked: TrackedPoints) -> list[Coded]:
        """With the very paths and deviations that `track` gives."""
        run, frames = self._run, np.array(self._frames, float)
        paths, lost = tracked.material.at(frames), tracked.material.lost(frames)
        states = np.stack([self.visibility.state(now, frame) for now, frame in zip(paths, frames, strict=True)])
        evidence = Visibility.evidence_given(np.where(lost, LOST, states), (tracked.evidence != NEVER).any(0))
        spread = self.uncertainty.spread(tracked.material, frames, paths) if self.uncertainty.is_known else None
        digits = 3 - int(np.floor(np.log10(run.windows[0].extent / 100)))
        return [
            {
                "name": name,
                "cell": name_cell(name),
                "group": group,
                "frame": tracked.points.frames[k],
                "pixel": tracked.points.pixels[k].tolist(),
                "path": paths[:, k].round(digits).tolist(),
                "evidence": evidence[:, k].tolist(),
                "lost": lost[:, k].astype(int).tolist(),
                "deviations": spread and np.stack([spread.across[:, k], spread.along[:, k]], 1).round(digits).tolist(),
            }
            for k, (name, group) in enumerate(zip(tracked.points.names, tracked.points.groups, strict=True))
        ]

    def _trials(self, window: Window) -> list[Trial]:
        run, frames = self._run, self._drawn[window]
        own = [k for k, frame in enumerate(frames) if run.window_at(frame) is window and not run.gap_at(frame)]
        slots = own or range(len(frames))
        return [
            Trial(slot, run.as_fitted(camera(frames[slot])))
            for slot in dict.fromkeys(slots[round(share * (len(slots) - 1))] for share in (0.5, 0, 1))
            for camera in (run.camera, self._side.camera)
        ]

    def _pixel(self, window: Window) -> float:
        """The length of one on near tissue."""
        frame = window.frames[len(window.frames) // 2]
        camera = self._run.as_fitted(self._run.camera(frame))
        depths = camera.project(window.scene.rows_at(window.model_time(frame))[:, MEAN].numpy())[1]
        near = np.percentile(depths[depths > 0], 10) if (depths > 0).any() else window.scene.extent
        return min(float(near) / camera.fx, _COARSEST_MM if self._run.has_scale else np.inf)

    def _evidence(self, window: Window, gaussians: PageGaussians) -> Coded:
        seen = [
            self.visibility.state(window.scene.rows_at(window.model_time(frame))[:, MEAN].numpy(), frame) == SEEN
            for frame in self._drawn[window]
        ]
        ever = self.visibility.ever_seen(window)
        return {"seen": coded_bits(np.stack(seen)[:, gaussians.order]), "ever": coded_bits(ever[None, gaussians.order])}

    def _reference_of(self, window: Window) -> float:
        """By default, the page's first fitted frame in the window's shot."""
        run = self._run
        if self._reference is not None:
            return self._reference
        shot = [frame for frame in self._frames if run.window_at(frame).stretch == window.stretch]
        return next((frame for frame in shot if not run.gap_at(frame)), shot[0])


def _key_views(run: FittedRun, frames: list[float]) -> list[VisibleSurface]:
    """Enough to show all the tissue of these frames."""
    fitted = [frame for frame in frames if not run.gap_at(frame)] or frames
    keys = np.linspace(0, len(fitted) - 1, min(-(-len(fitted) // _KEY_EVERY) + bool(fitted), _MOST_KEYS))
    return [VisibleSurface(run, fitted[key]) for key in np.unique(keys.round().astype(int))]


def _coarsest(gaussians: PageGaussians) -> float:
    """The coarseness that just gives `WANTED_PSNR`, or else the best that was tried."""
    tried, coarseness = {}, 0.7
    for _ in range(_ROUNDS):
        tried[coarseness] = psnr = gaussians.worst_psnr(coarseness)
        if 0 <= psnr - WANTED_PSNR < _NEAR_ENOUGH:
            break
        coarseness = float(
            np.clip(coarseness * 2 ** ((psnr - WANTED_PSNR - _NEAR_ENOUGH / 2) / _DB_PER_OCTAVE), 0.05, 2)
        )
    return max((each for each, psnr in tried.items() if psnr >= WANTED_PSNR), default=min(tried))
