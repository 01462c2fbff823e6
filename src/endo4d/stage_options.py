"""Collecting the fixed thresholds of every stage, which `endo4d settings --stages` lists and each run saves.

A stage keeps them in a module whose name ends in `options.py`, as one instance of a frozen dataclass. None of those
modules loads PyTorch, which a live run must not wait for.
"""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import asdict, is_dataclass
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent


def find_stage_options() -> dict[str, Any]:
    """Return each stage's options by the instance's name in lower case, such as "tracking"."""
    found = {}
    for path in sorted(_PACKAGE.glob("**/*options.py")):
        module = import_module(".".join(["endo4d", *path.relative_to(_PACKAGE).with_suffix("").parts]))
        for name, value in vars(module).items():
            if is_dataclass(value) and type(value).__module__ == module.__name__:
                found[name.lower()] = value
    return found


def dump_stage_options() -> dict[str, Any]:
    """Return all the thresholds as plain data, for run.json."""
    return {stage: asdict(options) for stage, options in find_stage_options().items()}


def describe_options(options: Any, prefix: str) -> Iterator[tuple[str, Any, str]]:
    """Yield the dotted key, the value and the docstring of each field, also of those in nested groups."""
    definition = ast.parse(inspect.getsource(type(options))).body[0]
    meanings = {
        ast.unparse(field.target): " ".join(ast.literal_eval(following.value).split())
        for field, following in pairwise(ast.iter_child_nodes(definition))
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }
    for name, value in vars(options).items():
        if is_dataclass(value):
            yield from describe_options(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", value, meanings.get(name, "")
