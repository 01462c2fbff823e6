"""The scoreboard's columns on tracks. A run, another method and the baselines are all scored by one function."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.data.numbering import find_child, list_visible_files
from endo4d.data.pixel_table import read_pixel_table
from endo4d.data.table import make_point_limit_check
from endo4d.data.text import read_json
from endo4d.errors import Endo4dError
from endo4d.evaluation.bench.clips import BenchClip
from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.truth_tracks import TrueTracks, is_visible, read_coordinates
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.points import rescale_pixels, sample_bilinear
from endo4d.imaging.sampling import downsample, limit_size
from endo4d.measurement.points import COLUMN_ALIASES, MAX_POINTS


@dataclass(frozen=True, eq=False)
class Prediction:
    """A method's tracks of the labelled points, in the source's pixels before any undistortion or rectification."""

    pixels: Float[np.ndarray, "frame point 2"]
    seen: Bool[np.ndarray, "frame point"]
    errors: Float[np.ndarray, "frame point 2"] | None = None
    """The half-widths of the 90% intervals, if the method gives them."""


def score_tracks(truth: TrueTracks, prediction: Prediction, colors: Iterable[RgbImage]) -> dict[str, float | None]:
    """Return the prediction's columns, and those of two baselines: standing still, and chained optical flow."""
    still = np.broadcast_to(truth.starts.pixels, truth.pixels.shape)
    columns = _score_prediction(truth, prediction)
    for name, pixels in {"still": still, "flow": chain_flow(truth, colors)}.items() if columns else ():
        baseline = _score_prediction(truth, Prediction(pixels, np.ones(truth.visible.shape, bool)))
        columns |= {
            f"{name}_{key}": baseline[key] for key in ("track_px", "track_median_px", "accuracy", "average_jaccard")
        }
    return columns


def _score_prediction(truth: TrueTracks, prediction: Prediction) -> dict[str, float | None]:
    """Return one prediction's columns, or none if no label but the starts is visible."""
    truth = truth.matched_to(prediction.pixels)
    if not (scored := truth.visible & ~truth.is_start).any():
        return {}
    residuals = np.abs(prediction.pixels - truth.pixels)
    errors = np.linalg.norm(residuals, axis=2)
    accuracy, jaccard = truth.score_tap_vid(errors, prediction.seen)
    columns: dict[str, float | None] = {
        "labels": int(scored.sum()),
        "track_px": float(errors[scored].mean()),
        "track_median_px": float(np.median(errors[scored])),
        "accuracy": accuracy,
        "average_jaccard": jaccard,
        "seen_share": float(prediction.seen[scored].mean()),
        "worst_seen_px": float(errors[scored & prediction.seen].max()) if (scored & prediction.seen).any() else None,
    }
    for name, noise in {"inside_bars": 0, "inside_bars_with_noise": EVALUATION.bench.label_noise_px}.items():
        columns[name] = (
            None if prediction.errors is None else float((residuals <= prediction.errors + noise)[scored].mean())
        )
    return columns


def chain_flow(truth: TrueTracks, colors: Iterable[RgbImage]) -> Float[np.ndarray, "frame point 2"]:
    """Carry each point from its start by optical flow between neighbouring frames, with nothing to stop drift."""
    paths, started, before = (
        np.tile(truth.starts.pixels, (len(truth.visible), 1, 1)),
        truth.is_start.cumsum(0) > 0,
        None,
    )
    for index, color in enumerate(colors):
        size, small = (color.shape[1], color.shape[0]), limit_size(color.shape, EVALUATION.bench.baseline_flow_side_px)
        image, moving = downsample(color, *small), started[index - 1]
        if before is not None and moving.any():
            pixels = rescale_pixels(paths[index - 1, moving], size, small)
            paths[index, moving] = rescale_pixels(
                pixels + sample_bilinear(compute_optical_flow(before, image), pixels), small, size
            )
        before = image
    return paths


def read_prediction(
    folder: Path, clip: BenchClip, truth: TrueTracks, frames: Int[np.ndarray, " frame"], notes: list[str]
) -> Prediction:
    """Read another method's tracks of a clip. A point that it leaves out stays where it last was, and is not seen."""
    shape, count = truth.visible.shape, len(truth.starts.names)
    pixels, errors, seen = np.full((*shape, 2), np.nan), np.full((*shape, 2), np.nan), np.zeros(shape, bool)
    if path := _find_table(folder, clip.name):
        names = {name: index for index, name in enumerate(truth.starts.names)}
        indices, listed = {frame: index for index, frame in enumerate(frames.tolist())}, set[tuple[int, int]]()
        optional = ["visible", "state", "x_error", "y_error"]
        for row in read_pixel_table(
            path, ["point", "frame", "x", "y"], optional, COLUMN_ALIASES, make_point_limit_check(MAX_POINTS)
        ):
            if row.text("point") in names and row.integer("frame") in indices:
                if (at := (indices[row.integer("frame")], names[row.text("point")])) in listed:
                    raise row.error(
                        f"point {row.text('point')} is in frame {row.integer('frame')} twice", "keep one row"
                    )
                listed.add(at)
                pixels[at], seen[at] = read_coordinates(row)[:2], is_visible(row)
                errors[at] = [row.number(name) if row.text(name) else np.nan for name in ("x_error", "y_error")]
        if not listed:
            raise Endo4dError(path, "has none of the truth's points", f"name them as {truth.starts.subject} does")
    elif (ends := _find_stir_ends(folder, clip)) is not None and ends.shape == (count, 2):
        pixels[-1], seen[-1] = ends, True
    else:
        raise Endo4dError(folder, f"has no tracks for {clip.name}", f"add {clip.name}.csv, with point,frame,x,y")
    given = np.isfinite(pixels).all(2)
    if missing := (truth.matched_to(np.nan_to_num(pixels)).visible & ~truth.is_start & ~given).sum():
        notes.append(f"{missing} labels have no prediction, and are scored where the point last was")
    for index in range(len(pixels)):
        pixels[index, ~given[index]] = (pixels[index - 1] if index else truth.starts.pixels)[~given[index]]
    return Prediction(pixels, seen & given, np.nan_to_num(errors) if np.isfinite(errors).any() else None)


def _find_table(folder: Path, name: str) -> Path | None:
    tables = (path for path in list_visible_files(folder, (".csv",)) if path.stem.casefold() == name.casefold())
    return next(tables, None) or find_child(folder / name, "tracks.csv")


def _find_stir_ends(folder: Path, clip: BenchClip) -> Float[np.ndarray, "point 2"] | None:
    """Return the last frame's points from STIR's result file, whose keys end in a sequence's three folders."""
    for path in list_visible_files(folder, (".json",), "positions_*"):
        listed = read_json(path)
        for key, ends in listed.items() if isinstance(listed, dict) else ():
            if Path(key).parts[-3:] == clip.source.resolve().parts[-3:]:
                try:
                    return np.array(ends, float)
                except (TypeError, ValueError):
                    raise Endo4dError(path, f"{key} is not a list of [x, y]", "correct it") from None
    return None
