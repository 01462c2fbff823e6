"""Look up a calibration file's values under any spelling of their keys, and record which ones were used.

The format readers query `NamedValues`, and `unused.py` then checks what they left.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

import numpy as np
from jaxtyping import Float

from endo4d.data.numbers import parse_ungrouped_number
from endo4d.data.text import parse_numbers

MAX_LIST_LENGTH = 16
"""A 4x4 pose is the longest list that any format needs."""
_MAX_VALUES = 5000
_MAX_NESTING = 5
_DECIMAL_COMMA = re.compile(r"[^\s,.;\[]?\d+,\d+([eE][-+]?\d+)?")
_SIZE_KEY_ENDINGS = "size", "resolution"
"""Under a key with one of these endings, "640,480" is two numbers and not one with a decimal comma."""
_OPTIONAL_GROUP = re.compile(r"cam|calib|trinsic|lens|dist|param|stereo|image|resolution")
_EYE = re.compile(r"left|right")


@dataclass(eq=False)
class Entry:
    """One value of a calibration file, and whether a reader used it."""

    keys: tuple[str, ...]
    """The path of keys to the value, as written, outermost first."""
    value: Any
    is_used: bool = False

    @property
    def label(self) -> str:
        """The keys joined by dots, for messages."""
        return ".".join(self.keys)

    def as_list(self) -> list[float]:
        """Return the value's numbers, or an empty list if it holds anything else."""
        return simplified if isinstance(simplified := _simplify(self.value), list) else []

    def list_names(self) -> list[str]:
        """Return the normalised names that find this entry: in full, and without outer groups such as `camera`."""
        keys = [normalise_key(key) for key in self.keys]
        keys[:-1] = [eye[0] if (eye := _EYE.search(key)) else key for key in keys[:-1]]
        groups = len(list(takewhile(_OPTIONAL_GROUP.search, keys[:-1])))
        return ["".join(keys[start:]) for start in range(groups + 1)]


