"""Fit the built-in phantom, and render it half-way between two frames from 10 mm to the side."""

import numpy as np
from PIL import Image

import endo4d

run = endo4d.fit_clip("phantom", "runs/example", preset="fast", frames=(0, 12), holdout=8)  # or "surgery.mp4"
print(f"Held-out PSNR on tissue: {endo4d.evaluate(run)['psnr_tissue']:.1f} dB")

camera, aside = run.camera(6.5), np.eye(4)
aside[0, 3] = 10
view = run.render(6.5, camera.moved_to(camera.world_from_camera @ aside))
Image.fromarray(view.color).save("runs/example/side.png")
