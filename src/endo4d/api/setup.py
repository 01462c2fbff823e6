"""The public functions that list the settings and check the back ends."""

from typing import Any

from endo4d.api.monitor import note
from endo4d.backends.choice import BACKENDS, choose_backend
from endo4d.errors import Endo4dError
from endo4d.pipeline.doctor import examine_backend
from endo4d.stage_options import describe_options, find_stage_options
from endo4d.train.presets import iter_settings, make_config


def list_settings(preset: str | None = None, *, stages: bool = False) -> list[tuple[str, Any, str]]:
    """Return each key of `settings` with the preset's value and its meaning, as `endo4d settings` does.

    With `stages`, return each stage's fixed thresholds instead. They are the same for every preset, and cannot be set.
    """
    if stages:
        return [row for stage, options in find_stage_options().items() for row in describe_options(options, stage)]
    return list(iter_settings(make_config(preset or "default")))


def check_backends() -> dict[str, str]:
    """Return what `endo4d doctor` finds of each back end, and raise if one disagrees with the reference."""
    findings = {}
    for name in BACKENDS:
        findings[name] = examine_backend(name)
        note(f"{name + ':':<15}{findings[name].text}")
    note(f"`fit` uses {choose_backend(None, None)}.")
    if failed := [name for name, finding in findings.items() if finding.failed]:
        remedy = "choose another with --backend, and report what `endo4d doctor` prints"
        raise Endo4dError(" and ".join(failed), "failed the check against the reference", remedy)
    return {name: finding.text for name, finding in findings.items()}
