"""Screens each live frame, and finds its flow from the last usable one or a shot change. The live engine calls it."""

from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.live.options import LIVE_ESTIMATION
from endo4d.estimate.screening.appearance import (
    COVERED,
    NO_TISSUE,
    Thumbnail,
    classify_faults,
    correlate_along_flow,
    estimate_feature_motion,
    make_thumbnail,
    measure_appearance,
)
from endo4d.estimate.screening.lights import KnownLights, compute_chromaticity
from endo4d.estimate.screening.options import SCREENING
from endo4d.imaging.broad import has_same_broad_shapes, to_broad
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import Flow, compute_optical_flow, resize_flow
from endo4d.imaging.sampling import downsample, limit_size, pixel_grid, warp
from endo4d.shared_options import SHARED


@dataclass(frozen=True, eq=False)
class LiveImage:
    """A live frame at the two sizes that screening and flow need."""

    color: RgbImage
    """The image, at the tracking size."""
    thumbnail: Thumbnail

    @classmethod
    def of(cls, color: RgbImage) -> "LiveImage":
        """Make the thumbnail of an image that is at the tracking size."""
        return cls(
            color, make_thumbnail(downsample(color, *limit_size(color.shape, SCREENING.appearance.thumbnail_side_px)))
        )


class LiveScreener:
    """Judges each frame against the last good ones, as a fit judges it against those of the whole recording."""

    def __init__(self) -> None:
        self._references: deque[tuple[float, ...]] = deque(maxlen=LIVE_ESTIMATION.screening.reference_frames)
        self._count, self._lights, self._last_was_white = 0, KnownLights(), False
        self._last_white: Thumbnail | None = None
        """The last good frame that plainly showed tissue under white light."""

    def fault(self, image: LiveImage) -> str:
        """Return why the frame cannot be used, or an empty string if it can."""
        options = LIVE_ESTIMATION.screening
        appearance = brightness, detail, *_ = measure_appearance(image.thumbnail)
        if brightness < SHARED.dark_levels or detail < options.min_detail_levels:
            return COVERED
        fault = classify_faults(np.array([*self._references, appearance]))[-1]
        if fault in ("", NO_TISSUE):
            fault = self._allow_for_light(image.thumbnail, appearance.red, fault)
        if not fault:
            if self._count < options.reference_interval_frames or self._count % options.reference_interval_frames == 0:
                self._references.append(appearance)
            self._count += 1
        return str(fault)

    def _allow_for_light(self, image: Thumbnail, red: float, fault: str) -> str:
        """Return `fault`, or an empty string if the frame shows tissue under a light other than white."""
        follows_white, self._last_was_white = (
            self._last_was_white,
            not fault and red > self._lights.options.min_red_fraction,
        )
        if self._last_was_white:
            self._last_white = image
            return fault
        # The first frame under the other light may be just red enough to pass, and later ones not.
        if (
            not self._lights.explains(chroma := compute_chromaticity(image))
            and self._last_white is not None
            and (fault or follows_white)
        ):
            self._lights.learn(self._last_white, image)
        return "" if self._lights.explains(chroma) else fault


def estimate_step(first: LiveImage, second: LiveImage) -> FrameStep | None:
    """Return the flow between two frames, or None if they show different things.

    It tries the fastest DIS flow, then a better one, then flow on tiny copies that show only broad shapes, and last a
    transform from SIFT matches.
    """
    before, after, thumbnails = first.color, second.color, (first.thumbnail, second.thumbnail)

    def correlation(flow: Flow) -> float:
        return correlate_along_flow(
            *thumbnails,
            make_thumbnail(resize_flow(flow, *limit_size(flow.shape, SCREENING.appearance.thumbnail_side_px))),
        )

    if (
        correlation(flow := compute_optical_flow(before, after, "rough"))
        > LIVE_ESTIMATION.screening.min_rough_correlation
    ):
        return FrameStep(flow)
    if correlation(flow := compute_optical_flow(before, after, "quick")) > SCREENING.appearance.min_step_correlation:
        return FrameStep(flow)
    pixels = pixel_grid(*flow.shape[1::-1])
    if has_same_broad_shapes(*map(to_broad, thumbnails)):
        return FrameStep(
            resize_flow(compute_optical_flow(to_broad(before), to_broad(after), "broad"), *flow.shape[1::-1])
        )
    if (motion := estimate_feature_motion(before, after)) is None:
        return None
    jump = cv2.transform(pixels, motion) - pixels
    residual = compute_optical_flow(before, warp(after, jump), "quick")
    return FrameStep(residual + warp(jump, residual))
