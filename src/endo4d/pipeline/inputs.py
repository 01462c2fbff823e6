"""What a fit estimated before it began, kept until it ends so that `--resume` need not estimate it again."""

import json
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.stages import Prepared
from endo4d.files import atomically
from endo4d.geometry.camera import Camera, Intrinsics
from endo4d.runs.record import INPUTS, Record

_WORDS = "unit", "depth_is_prior", "warnings", "about"


def write_inputs(folder: Path, clip: DecodedClip, *, with_depth: bool) -> None:
    """`with_depth` if it was estimated."""
    names = ["frames", "tissue", "world_from_camera", "tracks", "deformation"]
    if with_depth:
        names += ["depth", "confidence"]
    arrays = {name: values for name in names if (values := getattr(clip, name)) is not None}
    with atomically(folder / INPUTS) as partial, partial.open("wb") as file:
        np.savez(file, words=json.dumps({name: getattr(clip, name) for name in _WORDS}), **arrays)


def with_lens(clip: DecodedClip, lens: Intrinsics) -> DecodedClip:
    """`lens` is at the source's size, as a run keeps it."""
    camera = Camera(**lens.model_dump())
    if clip.source_lens is None:
        return replace(clip, lens=camera)
    return replace(clip, lens=camera.resized(clip.lens.width, clip.lens.height), source_lens=camera)


def read_inputs(folder: Path, start: Prepared, record: Record) -> Prepared | None:
    """`start`, with the stored estimates; None if they are gone or damaged."""
    try:
        with np.load(folder / INPUTS, allow_pickle=False) as stored:
            parts = dict(stored)
    except (OSError, ValueError, EOFError, BadZipFile):
        return None
    words = json.loads(str(parts.pop("words")))
    training = start.training.select(np.isin(start.training.frames, parts["frames"]))
    if record.provenance.focal_error:
        training = with_lens(training, record.lens)
    return replace(
        start,
        training=replace(
            training,
            right=training.right if record.provenance.right_eye else None,
            baseline=record.baseline,
            provenance=record.provenance,
            **parts,
            **words | {"warnings": tuple(words["warnings"])},
        ),
    )
