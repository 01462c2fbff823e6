"""A timeline as a picture: a bar of its windows and gaps, over frames from all of it."""

import numpy as np

from endo4d.data.recording import Recording
from endo4d.evaluation.timeline import FitTimeline
from endo4d.imaging.legends import RgbImage, labelled
from endo4d.imaging.sampling import resize
from endo4d.pipeline.windows import Frames

_ACROSS, _MOST_ROWS = 8, 6
_LANE, _BORDER, _LETTER = 22, 3, 8  # pixels
_WINDOWS, _GAP, _SHOT_CHANGE, _PAPER = ((70, 130, 220), (60, 180, 170)), (240, 150, 30), (255, 255, 255), 24


def timeline_sheet(recording: Recording, timeline: FitTimeline, width: int, time: str) -> RgbImage:
    """`time` is the fit's, in words."""
    shown, side = _shown(timeline), width // _ACROSS
    size = side - 2 * _BORDER, max(min(side * recording.lens.height // recording.lens.width, 2 * side), 2 * _LANE)
    tiles = [
        _tile(resize(color, *size), frame, timeline)
        for frame, color in zip(shown, recording.colors(timeline.frames.searchsorted(shown).tolist()), strict=True)
    ]
    rows = [np.hstack(tiles[start : start + _ACROSS]) for start in range(0, len(tiles), _ACROSS)]
    rows = [np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0)), constant_values=_PAPER) for row in rows]
    key = "Blue and green: windows. Orange: gaps. White lines: shot changes. Ticks: the frames below."
    lines = [f"{timeline.facts()['Recording']}. Fit time: {time}.", key]
    return np.vstack([*(labelled(_paper(width), line) for line in lines), _bar(timeline, shown, width), *rows])


def _shown(timeline: FitTimeline) -> Frames:
    """The middle of each window and gap, as far as there is room, and then whatever lies furthest from those."""
    frames = timeline.frames
    middles = [int(frames.searchsorted(window[len(window) // 2])) for window in timeline.windows]
    middles += [int(frames.searchsorted([gap.start, gap.stop]).sum() - 1) // 2 for gap in timeline.gaps]
    count = min(_ACROSS * min(2 + len(middles) // _ACROSS, _MOST_ROWS), len(frames))
    chosen = {0, len(frames) - 1}
    for candidates in np.array(middles), np.arange(len(frames)):
        while len(chosen) < count and (apart := np.abs(candidates[:, None] - np.array([*chosen])).min(1)).any():
            chosen.add(int(candidates[apart.argmax()]))
    return frames[sorted(chosen)]


def _tile(image: RgbImage, frame: int, timeline: FitTimeline) -> RgbImage:
    if gap := next((gap for gap in timeline.gaps if gap.start <= frame < gap.stop), None):
        color, words = _GAP, gap.reason.split(",")[0]
    else:
        index = next(index for index, window in enumerate(timeline.windows) if frame <= window[-1])
        color, words = _WINDOWS[index % 2], f"window {index + 1}"
    image = labelled(image, f"frame {frame}  {timeline.clock(frame)}".strip())
    tile = np.full((len(image) + 2 * _BORDER + _LANE, image.shape[1] + 2 * _BORDER, 3), color, np.uint8)
    tile[_BORDER : _BORDER + len(image), _BORDER:-_BORDER] = image
    tile[-_LANE:, _BORDER:-_BORDER] = labelled(tile[-_LANE:, _BORDER:-_BORDER], words)
    return tile


def _bar(timeline: FitTimeline, shown: Frames, width: int) -> RgbImage:
    """Windows take turns in two lanes, which shows their overlaps. Gaps have the third."""
    frames, lanes = timeline.frames, [_paper(width) for _ in range(4)]

    def column(frame: int) -> int:
        return int(frames.searchsorted(frame)) * width // len(frames)

    def draw(lane: int, start: int, stop: int, color: tuple[int, ...], *labels: str) -> None:
        block = lanes[lane][:-2, column(start) : max(column(stop), column(start) + 2)]
        block[:] = color
        if label := next((each for each in labels if _LETTER * len(each) + 4 <= block.shape[1]), None):
            block[:] = labelled(block, label)

    for index, window in enumerate(timeline.windows):
        labels = f"{index + 1}: frames {window[0]} to {window[-1]}", str(index + 1)
        draw(index % 2, window[0], window[-1] + 1, _WINDOWS[index % 2], *labels)
    for gap in timeline.gaps:
        draw(2, gap.start, gap.stop, _GAP, str(gap), gap.reason, f"{gap.start}:{gap.stop}")
    for frame in shown:
        lanes[3][: _LANE // 2, column(frame)] = _SHOT_CHANGE
    bar = np.vstack(lanes)
    for frame in timeline.shot_changes:
        bar[: 3 * _LANE, column(frame) : column(frame) + 2] = _SHOT_CHANGE
    return bar


def _paper(width: int) -> RgbImage:
    return np.full((_LANE, width, 3), _PAPER, np.uint8)
