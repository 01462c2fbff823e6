"""Turn tracks and measurements into pandas data frames, and into HTML for notebooks."""

from collections.abc import Iterable, Mapping
from html import escape
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from endo4d.errors import Endo4dError

if TYPE_CHECKING:
    import pandas


def build_dataframe(
    key: str, names: list[str], frames: Int[np.ndarray, " frame"], columns: Mapping[str, ArrayLike]
) -> "pandas.DataFrame":
    """Return a row for each name and frame, in the CSV files' order. `columns` broadcast to (frame, name)."""
    if not find_spec("pandas"):
        raise Endo4dError("to_dataframe", "needs the `pandas` package", "run `pip install pandas`")
    import pandas

    every = {key: np.array(names, object), "frame": frames[:, None], **columns}
    shape = len(frames), len(names)
    return pandas.DataFrame({name: np.broadcast_to(values, shape).T.ravel() for name, values in every.items()})


def format_html(title: str, lines: Iterable[str], warnings: Iterable[str] = (), markup: str = "") -> str:
    """Return HTML for a title, lines and warnings, which are escaped, followed by `markup`, which is not."""
    items = "".join(f"<li>{escape(line)}</li>" for line in [*lines, *(f"Warning: {each}" for each in warnings)])
    # The class keeps Jupyter from reading a name with $ in it as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b><ul>{items}</ul>{markup}</div>'
