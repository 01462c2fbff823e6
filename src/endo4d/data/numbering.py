"""Lists a folder's files, finds the frame number in each name, and pairs folders by it, for the layouts' readers."""

import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase, translate
from itertools import pairwise
from pathlib import Path

from endo4d.errors import Endo4dError

FRAME_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".npy")
SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def list_visible_files(folder: Path, suffixes: tuple[str, ...] = ("",), pattern: str = "*") -> list[Path]:
    """Return the folder's files, sorted, without hidden and system files. A folder that is absent has none.

    In lower case, each name must end in one of `suffixes`, and its stem must match the glob `pattern`.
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


def find_child(folder: Path | None, *patterns: str) -> Path | None:
    """Return the folder's entry whose name, in any letter case, matches the earliest of these lower-case globs."""
    if not (folder and folder.is_dir()):
        return None
    names = os.listdir(folder)  # noqa: PTH208 (every layout asks, and a Path for each of a million frames is slow)
    for pattern in patterns:
        matching = filter(re.compile(translate(pattern), re.IGNORECASE).match, names)
        if name := min((name for name in matching if name[0] != "."), default=None):
            return folder / name
    return None


def list_image_files(folder: Path, pattern: str = "*") -> list[Path]:
    """Return the folder's image files whose lower-case stem matches the glob `pattern`."""
    return list_visible_files(folder, FRAME_SUFFIXES, pattern)


def find_numbered_images(folder: Path, warnings: list[str], pattern: str = "*") -> dict[int, Path]:
    """Return the folder's images whose stems match `pattern`, keyed and sorted by the frame number in their names."""
    return index_by_frame_number(list_image_files(folder, pattern), folder, warnings)


def index_by_frame_number(images: Sequence[Path], folder: Path, warnings: list[str]) -> dict[int, Path]:
    """Return `images` keyed and sorted by the frame number in their names. `folder` is only named in errors."""
    digits: dict[Path, list[str]] = {path: runs for path in images if (runs := re.findall(r"\d+", path.stem))}
    if not digits:
        cause = "holds no numbered image" if folder.is_dir() else "is not a folder"
        raise Endo4dError(folder, cause, f"give one file a frame, named like 000000.png ({', '.join(FRAME_SUFFIXES)})")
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


def pair_files_with_frames(
    folder: Path, numbers: Sequence[int], positions: Iterable[int], warnings: list[str], pattern: str = "*"
) -> list[Path]:
    """Return the folder's file for each of `positions`, in a source whose images have the frame numbers `numbers`."""
    files = find_numbered_images(folder, warnings, pattern)
    if len(files) == len(numbers) and not _is_same_numbering(numbers, list(files)):
        warnings.append(
            f"{folder}: numbered {min(files)} to {max(files)}, but the images {numbers[0]} to {numbers[-1]}; "
            "paired in numeric order"
        )
        files = dict(zip(numbers, files.values(), strict=True))
    elif len(files) < len(numbers) and not files.keys() <= set(numbers) and min(files) != numbers[0]:
        cause = f"has {len(files)} files for {len(numbers)} images, and is numbered differently"
        raise Endo4dError(folder, cause + _describe_gap(list(files)), "give one file for each image")
    for position in (positions := list(positions)):
        if numbers[position] not in files:
            cause = f"has no file for frame {numbers[position]} ({guess_file_name(numbers[position], files)})"
            raise Endo4dError(folder, cause, f"add that file, or leave out position {position} with --frames")
    return [files[numbers[position]] for position in positions]


def find_first_gap(numbers: Sequence[int]) -> int | None:
    """Return the first number that an otherwise evenly spaced numbering skips, or None."""
    steps = [after - before for before, after in pairwise(numbers)]
    min_step = min(steps, default=1)
    return next((number + min_step for number, step in zip(numbers, steps, strict=False) if step != min_step), None)


def _describe_gap(numbers: Sequence[int]) -> str:
    return "" if (gap := find_first_gap(numbers)) is None else f" (its own numbering skips {gap})"


def guess_file_name(number: int, files: dict[int, Path]) -> str:
    """Return what the file of frame `number` would be called, following the nearest file that exists."""
    nearest = min(files, key=lambda other: abs(other - number))
    path = files[nearest]
    run = [run for run in re.finditer(r"\d+", path.stem) if int(run[0]) == nearest][-1]
    width = len(run[0]) if run[0].startswith("0") else 1
    return f"{path.name[: run.start()]}{number:0{width}}{path.name[run.end() :]}"


def _is_same_numbering(images: Sequence[int], others: Sequence[int]) -> bool:
    """Return whether two equally long folders share one numbering, and so should be paired by number.

    A stray file can make up for a missing one, and pairing in order would then offset the frames.
    """
    missing = len(set(images) - set(others))
    if missing and len({image - other for image, other in zip(images, others, strict=True)}) == 1:
        return False
    return missing <= 1 or (images[0] == others[0] and missing <= len(images) / 4)
