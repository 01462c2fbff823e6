"""Stores what a fit estimated before training, until the fit ends, so that `--resume` need not estimate it again."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError
from endo4d.estimate.stages import PreparedInputs
from endo4d.files import write_atomically
from endo4d.geometry.camera import Camera, Intrinsics
from endo4d.runs.damage import read_npz
from endo4d.runs.record import INPUTS, Record

_JSON_FIELDS = "unit", "depth_is_prior", "warnings", "about"
"""The clip's fields that are stored as JSON, beside the arrays."""


def write_inputs(folder: Path, clip: DecodedClip, *, with_depth: bool) -> None:
    """Write the clip's estimated inputs in the run's folder. Pass `with_depth` if depth was estimated, not given."""
    names = ["frames", "tissue", "world_from_camera", "tracks", "deformation"]
    if with_depth:
        names += ["depth", "confidence"]
    arrays = {name: values for name in names if (values := getattr(clip, name)) is not None}
    # The file is large, and if a power cut damages it, a resumed fit only estimates its contents again.
    with write_atomically(folder / INPUTS, sync=False) as partial, partial.open("wb") as file:
        np.savez(file, words=json.dumps({name: getattr(clip, name) for name in _JSON_FIELDS}), **arrays)


def replace_lens(clip: DecodedClip, lens: Intrinsics) -> DecodedClip:
    """Return the clip with these intrinsics, which are at the source's size, as a run's record keeps them."""
    camera = Camera(**lens.model_dump())
    if clip.source_lens is None:
        return replace(clip, lens=camera)
    return replace(clip, lens=camera.resized(clip.lens.width, clip.lens.height), source_lens=camera)


def read_inputs(folder: Path, screened: PreparedInputs, record: Record) -> PreparedInputs | None:
    """Return the screened clip with the stored estimates, or None if their file is missing or damaged."""
    try:
        with read_npz(folder / INPUTS) as arrays:
            metadata = json.loads(str(arrays.pop("words")))
    except Endo4dError:
        return None
    training = screened.training.select(np.isin(screened.training.frames, arrays["frames"]))
    if record.provenance.focal_error:
        training = replace_lens(training, record.lens)
    return replace(
        screened,
        training=replace(
            training,
            right=training.right if record.provenance.right_eye else None,
            baseline=record.baseline,
            provenance=record.provenance,
            **arrays,
            **metadata | {"warnings": tuple(metadata["warnings"])},
        ),
    )
