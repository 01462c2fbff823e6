"""Tables of held-out images, the right eye and the evidence labels on real footage. The paths are within DATA."""

from pathlib import Path

import numpy as np
from fitted import COST_HEADER, Scores, beside_blends, costs, fitted, read_yardstick
from footage import PULLING
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of

BENCHMARK = "pulling_full"
_SHAPE_HEADER = ["Right eye, px: median", "90th percentile", "Visible but not labelled seen, worst frame"]


def _shape(scores: Scores) -> list[str]:
    run, right = endo4d.Run(scores["run"]), scores["right_eye"]
    shares = []
    for frame in run.frames[:: -(-len(run.frames) // 21)]:
        window = fitted_of(run).window_at(frame)
        tissue = window.masks.tissue(window.model_time(frame))
        evidence = endo4d.render_map(run, "evidence", frame, run.camera(frame).resized(*tissue.shape[::-1]))
        shares.append(np.mean(evidence[tissue] != 0))
    return [*(f"{right[key]:.2f}" if right else "" for key in ("median_px", "p90_px")), f"{max(shares):.1%}"]


def benchmark(data: Path) -> str:
    runs = {f"`{preset}`": fitted(data / BENCHMARK, preset) for preset in ("default", "fast")}
    rows = [[name, *costs(scores), *_shape(scores)] for name, scores in runs.items()]
    lpips = endo4d.evaluate(endo4d.Run(runs["`default`"]["run"]))
    perceived = f"`default`'s LPIPS ({lpips['lpips_variant']}) is {lpips['lpips']:.3f}." if lpips["lpips"] else ""
    notes = f"The yardstick read {read_yardstick(data):.0f} ms. {perceived}"
    return "\n\n".join([beside_blends(runs), markdown(["", *COST_HEADER, *_SHAPE_HEADER], rows), notes]).strip()


def without_curves(data: Path) -> str:
    with_them, without = (fitted(data / PULLING, "fast", each) for each in ("seed=0", "curves.enabled=false"))
    return (
        f"`fast` scores {with_them['psnr']:.2f} dB, and {without['psnr']:.2f} with the curves off. In its worst frame, "
        f"{_shape(with_them)[-1]} of the visible tissue is not labelled seen."
    )
