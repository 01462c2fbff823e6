"""How a frame follows the last usable one, if it does."""

from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.screening.lights import Lights, chroma_of
from endo4d.estimate.screening.looks import (
    COVERED,
    NO_TISSUE,
    THUMBNAIL_SIDE,
    UNLIKE,
    Thumbnail,
    faults_of,
    likeness_along,
    look_of,
    motion_of_features,
    thumbnail,
)
from endo4d.imaging.broad import share_shapes, to_broad
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import Flow, optical_flow, resize_flow
from endo4d.imaging.sampling import pixel_grid, reduced, size_within, warp

_LOOKS, _LOOK_EVERY = 64, 4
_BLACK, _BLANK = 12, 0.05  # grey levels of brightness and of detail, for when no good frame is known yet
_PLAINLY_ALIKE = 0.65  # a correlation; below it, better flow is worth its time


@dataclass(frozen=True, eq=False)
class Glimpse:
    color: RgbImage
    """At the tracking size."""
    thumbnail: Thumbnail

    @classmethod
    def of(cls, color: RgbImage) -> "Glimpse":
        return cls(color, thumbnail(reduced(color, *size_within(color.shape, THUMBNAIL_SIDE))))


class Screen:
    """Judges each frame against the last good ones, as a fit judges it against the whole recording's."""

    def __init__(self) -> None:
        self._good: deque[tuple[float, ...]] = deque(maxlen=_LOOKS)
        self._count, self._lights, self._last_was_white = 0, Lights(), False
        self._white: Thumbnail | None = None
        """The last good frame that plainly showed tissue under white light."""

    def fault(self, glimpse: Glimpse) -> str:
        """Why it cannot be used; empty if it can."""
        look = brightness, detail, *_ = look_of(glimpse.thumbnail)
        if brightness < _BLACK or detail < _BLANK:
            return COVERED
        fault = faults_of(np.array([*self._good, look]))[-1]
        if fault in ("", NO_TISSUE):
            fault = self._allow_for_light(glimpse.thumbnail, look.red, fault)
        if not fault:
            if self._count < _LOOK_EVERY or self._count % _LOOK_EVERY == 0:
                self._good.append(look)
            self._count += 1
        return str(fault)

    def _allow_for_light(self, image: Thumbnail, red: float, fault: str) -> str:
        """Return `fault`, unless the frame shows tissue under another light."""
        follows_white, self._last_was_white = (
            self._last_was_white,
            not fault and red > self._lights.options.min_red_share,
        )
        if self._last_was_white:
            self._white = image
            return fault
        # The first frame under the other light may be just red enough to pass, and later ones not.
        if (
            not self._lights.explains(chroma := chroma_of(image))
            and self._white is not None
            and (fault or follows_white)
        ):
            self._lights.learn(self._white, image)
        return "" if self._lights.explains(chroma) else fault


def step_to(first: Glimpse, second: Glimpse) -> FrameStep | None:
    """None if the two show different things."""
    before, after, ends = first.color, second.color, (first.thumbnail, second.thumbnail)

    def likeness(flow: Flow) -> float:
        return likeness_along(*ends, thumbnail(resize_flow(flow, *size_within(flow.shape, THUMBNAIL_SIDE))))

    if likeness(flow := optical_flow(before, after, "rough")) > _PLAINLY_ALIKE:
        return FrameStep(flow)
    if likeness(flow := optical_flow(before, after, "quick")) > UNLIKE:
        return FrameStep(flow)
    pixels = pixel_grid(*flow.shape[1::-1])
    if share_shapes(*map(to_broad, ends)):
        return FrameStep(resize_flow(optical_flow(to_broad(before), to_broad(after), "broad"), *flow.shape[1::-1]))
    if (motion := motion_of_features(before, after)) is None:
        return None
    leap = cv2.transform(pixels, motion) - pixels
    rest = optical_flow(before, warp(after, leap), "quick")
    return FrameStep(rest + warp(leap, rest))
