"""Put what `endo4d bench` wrote into docs/results.md: python scoreboard.py QUICK FULL SPOILT.

QUICK is from `make bench`, FULL is of whole clips with every frame, and SPOILT of those that `occluders.py` writes.
"""

import csv
import sys
from pathlib import Path

from tables import markdown, publish

from endo4d.export.bench import SCORES

TRACKS = {
    "track_px": "Error, px",
    "flow_track_px": "Chained flow",
    "still_track_px": "Standing still",
    "average_jaccard": "Average Jaccard",
    "seen_share": "Called seen",
    "worst_seen_px": "Worst seen, px",
    "inside_bars_with_noise": "Inside the bars plus 5 px",
}
MODELS = {
    "masked_share": "Masked",
    "psnr_tissue": "Tissue PSNR",
    "flow_blend_psnr_tissue": "Flow blend",
    "side_detail": "Detail from the side",
}


def tabulate(folder: str, columns: dict[str, str]) -> str:
    """Return these columns of the clips that have the first."""
    rows = csv.DictReader(Path(folder, "results.csv").read_text("utf-8-sig").splitlines())
    forms = [next((form for key, (_, form, _) in SCORES.items() if column.endswith(key)), "") for column in columns]
    cells = [
        [f"`{row['name']}`"]
        + [
            form.format(float(row[key])) if form and row[key] else row[key]
            for key, form in zip(columns, forms, strict=True)
        ]
        for row in rows
        if row[next(iter(columns))]
    ]
    return markdown(["", *columns.values()], cells)


def main(quick: str, full: str, spoilt: str) -> None:
    publish("bench_models", tabulate(quick, MODELS), write=True)
    publish("bench_tracks", tabulate(full, TRACKS), write=True)
    publish("bench_spoilt", tabulate(spoilt, TRACKS), write=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
