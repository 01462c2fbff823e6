"""A calibration's named values in any spelling, which remember whether a reader took them."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

import numpy as np
from jaxtyping import Float

from endo4d.data.numbers import parse_lone_number
from endo4d.data.text import numbers_in

LONGEST_LIST = 16
"""A 4x4 pose is the longest list that a reader takes."""
_MOST_VALUES, _DEEPEST = 5000, 5
_DECIMAL_COMMA, _PAIRS = re.compile(r"[^\s,.;\[]?\d+,\d+([eE][-+]?\d+)?"), ("size", "resolution")
_GROUP = re.compile(r"cam|calib|trinsic|lens|dist|param|stereo|image|resolution")
_EYE = re.compile(r"left|right")


@dataclass(eq=False)
class Entry:
    """One value of a file, and whether a reader took it."""

    keys: tuple[str, ...]
    """As written, from the outermost."""
    value: Any
    is_used: bool = False

    @property
    def label(self) -> str:
        """Its keys as a message shows them."""
        return ".".join(self.keys)

    def numbers(self) -> list[float]:
        """Return its numbers, or none if it holds anything else."""
        return brief if isinstance(brief := _brief(self.value), list) else []

    def names(self) -> list[str]:
        """In full, and then without each outer group that only gathers values, such as `camera`."""
        keys = [plain(key) for key in self.keys]
        keys[:-1] = [eye[0] if (eye := _EYE.search(key)) else key for key in keys[:-1]]
        groups = len(list(takewhile(_GROUP.search, keys[:-1])))
        return ["".join(keys[start:]) for start in range(groups + 1)]


class NamedValues:
    """Names are asked for in lower case, without punctuation. What cannot be read raises `ValueError`."""

    def __init__(self, content: Any) -> None:
        if not isinstance(content, Mapping):
            raise ValueError("it has no named values")
        self._entries = list(islice(_flattened(content, ()), _MOST_VALUES + 1))
        if len(self._entries) > _MOST_VALUES:
            raise ValueError(f"it has more than {_MOST_VALUES} values")
        self._named: dict[str, list[Entry]] = {}
        self._index(self._entries)

    def include(self, other: "NamedValues") -> None:
        """Answer for another file's values too. Those that are taken here count as taken there."""
        self._index(other._entries)

    def has(self, *names: str) -> bool:
        """Any of them."""
        return any(name in self._named for name in names)

    def spelling(self, name: str) -> str:
        """As the file has it."""
        return self._named[name][0].keys[-1]

    def skip(self, *names: str) -> None:
        """These only repeat what was taken."""
        for name in names:
            for entry in self._named.get(name, []):
                entry.is_used = True

    def skip_group(self, name: str) -> None:
        """As `skip`, for all that a group holds."""
        for entry in self._entries:
            entry.is_used |= plain("".join(entry.keys[:-1])) == name

    def word(self, name: str) -> str | None:
        """In lower case, without punctuation. It counts as taken only after `skip`."""
        value = self._value(name)
        return plain(value) if isinstance(value, str | int | float) else None

    def peek(self, name: str) -> Float[np.ndarray, " n"]:
        """Its numbers, without taking them; none if it is absent or empty."""
        value = self._value(name)
        if isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value.strip()) and not name.endswith(_PAIRS):
            return np.array([parse_lone_number(value)])
        try:
            return _numbers(value)
        except ValueError as error:
            raise ValueError(f"{self.spelling(name)}: {error}") from None

    def numbers(self, sizes: Collection[int], *names: str) -> Float[np.ndarray, " n"] | None:
        """Of the first name that has several. A lone number is left, since k1 is a term and K1 a matrix."""
        for name in names:
            if (numbers := self.peek(name)).size in sizes:
                for entry in self._named[name]:  # an inner group may hold something else under the same name
                    entry.is_used |= entry.numbers() == numbers.tolist() or entry.value is self._value(name)
                return numbers
            if numbers.size > 1:
                raise ValueError(f"{self.spelling(name)} has {numbers.size} numbers")
        return None

    def needed(self, sizes: Collection[int], *names: str) -> Float[np.ndarray, " n"]:
        """As `numbers`, of what the format always has."""
        if (numbers := self.numbers(sizes, *names)) is None:
            raise ValueError(f"it has no {names[0]}")
        return numbers

    def number(self, *names: str) -> float | None:
        """Of the first name that has just one."""
        name = next((name for name in names if self.peek(name).size == 1), None)
        return None if name is None else float(self.needed((1,), name)[0])

    def untaken(self) -> list[Entry]:
        """Return the file's own entries that no reader took, unless they are empty, zero or false."""
        return [entry for entry in self._entries if not entry.is_used and _holds_something(entry.value)]

    def _index(self, entries: list[Entry]) -> None:
        for entry in entries:
            for name in entry.names():
                self._named.setdefault(name, []).append(entry)

    def _value(self, name: str) -> Any:
        entries = self._named.get(name, [])
        first, *others = [e for e in entries if len(e.keys) == min(len(e.keys) for e in entries)] or [Entry((), None)]
        for other in others:
            if _brief(other.value) != _brief(first.value):
                raise ValueError(f"{first.label} and {other.label} differ")
        return first.value


def plain(text: object) -> str:
    """In lower case, without punctuation."""
    return re.sub(r"[\W_]", "", str(text).lower())


def _flattened(content: Mapping[Any, Any], outer: tuple[str, ...]) -> Iterator[Entry]:
    for key, value in content.items():
        keys = (*outer, str(key))
        if not isinstance(value, Mapping):
            yield Entry(keys, value)
        elif data := [inner for name, inner in value.items() if plain(name) == "data"]:
            yield Entry(keys, data[0])
        elif value and len(keys) < _DEEPEST:
            yield from _flattened(value, keys)
        else:
            yield Entry(keys, None)


def _numbers(value: Any, levels: int = 2) -> Float[np.ndarray, " n"]:
    if isinstance(value, np.ndarray):
        return value.astype(np.float64).ravel()
    if isinstance(value, Mapping):
        raise ValueError("it is not numbers")
    if not isinstance(value, list | tuple):
        return np.array([] if value is None else numbers_in(str(value)))
    if not levels or len(value) > LONGEST_LIST:
        raise ValueError("a matrix is too large")
    return np.concatenate([np.empty(0), *(_numbers(item, levels - 1) for item in value)])


def _brief(value: Any) -> list[float] | str:
    try:
        return _numbers(value).tolist()
    except ValueError:
        return value if isinstance(value, str) else "other"


def _holds_something(value: Any) -> bool:
    brief = _brief(value)
    return any(brief) if isinstance(brief, list) else plain(brief) not in ("", "false", "none", "null")
