"""One reader for each layout of input files, chosen by what the source holds. docs/formats.md describes the layouts.

Each module has `matches(path)`, and `read(path, options, warnings)`, which finds the files and returns `Footage` for
`data/load.py` to decode.
"""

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

# The most specific layouts come first, since `plain` accepts nearly anything.
_LAYOUTS = prepared, endonerf, nerfstudio, colmap, scared, c3vd, stereomis, hamlyn, surgt, stir, plain


def find_reader(source: Path) -> Reader | None:
    """Return the `read` function of the first layout that recognises the source, or None."""
    return next((layout.read for layout in _LAYOUTS if layout.matches(source)), None)
