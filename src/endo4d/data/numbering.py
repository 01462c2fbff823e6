"""Find each file's frame number, and pair folders by it."""

import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase, translate
from itertools import pairwise
from pathlib import Path

from endo4d.errors import Endo4dError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".npy")
SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def visible_files(folder: Path, suffixes: tuple[str, ...] = ("",), pattern: str = "*") -> list[Path]:
    """Without what operating systems leave behind. A folder that is absent has none.

    In lower case, each name ends in one of `suffixes`, and its stem matches `pattern`.
    """
    try:
        if not folder.is_dir():
            return []
        with os.scandir(folder) as entries:
            names = sorted(each.name for each in entries if each.name.lower().endswith(suffixes) and not each.is_dir())
        if pattern != "*":
            names = [name for name in names if fnmatchcase(name.lower().rpartition(".")[0], pattern)]
        return [folder / name for name in names if not (name.startswith(".") or name.lower() in SYSTEM_FILES)]
    except OSError as error:
        raise Endo4dError(folder, f"cannot be listed ({error.strerror})", "check its permissions") from error


def child(folder: Path | None, *patterns: str) -> Path | None:
    """The file or folder whose name, in any letter case, matches the earliest of these lower-case patterns."""
    if not (folder and folder.is_dir()):
        return None
    names = os.listdir(folder)  # noqa: PTH208 (every layout asks, and a Path for each of a million frames is slow)
    for pattern in patterns:
        matching = filter(re.compile(translate(pattern), re.IGNORECASE).match, names)
        if name := min((name for name in matching if name[0] != "."), default=None):
            return folder / name
    return None


def image_paths(folder: Path, pattern: str = "*") -> list[Path]:
    """The files of a known kind whose lower-case stem matches `pattern`."""
    return visible_files(folder, SUFFIXES, pattern)


def by_frame_number(folder: Path, warnings: list[str], pattern: str = "*") -> dict[int, Path]:
    """The folder's images whose stems match `pattern`, in rising order of the number in their names."""
    return numbered(image_paths(folder, pattern), folder, warnings)


def numbered(images: Sequence[Path], folder: Path, warnings: list[str]) -> dict[int, Path]:
    """By the number in each file's name."""
    digits: dict[Path, list[str]] = {path: runs for path in images if (runs := re.findall(r"\d+", path.stem))}
    if not digits:
        cause = "holds no numbered image" if folder.is_dir() else "is not a folder"
        raise Endo4dError(folder, cause, f"give one file a frame, named like 000000.png ({', '.join(SUFFIXES)})")
    if unnumbered := [path for path in images if path not in digits]:
        warnings.append(f"{unnumbered[0]}: no frame number in the name; {len(unnumbered)} such file(s) left out")

    # In a name like case2_frame10_v1, the frame number is the run of digits that varies most.
    columns = list(zip(*digits.values(), strict=False))
    column = max(columns, key=lambda runs: len(set(map(int, runs))) if len(runs) > 1 else len(runs[0]))
    files: dict[int, Path] = {}
    for number, path in zip(map(int, column), digits, strict=True):
        if files.setdefault(number, path) != path:
            raise Endo4dError(path, f"has the same frame number, {number}, as {files[number].name}", "keep only one")
    return dict(sorted(files.items()))


def paired_files(
    folder: Path, numbers: Sequence[int], positions: Iterable[int], warnings: list[str], pattern: str = "*"
) -> list[Path]:
    """The folder's file for each of `positions`, in a source whose images carry `numbers`."""
    files = by_frame_number(folder, warnings, pattern)
    if len(files) == len(numbers) and not _same_numbering(numbers, list(files)):
        warnings.append(
            f"{folder}: numbered {min(files)} to {max(files)}, but the images {numbers[0]} to {numbers[-1]}; "
            "paired in numeric order"
        )
        files = dict(zip(numbers, files.values(), strict=True))
    elif len(files) < len(numbers) and not files.keys() <= set(numbers) and min(files) != numbers[0]:
        cause = f"has {len(files)} files for {len(numbers)} images, and is numbered differently"
        raise Endo4dError(folder, cause + _gap_note(list(files)), "give one file for each image")
    for position in (positions := list(positions)):
        if numbers[position] not in files:
            cause = f"has no file for frame {numbers[position]} ({name_for(numbers[position], files)})"
            raise Endo4dError(folder, cause, f"add that file, or leave out position {position} with --frames")
    return [files[numbers[position]] for position in positions]


def first_gap(numbers: Sequence[int]) -> int | None:
    """The first number that an otherwise even numbering skips."""
    steps = [after - before for before, after in pairwise(numbers)]
    usual = min(steps, default=1)
    return next((number + usual for number, step in zip(numbers, steps, strict=False) if step != usual), None)


def _gap_note(numbers: Sequence[int]) -> str:
    return "" if (gap := first_gap(numbers)) is None else f" (its own numbering skips {gap})"


def name_for(number: int, files: dict[int, Path]) -> str:
    """What the file of frame `number` would be called, after the nearest one that is there."""
    nearest = min(files, key=lambda other: abs(other - number))
    path = files[nearest]
    run = [run for run in re.finditer(r"\d+", path.stem) if int(run[0]) == nearest][-1]
    width = len(run[0]) if run[0].startswith("0") else 1
    return f"{path.name[: run.start()]}{number:0{width}}{path.name[run.end() :]}"


def _same_numbering(images: Sequence[int], others: Sequence[int]) -> bool:
    """For equal counts. A stray file can make up for a missing one, and pairing in order would then shift frames."""
    missing = len(set(images) - set(others))
    if missing and len({image - other for image, other in zip(images, others, strict=True)}) == 1:
        return False
    return missing <= 1 or (images[0] == others[0] and missing <= len(images) / 4)
