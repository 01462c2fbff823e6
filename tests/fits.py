"""Fits that take about a second."""

import warnings

from safetensors.numpy import load_file

import endo4d

SMALL_FIELD = {"field.resolutions": "6,12", "field.features": 16, "field.width": 16, "field.node_pixels": 40}


def fit_tiny(source, out, *, settings=None, **options):
    options = {"steps": 60, "holdout": 8, "depth_scale": 1, "pose_axes": "opencv", "report": False} | options
    options |= {} if "backend" in options else {"device": "cpu"}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return endo4d.fit_clip(source, out, settings=SMALL_FIELD | (settings or {}), **options)


def model_of(folder):
    return {name: array.tobytes() for name, array in load_file(folder / "model.safetensors").items()}
