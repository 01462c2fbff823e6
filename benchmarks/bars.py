"""Fit the size of drift in the error bars, leaving out one clip at a time: python bars.py CLIPS BENCH.

BENCH is what `endo4d bench` made of CLIPS. Only clips that people labelled count, since the rest have almost no drift.
"""

import sys
from pathlib import Path

import numpy as np
from tables import markdown

from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.truth_tracks import TrueTracks
from endo4d.measurement.tracking import TrackedPoints
from endo4d.model.motion import MotionTable
from endo4d.overrides import override_attribute
from endo4d.runs.fitted import FittedRun

FACTORS = 0, 0.25, 0.5, 0.7, 1, 1.4, 2, 3
_WANTED = 0.9


def share_inside(clip: Path, folder: Path, factor: float) -> float:
    """Return the share of coordinates inside their bars, with the run's drift multiplied by `factor`."""
    run, stored = FittedRun(folder), MotionTable.deviations_at
    truth = TrueTracks.read(clip / "truth_tracks.csv", run, [])
    with override_attribute(MotionTable, "deviations_at", lambda self, time: stored(self, time) * (1, 1, factor)):
        ours = TrackedPoints(run, truth.starts).tracks(errors=True)
    inside = np.abs(ours.pixels - truth.pixels) - EVALUATION.bench.label_noise_px <= ours.pixel_errors
    return float(inside[truth.visible & ~truth.is_start].mean())


def main(clips: str, bench: str) -> None:
    names = [*sorted(path.name for path in Path(clips).glob("airway_*_[0-9]")), "robot_dissection"]
    shares = np.array([[share_inside(Path(clips, n), Path(bench, n), factor) for factor in FACTORS] for n in names])
    chosen = [np.abs(np.delete(shares, index, 0).mean(0) - _WANTED).argmin() for index in range(len(names))]
    left_out = shares[range(len(names)), chosen]
    rows = [[f"`{n}`", f"{FACTORS[k]:g}", f"{share:.0%}"] for n, k, share in zip(names, chosen, left_out, strict=True)]
    print(
        markdown(
            ["Left out", "Factor that the others choose", "Inside"], [*rows, ["Mean", "", f"{left_out.mean():.0%}"]]
        )
    )
    print(", ".join(f"{factor:g}: {share:.0%}" for factor, share in zip(FACTORS, shares.mean(0), strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
