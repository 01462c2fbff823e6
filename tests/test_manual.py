import csv
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from locations import ROOT

from endo4d.cli.arguments import build_parser

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
TEXTS = {page: page.read_text("utf-8") for page in PAGES}


def test_every_command_in_the_manual_parses():
    lines = [
        line
        for text in TEXTS.values()
        for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
        for line in block.splitlines()
    ]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("endo4d ")]
    assert len(commands) > 30
    for command in commands:
        assert build_parser().parse_args(command).command == command[0]


def test_links_outside_the_site_lead_to_a_file_and_a_heading():
    for page in ROOT.glob("*.md"):
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", TEXTS[page]):
            assert (ROOT / target).exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", (ROOT / target).read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_source_files_that_the_manual_names_exist():
    files = [
        path.as_posix()
        for folder in ("src", "tests", "benchmarks", "examples", "training")
        for path in (ROOT / folder).rglob("*.py")
    ]
    named = {name for text in TEXTS.values() for name in re.findall(r"`([\w/]+\.py)`", text)}
    assert named and not [name for name in named if not any(file.endswith("/" + name) for file in files)]


@pytest.mark.models
@pytest.mark.usefixtures("backbone")
def test_the_tutorial_measures_the_true_distance_within_its_bar(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures = runpy.run_path(str(ROOT / "docs" / "make_animation.py"))
    pictures["follow_tutorial"]()
    pixels = np.loadtxt("points.csv", delimiter=",", skiprows=1, usecols=(2, 3))
    truth = np.linalg.norm(np.diff(pictures["SAMPLE"].tracks(pixels, 0), axis=1)[:, 0], axis=1)
    rows = list(csv.DictReader(Path("distance.csv").read_text("utf-8-sig").splitlines()))
    distances, bars = (np.array([float(row[key]) for row in rows]) for key in ("distance", "distance_error"))
    assert {row["unit"] for row in rows} == {"mm"} and Path("CHECK/overlay.mp4").exists()
    assert np.mean(np.abs(distances - truth) <= bars) >= 0.9 and np.median(bars) < 0.1 * truth[0]
