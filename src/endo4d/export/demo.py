"""The video of `endo4d demo`: the phantom, the model without the tool, and the model from an orbiting viewpoint."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from endo4d.data.phantom import Phantom
from endo4d.export.options import EXPORT
from endo4d.export.video import write_video
from endo4d.export.views import measure_tissue_distance, orbit_camera
from endo4d.imaging.legends import add_label
from endo4d.runs.fitted import FittedRun


def draw_demo_images(run: FittedRun, phantom: Phantom) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
    """Yield the video's images, each with the three panels side by side."""
    source, distance = phantom.clip().color, measure_tissue_distance(run, 0)
    times = np.linspace(0, len(source) - 1, (len(source) - 1) * EXPORT.video.demo_slowdown + 1)
    for index, time in enumerate(times):
        side = orbit_camera(run.camera(time), distance, 2 * np.pi * index / len(times))
        panels = {"source": source[round(time)], "model": run.render(time).color, "orbit": run.render(time, side).color}
        yield np.hstack([add_label(image, label) for label, image in panels.items()])


def write_demo_video(path: Path, run: FittedRun) -> None:
    """Write the video of a run that was fitted to the built-in phantom."""
    write_video(path, draw_demo_images(run, Phantom()), 8 * EXPORT.video.demo_slowdown)
