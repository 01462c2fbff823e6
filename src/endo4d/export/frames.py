"""Renders as numbered colour and depth files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from jaxtyping import UInt8
from PIL import Image

from endo4d.clips.layouts import endonerf, prepared
from endo4d.clips.numbering import child
from endo4d.errors import Endo4dError
from endo4d.files import atomically, refuse_existing
from endo4d.geometry.camera import Camera
from endo4d.scene.run import Run


class Shot(NamedTuple):
    name: str
    time: float
    camera: Camera


def name_at(time: float) -> str:
    """000012 for frame 12, and 000012.5 half-way to the next."""
    whole, _, fraction = np.format_float_positional(float(time) + 0.0, trim="-").partition(".")
    return whole.zfill(6) + (f".{fraction}" if fraction else "")


def write_png(path: Path, picture: UInt8[np.ndarray, "row col *channel"]) -> None:
    with atomically(path) as partial:
        Image.fromarray(picture).save(partial, "PNG", compress_level=1)


def write_frames(run: Run, shots: list[Shot], out: Path, *, overwrite: bool, done: Callable[[int], None]) -> None:
    """Each depth file's description holds its unit."""
    paths = [(out / "color" / f"{shot.name}.png", out / "depth" / f"{shot.name}.tiff") for shot in shots]
    if endonerf.matches(out) or prepared.matches(out) or child(out, "images", "frames", "left"):
        raise Endo4dError(out, "is a clip, which would take the rendered depth for its own", "choose another --out")
    if not overwrite:
        refuse_existing([path for pair in paths for path in pair])
    for folder in "color", "depth":
        (out / folder).mkdir(parents=True, exist_ok=True)
    for count, (shot, (color_path, depth_path)) in enumerate(zip(shots, paths, strict=True), 1):
        view = run.render(shot.time, shot.camera)
        write_png(color_path, view.color)
        with atomically(depth_path) as partial:
            about = json.dumps({"unit": run.unit, "time": shot.time})
            tifffile.imwrite(partial, view.depth, description=about, metadata=None, photometric="minisblack")
        done(count)
