"""The named presets, and the conversion of a preset and KEY=VALUE settings into a validated `Config`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ValidationError

from endo4d.errors import Endo4dError
from endo4d.train.config import Config

_DEFAULT: dict[str, Any] = {
    "steps": None,
    "passes": 11.0,
    "warm_up": 0.0,
    "harmonic_degree": 0,
    "coverage_floor": 0.01,
    "compact": True,
    "paired_steps": True,
    "matte_aside": True,
    "right_eye_every": 9,
    "start.method": "texture",
    "start.share": 0.0,
    "start.floor": 0.26,
    "start.opacity": 0.95,
    "start.size": 0.4,
    "field.resolutions": (24, 72),
    "field.depth_resolution": 0.02,
    "field.time_resolution": 4096,
    "field.width": 32,
    "field.shape_gain": 1.0,
    "field.node_pixels": 12.0,
    "field.features": 16,
    "field.bake": True,
    "field.train_every": 2,
    "flow.enabled": True,
    "flow.hidden_fill": "plate",
    "flow.start_steps": 0.25,
    "flow.start_rate": 0.025,
    "priors.smoothness": 30.0,
    "priors.volume": 3.0,
    "priors.strain": 3.0,
    "camera.light": True,
    "camera.pose_rate": 0.01,
    "curves.enabled": True,
    "curves.frames_per_knot": 1.3,
    "loss.ssim": 0.0,
    "loss.color_knee": 0.05,
    "loss.depth": 10.0,
    "loss.metric_depth": 10.0,
    "loss.prior_depth": 0.01,
    "loss.depth_knee": 0.01,
    "loss.coverage": 0.002,
    "loss.smoothness": 0.0,
    "loss.plane_variation": 0.0,
    "rates.mean": 1e-4,
    "rates.scale": 1.5e-2,
    "rates.thickness": 0.0,
    "rates.rotation": 6e-3,
    "rates.opacity": 0.0,
    "rates.opacity_curves": 0.0,
    "rates.color": 8e-3,
    "rates.planes": 6e-4,
    "rates.mlp": 5e-5,
    "rates.curve_decay": 0.7,
    "rates.color_curves": 1.8,
    "rates.decay": 0.1,
    "rates.other_decay": 0.05,
    "density.budget": 0.36,
    "density.start": 1.0,
}

_FAST: dict[str, Any] = _DEFAULT | {
    "passes": 3.5,
    "rates.mean": 2e-4,
    "rates.scale": 3e-2,
    "rates.rotation": 1e-2,
    "start.floor": 0.105,
    "start.texture_bias": 0.8,
    "field.node_pixels": 14.0,
    "flow.start_steps": 0.2,
    "curves.color_step": 0.008,
}

PRESETS: dict[str, dict[str, Any]] = {
    "default": _DEFAULT,
    "fast": _FAST,
    "paper": {},
    "static": {"field.enabled": False, "warm_up": 0.0, "camera.light": True, "camera.pose_rate": 0.05},
}
"""For each preset, the settings in which it differs from the defaults of `Config`."""


def iter_settings(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yield each setting's dotted key, its value and its description."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            yield from iter_settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value, field.description or ""


def make_config(preset: str, settings: Mapping[str, Any] | None = None) -> Config:
    """Return a preset's configuration, with `settings` applied on top."""
    if preset not in PRESETS:
        raise Endo4dError("--preset", f"{preset!r} is not known", f"give one of {', '.join(PRESETS)}")
    return apply_settings(Config(), PRESETS[preset] | dict(settings or {}))


def apply_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    """Return a copy of `config` with these settings changed. Values may be text, as typed on a command line."""
    tree, current = config.model_dump(), {key: value for key, value, _ in iter_settings(config)}
    for key, value in settings.items():
        if key not in current:
            similar_keys = get_close_matches(key.lower(), current, n=3)
            remedy = f"did you mean {' or '.join(similar_keys)}?" if similar_keys else "`endo4d settings` lists them"
            raise Endo4dError(f"--set {key}", "there is no such setting", remedy)
        section, _, name = key.rpartition(".")
        (tree[section] if section else tree)[name] = (
            _parse_value(value, current[key]) if isinstance(value, str) else value
        )
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        raise Endo4dError(
            f"setting {key}", f"{first['input']!r} is not allowed", first["msg"].lower().removeprefix("value error, ")
        ) from None


def _parse_value(text: str, current: Any) -> Any:
    text = text.strip().lower()
    if isinstance(current, tuple):
        return text.strip("[]()").replace(",", " ").split()
    with suppress(ValueError):
        return json.loads("null" if text == "none" else text)
    return text
