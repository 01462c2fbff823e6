"""Fit arrays that a program holds: here, a patterned sheet 50 mm away that slides 1 pixel a frame."""

import numpy as np
from scipy.ndimage import gaussian_filter

import endo4d

pattern = gaussian_filter(np.random.default_rng(0).normal(size=(96, 136, 3)), (2, 2, 0))
color = np.stack([128 + 300 * pattern[:, 8 - frame : 136 - frame] for frame in range(8)]).clip(0, 255).astype(np.uint8)

clip = endo4d.Clip(
    color,  # whatever else is left out is estimated
    camera=endo4d.Camera(width=128, height=96, fx=100, fy=100, cx=63.5, cy=47.5),
    tissue=np.ones((8, 96, 128), bool),
    depth=np.full((8, 96, 128), 50.0),
    mm_per_unit=1,
    world_from_camera=np.tile(np.eye(4), (8, 1, 1)),
    seconds=np.arange(8) / 25,
)
run = endo4d.fit_clip(clip, "runs/arrays", preset="fast")
speed = endo4d.measure(run, [[60, 48]], frame=0, what="velocity")
print(f"It slides at {speed.values.mean():.1f} {speed.unit}; the truth is 12.5")
