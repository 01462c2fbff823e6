"""Each stage's share of a fit: python stages.py SOURCE [PRESET]. Run it twice, so that Numba's cache is warm."""

import sys
from collections import Counter
from importlib import import_module
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

from tables import markdown


def main(source: str, preset: str = "fast") -> None:
    wall, busy, last = Counter[str](), Counter[str](), [perf_counter(), process_time()]

    def charge(stage: str, *_: object) -> None:
        """Give the time since the last report to the stage that makes this one."""
        now = [perf_counter(), process_time()]
        wall[stage] += now[0] - last[0]
        busy[stage] += now[1] - last[1]
        last[:] = now

    def report(stage: str, *_: object) -> None:
        charge(stage if stage in wall else f"Before {stage.lower()}")
        wall[stage] += 0

    endo4d = import_module("endo4d")
    fit_clip = endo4d.fit_clip
    charge("Imports")
    with TemporaryDirectory() as out, endo4d.monitored(progress=report):
        fit_clip(source, out, preset=preset)
        charge("After the last stage")
    rows = [
        [stage, f"{seconds:.1f}", f"{seconds / wall.total():.0%}", f"{busy[stage] / seconds:.1f}"]
        for stage, seconds in wall.items()
        if seconds > 0.05
    ]
    print(markdown(["Stage", "Seconds", "Share", "Cores busy"], [*rows, ["All", f"{wall.total():.1f}", "", ""]]))


if __name__ == "__main__":
    main(*sys.argv[1:])
