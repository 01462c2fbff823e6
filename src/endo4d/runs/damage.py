"""Report a damaged file of a run by its name, whichever library fails on it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError

from endo4d.errors import Endo4dError, summarise_error, summarise_validation_error

_READING_ERRORS = SafetensorError, BadZipFile, zlib.error, EOFError, OSError
_CONTENT_ERRORS = LookupError, ValueError, TypeError, RuntimeError


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file raises within the block into an `Endo4dError` that names the file."""
    try:
        yield
    except (*_READING_ERRORS, *_CONTENT_ERRORS) as error:
        cause = summarise_validation_error(error) if isinstance(error, ValidationError) else summarise_error(error)
        raise Endo4dError(path, f"is damaged ({cause})", "copy the run again, or fit it anew") from error


@contextmanager
def read_npz(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the arrays of an .npz file. An error in reading them, or within the block, is reported as damage."""
    with report_damage(path), np.load(path, allow_pickle=False) as stored:
        yield dict(stored)
