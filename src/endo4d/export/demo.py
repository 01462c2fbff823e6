"""The demo's video: the phantom, the model without the tool, and the model from a moving viewpoint."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from endo4d.data.phantom import Phantom
from endo4d.export.video import write_video
from endo4d.export.views import orbit, tissue_distance
from endo4d.imaging.legends import labelled
from endo4d.runs.fitted import FittedRun

SLOW_MOTION = 3


def demo_images(run: FittedRun, phantom: Phantom) -> Iterator[UInt8[np.ndarray, "row col 3"]]:
    source, distance = phantom.clip().color, tissue_distance(run, 0)
    times = np.linspace(0, len(source) - 1, (len(source) - 1) * SLOW_MOTION + 1)
    for index, time in enumerate(times):
        side = orbit(run.camera(time), distance, 2 * np.pi * index / len(times))
        panels = {"source": source[round(time)], "model": run.render(time).color, "orbit": run.render(time, side).color}
        yield np.hstack([labelled(image, label) for label, image in panels.items()])


def write_demo_video(path: Path, run: FittedRun) -> None:
    """`run` is of the built-in phantom."""
    write_video(path, demo_images(run, Phantom()), 8 * SLOW_MOTION)
