from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endo4d.data.numbering import pair_files_with_frames
from endo4d.errors import Endo4dError


def pair(images, others, name="{}.png".format):
    """The names paired with `images`, and the warnings."""
    with TemporaryDirectory() as folder:
        for number in others:
            (Path(folder) / name(number)).touch()
        warnings = []
        return [
            path.name for path in pair_files_with_frames(Path(folder), images, range(len(images)), warnings)
        ], warnings


@given(
    numbers=st.sets(st.integers(0, 1200), min_size=2, max_size=12),
    extra=st.sets(st.integers(0, 1200), max_size=3),
    prefix=st.sampled_from(["", "frame-", "case 2 é_", "20240131_", "v1.5-"]),
    suffix=st.sampled_from([".png", ".mask.PNG", "_0.JPG", "_640x512.tiff"]),
    padding=st.integers(1, 6),
)
def test_same_numbering_pairs_by_number(numbers, extra, prefix, suffix, padding):
    name = f"{prefix}{{:0{padding}}}{suffix}".format
    assert pair(sorted(numbers), numbers | extra, name) == ([name(number) for number in sorted(numbers)], [])


@given(count=st.integers(3, 20), start=st.integers(0, 200), stray=st.booleans(), data=st.data())
def test_a_missing_file_never_shifts_the_rest(count, start, stray, data):
    images = list(range(start, start + count))
    missing = data.draw(st.sampled_from(images[1:]))
    others = set(images) - {missing} | ({start + count} if stray else set())
    with pytest.raises(Endo4dError, match=rf"no file for frame {missing} \({missing}.png\)"):
        pair(images, others)


@pytest.mark.parametrize(
    "images", [[1, 2, 3, 4, 5, 6], [136, 137, 138, 140, 141, 142], [0, 2, 4, 6, 8, 10], [0, 30, 60, 90, 120, 150]]
)
def test_other_numbering_pairs_in_order_with_a_warning(images):
    names, warnings = pair(images, range(6))
    assert names == [f"{number}.png" for number in range(6)] and len(warnings) == 1


def test_other_numbering_and_another_count_is_refused():
    with pytest.raises(Endo4dError, match=r"4 files for 5 images.*skips 2"):
        pair([136, 137, 138, 139, 140], [0, 1, 3, 4])