class NamedValues:
    """The flattened values of a calibration file.

    Names are looked up in lower case and without punctuation, with nested keys joined: "cam0intrinsics". A value that
    cannot be read raises `ValueError`.
    """

    def __init__(self, content: Any) -> None:
        if not isinstance(content, Mapping):
            raise ValueError("it has no named values")
        self._entries = list(islice(_flatten(content, ()), _MAX_VALUES + 1))
        if len(self._entries) > _MAX_VALUES:
            raise ValueError(f"it has more than {_MAX_VALUES} values")
        self._by_name: dict[str, list[Entry]] = {}
        self._index(self._entries)

    def include(self, other: "NamedValues") -> None:
        """Add another file's values to the look-up. A value that is used here also counts as used in `other`."""
        self._index(other._entries)

    def has(self, *names: str) -> bool:
        """Return whether any of the names is present."""
        return any(name in self._by_name for name in names)

    def get_spelling(self, name: str) -> str:
        """Return the name's innermost key as the file spells it."""
        return self._by_name[name][0].keys[-1]

    def mark_used(self, *names: str) -> None:
        """Mark these values as used without reading them, as when they only repeat others."""
        for name in names:
            for entry in self._by_name.get(name, []):
                entry.is_used = True

    def mark_group_used(self, name: str) -> None:
        """Mark every value directly inside the group `name` as used."""
        for entry in self._entries:
            entry.is_used |= normalise_key("".join(entry.keys[:-1])) == name

    def peek_word(self, name: str) -> str | None:
        """Return a scalar value as normalised text, or None. It is not marked as used."""
        value = self._look_up(name)
        return normalise_key(value) if isinstance(value, str | int | float) else None

    def peek_numbers(self, name: str) -> Float[np.ndarray, " n"]:
        """Return a value's numbers without marking it as used; an empty array if it is absent or empty."""
        value = self._look_up(name)
        if isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value.strip()) and not name.endswith(_SIZE_KEY_ENDINGS):
            return np.array([parse_ungrouped_number(value)])
        try:
            return _parse_numbers(value)
        except ValueError as error:
            raise ValueError(f"{self.get_spelling(name)}: {error}") from None

    def get_numbers(self, sizes: Collection[int], *names: str) -> Float[np.ndarray, " n"] | None:
        """Return the numbers of the first name whose count is in `sizes`, and mark them as used.

        A list of another length is refused. A single number is passed over, since k1 is a term and K1 a matrix.
        """
        for name in names:
            if (numbers := self.peek_numbers(name)).size in sizes:
                for entry in self._by_name[name]:  # an inner group may hold something else under the same name
                    entry.is_used |= entry.as_list() == numbers.tolist() or entry.value is self._look_up(name)
                return numbers
            if numbers.size > 1:
                raise ValueError(f"{self.get_spelling(name)} has {numbers.size} numbers")
        return None

    def require_numbers(self, sizes: Collection[int], *names: str) -> Float[np.ndarray, " n"]:
        """Return what `get_numbers` does, but raise `ValueError` if no name is present."""
        if (numbers := self.get_numbers(sizes, *names)) is None:
            raise ValueError(f"it has no {names[0]}")
        return numbers

    def get_number(self, *names: str) -> float | None:
        """Return the value of the first name that holds exactly one number, and mark it as used."""
        name = next((name for name in names if self.peek_numbers(name).size == 1), None)
        return None if name is None else float(self.require_numbers((1,), name)[0])

    def list_unused(self) -> list[Entry]:
        """Return this file's own entries that no reader used, except those that are empty, zero or false."""
        return [entry for entry in self._entries if not entry.is_used and _has_content(entry.value)]

    def _index(self, entries: list[Entry]) -> None:
        for entry in entries:
            for name in entry.list_names():
                self._by_name.setdefault(name, []).append(entry)

    def _look_up(self, name: str) -> Any:
        """Return the least deeply nested value with this name, or None. Two that differ at that depth are refused."""
        entries = self._by_name.get(name, [])
        first, *others = [e for e in entries if len(e.keys) == min(len(e.keys) for e in entries)] or [Entry((), None)]
        for other in others:
            if _simplify(other.value) != _simplify(first.value):
                raise ValueError(f"{first.label} and {other.label} differ")
        return first.value


def normalise_key(text: object) -> str:
    """Return the text in lower case, without punctuation or spaces."""
    return re.sub(r"[\W_]", "", str(text).lower())


def _flatten(content: Mapping[Any, Any], outer: tuple[str, ...]) -> Iterator[Entry]:
    """Yield an entry for each leaf. A mapping with a `data` key, as OpenCV and ROS store a matrix, is one leaf."""
    for key, value in content.items():
        keys = (*outer, str(key))
        if not isinstance(value, Mapping):
            yield Entry(keys, value)
        elif data := [inner for name, inner in value.items() if normalise_key(name) == "data"]:
            yield Entry(keys, data[0])
        elif value and len(keys) < _MAX_NESTING:
            yield from _flatten(value, keys)
        else:
            yield Entry(keys, None)


def _parse_numbers(value: Any, levels: int = 2) -> Float[np.ndarray, " n"]:
    if isinstance(value, np.ndarray):
        return value.astype(np.float64).ravel()
    if isinstance(value, Mapping):
        raise ValueError("it is not numbers")
    if not isinstance(value, list | tuple):
        return np.array([] if value is None else parse_numbers(str(value)))
    if not levels or len(value) > MAX_LIST_LENGTH:
        raise ValueError("a matrix is too large")
    return np.concatenate([np.empty(0), *(_parse_numbers(item, levels - 1) for item in value)])


def _simplify(value: Any) -> list[float] | str:
    """Return the value in a form that can be compared: its numbers, or else its text."""
    try:
        return _parse_numbers(value).tolist()
    except ValueError:
        return value if isinstance(value, str) else "other"


def _has_content(value: Any) -> bool:
    simplified = _simplify(value)
    return (
        any(simplified)
        if isinstance(simplified, list)
        else normalise_key(simplified) not in ("", "false", "none", "null")
    )
