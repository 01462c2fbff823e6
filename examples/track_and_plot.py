"""Follow a grid of points through the run of fit_and_render.py, and plot their trails and one distance."""

import numpy as np
from matplotlib.figure import Figure

import endo4d

run = endo4d.Run("runs/example")
tracks = endo4d.track(run, np.mgrid[20:320:20, 20:256:20].reshape(2, -1).T, frame=0)
length = endo4d.measure(run, [[60, 120], [130, 110]], frame=0, what="geodesic")
print(
    f"{np.mean(tracks.state == 'seen'):.0%} seen; {length.values[0, 0]:.1f} to {length.values[-1, 0]:.1f} {length.unit}"
)

figure = Figure((10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
left.imshow(run.render(0).color)
left.plot(*np.where(tracks.state == "seen", np.moveaxis(tracks.pixels, 2, 0), np.nan), color="cyan")
right.plot(length.frames, length.values)
right.set(xlabel="frame", ylabel=f"along the surface ({length.unit})")
figure.savefig("runs/example/tracks.png")
