"""One reader per layout, each recognising its own from what a folder holds. See docs/formats.md."""

from collections.abc import Callable
from pathlib import Path

from endo4d.data.footage import Footage
from endo4d.data.layouts import (
    c3vd,
    colmap,
    endonerf,
    hamlyn,
    nerfstudio,
    plain,
    prepared,
    scared,
    stereomis,
    stir,
    surgt,
)
from endo4d.data.options import ReadOptions

Reader = Callable[[Path, ReadOptions, list[str]], Footage]

# The most particular first: a plain folder is what is left.
_LAYOUTS = prepared, endonerf, nerfstudio, colmap, scared, c3vd, stereomis, hamlyn, surgt, stir, plain


def reader_for(source: Path) -> Reader | None:
    """That of the first layout to recognise it."""
    return next((layout.read for layout in _LAYOUTS if layout.matches(source)), None)
