"""Draw the timeline of `endo4d inspect`: a bar of the windows and gaps, above thumbnails from the whole recording."""

import numpy as np

from endo4d.data.recording import Recording
from endo4d.evaluation.timeline import FitTimeline
from endo4d.imaging.legends import RgbImage, add_label
from endo4d.imaging.sampling import resize
from endo4d.pipeline.windows import Frames

_COLUMNS = 8
_MAX_ROWS = 6
_LANE_HEIGHT_PX = 22
_BORDER_PX = 3
_LETTER_WIDTH_PX = 8
_WINDOW_COLORS = (70, 130, 220), (60, 180, 170)
_GAP_COLOR = 240, 150, 30
_MARK_COLOR = 255, 255, 255
_BACKGROUND_GREY = 24


def draw_timeline_sheet(recording: Recording, timeline: FitTimeline, width: int, fit_time: str) -> RgbImage:
    """Return the picture, `width` pixels wide. `fit_time` is the estimated time of the fit, in words."""
    shown, side = _choose_thumbnails(timeline), width // _COLUMNS
    size = (
        side - 2 * _BORDER_PX,
        max(min(side * recording.lens.height // recording.lens.width, 2 * side), 2 * _LANE_HEIGHT_PX),
    )
    tiles = [
        _draw_tile(resize(color, *size), frame, timeline)
        for frame, color in zip(shown, recording.colors(timeline.frames.searchsorted(shown).tolist()), strict=True)
    ]
    rows = [np.hstack(tiles[start : start + _COLUMNS]) for start in range(0, len(tiles), _COLUMNS)]
    rows = [np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0)), constant_values=_BACKGROUND_GREY) for row in rows]
    legend = "Blue and green: windows. Orange: gaps. White lines: shot changes. Ticks: the frames below."
    lines = [f"{timeline.facts()['Recording']}. Fit time: {fit_time}.", legend]
    return np.vstack(
        [*(add_label(_make_blank_lane(width), line) for line in lines), _draw_bar(timeline, shown, width), *rows]
    )


def _choose_thumbnails(timeline: FitTimeline) -> Frames:
    """Choose frames by farthest-point sampling: first among the middles of windows and gaps, then among all."""
    frames = timeline.frames
    middles = [int(frames.searchsorted(window[len(window) // 2])) for window in timeline.windows]
    middles += [int(frames.searchsorted([gap.start, gap.stop]).sum() - 1) // 2 for gap in timeline.gaps]
    count = min(_COLUMNS * min(2 + len(middles) // _COLUMNS, _MAX_ROWS), len(frames))
    chosen = {0, len(frames) - 1}
    for candidates in np.array(middles), np.arange(len(frames)):
        while len(chosen) < count and (distances := np.abs(candidates[:, None] - np.array([*chosen])).min(1)).any():
            chosen.add(int(candidates[distances.argmax()]))
    return frames[sorted(chosen)]


def _draw_tile(image: RgbImage, frame: int, timeline: FitTimeline) -> RgbImage:
    """Frame a thumbnail in the colour of its window or gap, and label it."""
    if gap := next((gap for gap in timeline.gaps if gap.start <= frame < gap.stop), None):
        color, words = _GAP_COLOR, gap.reason.split(",")[0]
    else:
        index = next(index for index, window in enumerate(timeline.windows) if frame <= window[-1])
        color, words = _WINDOW_COLORS[index % 2], f"window {index + 1}"
    image = add_label(image, f"frame {frame}  {timeline.clock(frame)}".strip())
    tile = np.full((len(image) + 2 * _BORDER_PX + _LANE_HEIGHT_PX, image.shape[1] + 2 * _BORDER_PX, 3), color, np.uint8)
    tile[_BORDER_PX : _BORDER_PX + len(image), _BORDER_PX:-_BORDER_PX] = image
    tile[-_LANE_HEIGHT_PX:, _BORDER_PX:-_BORDER_PX] = add_label(tile[-_LANE_HEIGHT_PX:, _BORDER_PX:-_BORDER_PX], words)
    return tile


def _draw_bar(timeline: FitTimeline, shown: Frames, width: int) -> RgbImage:
    """Draw windows alternately in two lanes, which shows their overlaps, gaps in a third, and ticks in a fourth."""
    frames, lanes = timeline.frames, [_make_blank_lane(width) for _ in range(4)]

    def to_column(frame: int) -> int:
        return int(frames.searchsorted(frame)) * width // len(frames)

    def draw(lane: int, start: int, stop: int, color: tuple[int, ...], *labels: str) -> None:
        block = lanes[lane][:-2, to_column(start) : max(to_column(stop), to_column(start) + 2)]
        block[:] = color
        if label := next((each for each in labels if _LETTER_WIDTH_PX * len(each) + 4 <= block.shape[1]), None):
            block[:] = add_label(block, label)

    for index, window in enumerate(timeline.windows):
        labels = f"{index + 1}: frames {window[0]} to {window[-1]}", str(index + 1)
        draw(index % 2, window[0], window[-1] + 1, _WINDOW_COLORS[index % 2], *labels)
    for gap in timeline.gaps:
        draw(2, gap.start, gap.stop, _GAP_COLOR, str(gap), gap.reason, f"{gap.start}:{gap.stop}")
    for frame in shown:
        lanes[3][: _LANE_HEIGHT_PX // 2, to_column(frame)] = _MARK_COLOR
    bar = np.vstack(lanes)
    for frame in timeline.shot_changes:
        bar[: 3 * _LANE_HEIGHT_PX, to_column(frame) : to_column(frame) + 2] = _MARK_COLOR
    return bar


def _make_blank_lane(width: int) -> RgbImage:
    return np.full((_LANE_HEIGHT_PX, width, 3), _BACKGROUND_GREY, np.uint8)
