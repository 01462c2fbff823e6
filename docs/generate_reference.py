"""A MkDocs hook that fills each `<!-- generated: NAME -->` in the reference from the code."""

import argparse
import re
from pathlib import Path
from typing import Any

import endo4d
from endo4d.cli.arguments import build_parser

_STAGES = {
    "Tracks": "estimate.tracks",
    "Depth": "estimate.depth",
    "Shape from one lens": "estimate.shape",
    "The camera's path": "estimate.poses",
    "Training": "train",
    "Windows": "pipeline",
    "Live": "pipeline.live",
    "Tools as rulers": "measurement.tools",
    "The solid": "measurement.solid",
}


def describe_commands() -> list[str]:
    """Return a section with each command's help."""
    commands = next(each for each in build_parser()._actions if isinstance(each, argparse._SubParsersAction))
    return [f"## {name}\n\n```text\n{parser.format_help()}```" for name, parser in commands.choices.items()]


def describe_settings() -> list[str]:
    """Return a list of the keys of `--set`, and one of the stages' thresholds."""
    parts = []
    for title, stages in ("The keys of `--set`", False), ("Each stage's fixed thresholds", True):
        parts += [f"## {title}"]
        parts += [f"- `{key} = {value}`: {meaning}" for key, value, meaning in endo4d.list_settings(stages=stages)]
    return parts


def describe_python() -> list[str]:
    """Return a directive of mkdocstrings for each public name."""
    return [
        f"::: {getattr(endo4d, name).__module__}.{name}\n    options:\n      show_root_full_path: false"
        for name in endo4d.__all__
    ]


def describe_examples() -> list[str]:
    """Return a section with each example's source."""
    paths = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
    return [f"## {path.name}\n\n```python\n{path.read_text('utf-8')}```" for path in paths]


def describe_algorithms() -> list[str]:
    """Return a section with the docstring of each stage's package."""
    options = "\n    options:\n      members: false\n      show_root_heading: false\n      show_root_toc_entry: false"
    return [f"## {title}\n\n::: endo4d.{package}{options}" for title, package in _STAGES.items()]


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Return a page's Markdown with its generated parts."""
    return re.sub(
        r"<!-- generated: (\w+) -->", lambda found: "\n\n".join(globals()[f"describe_{found[1]}"]()), markdown
    )
