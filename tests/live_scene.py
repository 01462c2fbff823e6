"""A stereo phantom for live tracking."""

from functools import cache

import numpy as np
from writers import BASELINE, rig, right_camera, storage, write_video

import endo4d
from endo4d.data.phantom import Phantom

PHANTOM = Phantom(192, 160, frames=24, seed=5)
PIXELS = np.array([[x, y] for x in range(40, 180, 25) for y in range(20, 150, 25)], float)


@cache
def frames(phantom=PHANTOM):
    """For each frame, the left eye's view and the right eye's image."""
    return [(phantom.view(t), phantom.view(t, right_camera(phantom.camera(t))).color) for t in range(phantom.frames)]


def stereo_live(out=None, phantom=PHANTOM):
    return endo4d.Live(out, camera=phantom.camera(0), baseline=BASELINE, fps=25)


def step(live, time, phantom=PHANTOM, **more):
    view, right = frames(phantom)[time]
    return live.step(view.color, right, tissue=view.tissue, **more)


def side_by_side():
    return [np.hstack([view.color, right]) for view, right in frames()]


def write_source(folder, flipped=False):
    """A video with its calibration beside it, and a file of points."""
    lens = PHANTOM.camera(0)
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    storage(folder / "rig.yaml", **rig() | {"M1": matrix, "M2": matrix})
    (folder / "points.csv").write_text("point,frame,x,y\nearly,0,60,40\nlate,5,50,110\n")
    return write_video(folder / "video.mkv", [image[:: -1 if flipped else 1] for image in side_by_side()])
