"""Instruments as cylinders in 3D, and as rulers for monocular video.

1. Two facing straight sides of a tool's mask propose a shaft, and the image places each edge to below a pixel.
2. Each edge lies in a plane through the lens, and the axis lies half a width from both planes. So a shaft's apparent
   width gives the millimetres per pixel at its own depth, whatever the focal length. Each frame's axis is steadied by
   the port that it turns about. The port says nothing of the focal length, since stretching depth keeps the axes
   meeting in one point.
3. A tip touches the tissue if the tissue beside it follows its motion. There the tissue lies at the tip's depth, and
   elsewhere behind it.
4. The logarithm of true depth over the run's depth is a Gaussian process over the tissue, conditioned on the contacts.
   Its mean corrects the run, and its variance gives the error bars.
5. Stereo measures a width as the one at which the right eye shows the same pixels on the shaft.

`instruments.py` runs the steps: `outlines.py` finds a shaft's edges, `cylinders.py` lifts them to 3D, `contacts.py`
finds where a tip touches tissue, and `scaling.py` fits the scale. The port is the point where a shaft enters the body.
"""
