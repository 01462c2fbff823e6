"""Put your own flow, tracker, depth or masks in the place of the built-in ones. Each keyword works alone too."""

from itertools import pairwise

import cv2
import numpy as np

import endo4d


def grey(frame: endo4d.Frame):
    return cv2.cvtColor(frame.color, cv2.COLOR_RGB2GRAY)


def flow(first, second):
    return cv2.calcOpticalFlowFarneback(grey(first), grey(second), None, 0.5, 3, 15, 3, 5, 1.1, 0)


def tracker(frames):
    tracks = [cv2.goodFeaturesToTrack(grey(frames[0]), 500, 0.001, 6)]
    for before, after in pairwise(frames):
        tracks.append(cv2.calcOpticalFlowPyrLK(grey(before), grey(after), tracks[-1], None)[0])
    return np.stack(tracks)[:, :, 0]  # (frames, tracks, 2); NaN where a point is not seen


def depth(frame):  # darker is further; add depth_in_mm=True if yours is measured
    return (cv2.blur(frame.color[..., 0], (31, 31)) + 1.0) ** -0.5


def masks(frame):  # True on tissue
    return frame.color[..., 0] > 1.15 * frame.color[..., 1]


clip = endo4d.prepare_clip("phantom", "runs/clip", frames=(0, 8), depth=depth, masks=masks)
for name, own in {"flow": {"flow": flow}, "tracker": {"tracker": tracker}}.items():  # or tracks=array
    run = endo4d.fit_clip(clip, f"runs/{name}", preset="fast", report=False, **own)
    print(f"By my {name}, (100, 60) ends at {endo4d.track(run, [[100, 60]], 0).pixels[-1, 0].round(1)}")
