"""Turns a run's frames, windows and tracked points into the data that `page.py` embeds and the player reads."""

import json
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from endo4d.backends.gaussians import MEAN
from endo4d.estimate.tracks.states import LOST, SEEN
from endo4d.export.side_view import SideView
from endo4d.export.track_file import format_name_cell
from endo4d.export.web.coding import Coded, encode_bits
from endo4d.export.web.gaussians import PageGaussians, PageTestView
from endo4d.export.web.nodes import PageNodes
from endo4d.export.web.options import WEB_PAGE
from endo4d.export.web.strains import encode_strains
from endo4d.export.web.tracking import encode_handover, encode_track_stds
from endo4d.measurement.evidence import NEVER_SEEN, Visibility
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.tracking import TrackedPoints
from endo4d.measurement.uncertainty import Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window


@dataclass(frozen=True, eq=False)
class CodedWindow:
    """One window's data for the page, with what the page's writer needs to know of it."""

    data: Coded
    psnr: float
    """The PSNR in dB of its worst test view against the run's own render."""
    strains: Float[np.ndarray, " some"]
    """A sample of its strains that exceed their error bars, from which the page's colour scale is set."""


class PageContents:
    """Encodes the part of a run that draws these frames.

    Each window is stored at the frames that it helps to draw, and at its seams. A slot is an index into those.
    Coarseness is one factor on a window's quantisation steps, which trades PSNR in a few test views for size.
    """

    def __init__(self, run: FittedRun, frames: list[float], reference: float | None) -> None:
        self._run, self._frames, self._reference = run, frames, reference
        self.visibility, self.uncertainty, self._side = (
            Visibility(run),
            Uncertainty(run),
            SideView(run, WEB_PAGE.quality.side_view_deg),
        )
        self._blends = [run.blend_windows(frame, run.camera(frame)) for frame in frames]
        slots: dict[Window, set[float]] = {}
        for frame, blend in zip(frames, self._blends, strict=True):
            for window, _, _ in blend:
                slots.setdefault(window, set()).add(frame)
        self._handovers: dict[Window, dict[str, Coded]] = {}
        for index in range(run.window_index(frames[0]), run.window_index(frames[-1])):
            (before, after), seam = run.windows[index : index + 2], run.seams[index].frame
            if before.shot == after.shot:
                for source, target, direction in (before, after, "next"), (after, before, "previous"):
                    slots.setdefault(source, set()).add(seam)
                    self._handovers.setdefault(source, {})[direction] = encode_handover(run, source, target, seam)
        self._slot_frames = {window: sorted(slots[window]) for window in run.windows if window in slots}
        self.windows = list(self._slot_frames)

    def encode_frames(self) -> list[Coded]:
        """Return each frame's data. Its "parts" are the windows that draw it: its own, and near a seam the other."""
        return [
            {
                "number": frame,
                "gap": (gap := self._run.gap_at(frame)) and gap.reason,
                "pivot": self._side.distance(frame),
                "depthError": blend[0][0].record.depth_error,
                "parts": [
                    {
                        "window": self.windows.index(window),
                        "slot": self._slot_frames[window].index(frame),
                        "share": weight,
                        "pose": camera.world_from_camera.T.ravel().tolist(),
                    }
                    for window, camera, weight in blend
                ],
            }
            for frame, blend in zip(self._frames, self._blends, strict=True)
        ]

    def encode_window(self, window: Window, max_bytes: float) -> CodedWindow:
        """Return the window's data. It is coded more coarsely than the target PSNR only to fit in `max_bytes`."""
        run, frames = self._run, self._slot_frames[window]
        times, pixel = [window.model_time(frame) for frame in frames], self._measure_pixel_size(window)
        own_frames = [frame for frame in frames if run.window_at(frame) is window]
        keyframes = _choose_keyframes(run, own_frames)
        nodes = PageNodes(window, times, pixel)
        gaussians = PageGaussians(window.scene, nodes, times, self._choose_test_views(window), pixel)
        data = self._encode_visibility(window, gaussians) | {
            "frames": frames,
            "nodes": nodes.encode(),
            "deviations": encode_track_stds(run, window, frames, self.uncertainty) if own_frames else None,
            "handovers": self._handovers.get(window, {}),
            "reach": MEASUREMENT.binding.max_distance_fraction * window.scene.extent,
        }
        strains, reference = np.empty(0), self._choose_reference(window)
        if own_frames and run.window_at(reference).shot == window.shot and not run.record.is_imported:
            coded, strains = encode_strains(
                keyframes, [*own_frames, reference], gaussians, self.visibility, self.uncertainty
            )
            data["strain"] = coded | {"firstSlot": frames.index(own_frames[0]), "reference": reference}
        coarseness = _search_coarseness(gaussians)
        encoded, max_coarseness = (
            data | gaussians.encode(coarseness),
            WEB_PAGE.quality.max_extra_coarseness * coarseness,
        )
        while len(json.dumps(encoded)) > max_bytes and coarseness < max_coarseness:
            coarseness *= 1.3
            encoded = data | gaussians.encode(coarseness)
        return CodedWindow(encoded, gaussians.measure_worst_psnr(coarseness), strains.ravel()[::7])

    def encode_points(self, tracked: TrackedPoints) -> list[Coded]:
        """Return the user's points, with exactly the paths and standard deviations that `track` gives."""
        run, frames = self._run, np.array(self._frames, float)
        paths, lost = tracked.material.at(frames), tracked.material.lost(frames)
        states = np.stack([self.visibility.state(now, frame) for now, frame in zip(paths, frames, strict=True)])
        evidence = Visibility.evidence_given(np.where(lost, LOST, states), (tracked.evidence != NEVER_SEEN).any(0))
        spread = self.uncertainty.compute_stds(tracked.material, frames, paths) if self.uncertainty.is_known else None
        digits = 3 - int(np.floor(np.log10(run.windows[0].extent / 100)))
        return [
            {
                "name": name,
                "cell": format_name_cell(name),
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

    def _choose_test_views(self, window: Window) -> list[PageTestView]:
        """Return the test views: the middle, first and last frames, each from the endoscope and from the side."""
        run, frames = self._run, self._slot_frames[window]
        own = [k for k, frame in enumerate(frames) if run.window_at(frame) is window and not run.gap_at(frame)]
        slots = own or range(len(frames))
        return [
            PageTestView(slot, run.as_fitted(camera(frames[slot])))
            for slot in dict.fromkeys(slots[round(fraction * (len(slots) - 1))] for fraction in (0.5, 0, 1))
            for camera in (run.camera, self._side.camera)
        ]

    def _measure_pixel_size(self, window: Window) -> float:
        """Return the length of one pixel on near tissue, which is the unit of the quantisation steps."""
        frame = window.frames[len(window.frames) // 2]
        camera = self._run.as_fitted(self._run.camera(frame))
        depths = camera.project(window.scene.rows_at(window.model_time(frame))[:, MEAN].numpy())[1]
        near = np.percentile(depths[depths > 0], 10) if (depths > 0).any() else window.scene.extent
        return min(float(near) / camera.fx, WEB_PAGE.quantisation.max_pixel_mm if self._run.has_scale else np.inf)

    def _encode_visibility(self, window: Window, gaussians: PageGaussians) -> Coded:
        """Return which Gaussians are seen in each slot, and which are ever seen."""
        seen = [
            self.visibility.state(window.scene.rows_at(window.model_time(frame))[:, MEAN].numpy(), frame) == SEEN
            for frame in self._slot_frames[window]
        ]
        ever = self.visibility.ever_seen(window)
        return {
            "seen": encode_bits(np.stack(seen)[:, gaussians.order]),
            "ever": encode_bits(ever[None, gaussians.order]),
        }

    def _choose_reference(self, window: Window) -> float:
        """Return the reference frame of strain, which by default is the page's first fitted frame in this shot."""
        run = self._run
        if self._reference is not None:
            return self._reference
        shot = [frame for frame in self._frames if run.window_at(frame).shot == window.shot]
        return next((frame for frame in shot if not run.gap_at(frame)), shot[0])


def _choose_keyframes(run: FittedRun, frames: list[float]) -> list[VisibleSurface]:
    """Return the surfaces of evenly spaced keyframes, enough to show all the tissue of these frames."""
    fitted = [frame for frame in frames if not run.gap_at(frame)] or frames
    indices = np.linspace(
        0,
        len(fitted) - 1,
        min(-(-len(fitted) // WEB_PAGE.strain.keyframe_interval_frames) + bool(fitted), WEB_PAGE.strain.max_keyframes),
    )
    return [VisibleSurface(run, fitted[index]) for index in np.unique(indices.round().astype(int))]


def _search_coarseness(gaussians: PageGaussians) -> float:
    """Return the greatest coarseness found that meets the target PSNR, or else the finest that was tried."""
    options = WEB_PAGE.quality
    tried, coarseness = {}, 0.7
    for _ in range(options.max_iterations):
        tried[coarseness] = psnr = gaussians.measure_worst_psnr(coarseness)
        if 0 <= psnr - options.target_psnr_db < options.psnr_tolerance_db:
            break
        coarseness = float(
            np.clip(
                coarseness
                * 2 ** ((psnr - options.target_psnr_db - options.psnr_tolerance_db / 2) / options.db_per_octave),
                0.05,
                2,
            )
        )
    return max((each for each, psnr in tried.items() if psnr >= options.target_psnr_db), default=min(tried))
