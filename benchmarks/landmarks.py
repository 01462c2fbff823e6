"""Tables of tracks, strain and error bars on real stereo and on the hard phantom. Landmarks and truth only score."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from fitted import Scores, fitted, scratch
from footage import SUPER
from jaxtyping import Bool, Float
from scipy.stats import spearmanr
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.phantom import Phantom
from endo4d.data.phantom.recording import make_hard_phantom, write_recording
from endo4d.evaluation.truth_tracks import TrueTracks

STEREO_CLIPS = "heart", "pulling", "bowel"
HARD = (
    make_hard_phantom(seed=21),
    make_hard_phantom(640, 512, 80, seed=22),
)  # the tracker and its bars were set on seed 0
_SAME_PHASE = 288  # as frame 0 of `heart`


@dataclass(frozen=True)
class Misses:
    """Of one kind of figure, where the truth is known."""

    errors: Float[np.ndarray, " n"]
    bars: Float[np.ndarray, " n"]

    @classmethod
    def of(
        cls, ours: np.ndarray, truth: np.ndarray, bars: np.ndarray, scored: Bool[np.ndarray, "frame item"]
    ) -> "Misses":
        errors = np.abs(ours - truth)[scored]
        return cls(errors[np.isfinite(errors)], bars[scored][np.isfinite(errors)])

    def __str__(self) -> str:
        if not len(self.errors):
            return ""
        return f"{(self.errors <= self.bars).mean():.0%} ({spearmanr(self.errors, self.bars).statistic:.2f})"


@cache
def stereo_source(data: Path, name: str) -> tuple[Path, str]:
    """The source and its flags. `pulling` is `pulling_full` without its depth."""
    if name != "pulling":
        return data / name, ""
    folder = scratch()
    for ours, theirs in {"left": "images", "right": "images_right", "masks": "masks"}.items():
        (folder / ours).symlink_to((data / "pulling_full" / theirs).resolve())
    return folder, f"--calibration {data / 'reference' / 'pulling_rig.yaml'}"


def _stereo_run(data: Path, name: str) -> Scores:
    source, flags = stereo_source(data, name)
    # Its landmarks were triangulated from the eyes as recorded, a frame apart.
    return fitted(source, "fast", flags=flags + " --right-lead 0" * (name == "pulling"))


def _truth(run: endo4d.Run, labels: Path) -> TrueTracks:
    return TrueTracks.read(labels, fitted_of(run), [])


def _labels(data: Path, name: str) -> Path:
    return data / "reference" / f"{name}_landmarks.csv"


def track_errors(run: endo4d.Run, labels: Path) -> tuple[float, float]:
    """The mean in pixels over the second half, and the median of the 3D displacement's in mm."""
    truth = _truth(run, labels)
    ours, scored = endo4d.track(run, truth.starts.pixels, truth.starts.frames), truth.visible & ~truth.is_start
    late = scored & (run.frames >= len(run.frames) / 2)[:, None]
    misses = ours.positions - truth.positions
    misses -= misses[truth.is_start.argmax(0), np.arange(len(ours.names))]
    return (
        float(np.linalg.norm(ours.pixels - truth.pixels, axis=2)[late].mean()),
        float(np.nanmedian(np.linalg.norm(misses, axis=2)[scored])),
    )


def landmarks(data: Path) -> str:
    rows = []
    for name in STEREO_CLIPS:
        scores = _stereo_run(data, name)
        errors = track_errors(endo4d.Run(scores["run"]), _labels(data, name))
        rows.append([f"`{name}`", *(f"{each:.2f}" for each in errors), f"{scores['seconds']:.0f}"])
    header = ["", "Track, px", "Displacement, mm", "Fit, s"]
    return markdown(header, rows) + "\n\n" + heartbeat(endo4d.Run(_stereo_run(data, "heart")["run"]), data)


def heartbeat(run: endo4d.Run, data: Path) -> str:
    strain = np.nanmedian(endo4d.render_map(run, "strain", _SAME_PHASE)[..., 0])
    truth = _truth(run, _labels(data, "heart"))
    ours = endo4d.measure(run, truth.starts.pixels[::2], 0, what="distance").values
    places = np.where(truth.visible[..., None], truth.positions, np.nan)[:, ::2]
    one, other = np.triu_indices(places.shape[1], 1)
    theirs = np.linalg.norm(places[:, one] - places[:, other], axis=2)
    labelled, clock = np.isfinite(theirs), np.linspace(0, 1, len(ours))
    pairs = np.flatnonzero((ours[0] > 10) & labelled[clock > 0.75].any(0) & (labelled.sum(0) > 5))
    trends = [
        np.polyfit(clock[labelled[:, pair]], np.log(ours / theirs)[labelled[:, pair], pair], 1)[0] for pair in pairs
    ]
    swing = np.ptp(ours[:, pairs], axis=0) / ours[:, pairs].mean(0)
    return (
        f"On `heart`, frame {_SAME_PHASE} is near frame 0's phase of the beat, and the median of the larger strain "
        f"between them is {strain:.3f}. Distances of over 10 mm between landmarks swing by a median of "
        f"{np.median(swing):.0%}. Against the landmarks' own, they drift by "
        f"{np.median(np.abs(trends)):.1%} over the clip."
    )


@cache
def _hard_run(phantom: Phantom) -> endo4d.Run:
    write_recording(phantom, folder := scratch())
    return endo4d.Run(fitted(folder, "fast", flags="--fps 25")["run"])


def _phantom_truth(phantom: Phantom) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A grid of pixels that both eyes see; then by frame their pixels, places, strains, and whether they are seen."""
    step = phantom.width // 20
    grid, frames = np.s_[step:-step:step, 2 * step : -step : step], range(phantom.frames)
    starts = phantom.camera(0).pixel_grid()[grid][phantom.view(0).tissue[grid]]
    places, material = phantom.tracks(starts, 0), phantom.material_at(starts, 0)
    pixels = np.stack([phantom.camera(frame).project(places[frame])[0] for frame in frames])
    strains = np.stack([phantom.strain(material, frame) for frame in frames])
    return starts, pixels, places, strains, np.stack([phantom.seen(places[frame], frame) for frame in frames])


def phantom_cells(run: endo4d.Run, phantom: Phantom) -> list[str]:
    starts, pixels, places, strains, seen = _phantom_truth(phantom)
    ours, strain = endo4d.track(run, starts, 0), endo4d.measure(run, starts, 0, what="strain")
    late = seen & (run.frames >= phantom.frames / 2)[:, None]
    misses = ours.positions - places
    return [
        f"{np.linalg.norm(ours.pixels - pixels, axis=2)[late].mean():.2f}",
        f"{np.linalg.norm(misses, axis=2)[seen].mean():.2f}",
        f"{np.linalg.norm(misses, axis=2)[ours.state == 'hidden'].mean():.2f}",
        f"{np.abs(np.stack(list(strain.columns.values()), 2) - strains)[seen].mean():.3f}",
    ]


def _named(phantom: Phantom) -> str:
    return f"{phantom.width}x{phantom.height}, {phantom.frames} frames"


def hard() -> str:
    rows = [[_named(phantom), *phantom_cells(_hard_run(phantom), phantom)] for phantom in HARD]
    return markdown(["", "Second half, px", "Seen, mm", "Hidden, mm", "Principal strain"], rows)


def _misses(
    run: endo4d.Run, starts: np.ndarray, pixels: np.ndarray, places: np.ndarray, scored: np.ndarray
) -> Iterator[Misses]:
    """Of pixels, places, displacements and distances. Every point starts in frame 0."""
    ours = endo4d.track(run, starts, 0, errors=True)
    moved, apart = (endo4d.measure(run, starts, 0, what=what, errors=True) for what in ("displacement", "distance"))
    assert ours.pixel_errors is not None and ours.position_errors is not None and moved.errors and apart.errors
    yield Misses.of(ours.pixels, pixels, ours.pixel_errors, scored)
    yield Misses.of(ours.positions, places, ours.position_errors, scored)
    values, bars = (np.stack([each[f"d{axis}"] for axis in "XYZ"], 2) for each in (moved.columns, moved.errors))
    yield Misses.of(values, places - places[0], bars, scored)
    one, other = np.triu_indices(len(starts), 1)
    lengths = np.linalg.norm(places[:, one] - places[:, other], axis=2)
    yield Misses.of(apart.values, lengths, apart.errors["distance"], scored[:, one] & scored[:, other])


def landmark_coverage(run: endo4d.Run, labels: Path) -> list[Misses]:
    truth = _truth(run, labels)
    which = np.flatnonzero(truth.is_start[0])
    which = which[:: -(-len(which) // 100)]  # every two of them make a distance
    pixels, places, scored = (
        each[:, which] for each in (truth.pixels, truth.positions, truth.visible & ~truth.is_start)
    )
    return list(_misses(run, truth.starts.pixels[which], pixels, places, scored))


def phantom_coverage(run: endo4d.Run, phantom: Phantom) -> list[Misses]:
    """Hidden points count too."""
    starts, *truth = _phantom_truth(phantom)
    starts, (pixels, places, strains, _) = starts[::2], (each[:, ::2] for each in truth)
    scored = np.stack([phantom.in_view(now, frame) & (frame > 0) for frame, now in enumerate(places)])
    strain = endo4d.measure(run, starts, 0, what="strain", errors=True)
    values, bars = (np.stack(list(each.values()), 2) for each in (strain.columns, strain.errors or {}))
    return [*_misses(run, starts, pixels, places, scored), Misses.of(values, strains, bars, scored)]


def error_bars(data: Path) -> str:
    found = {f"Hard phantom, {_named(phantom)}": phantom_coverage(_hard_run(phantom), phantom) for phantom in HARD}
    for name in STEREO_CLIPS:
        found[f"`{name}`"] = landmark_coverage(endo4d.Run(_stereo_run(data, name)["run"]), _labels(data, name))
    pins = endo4d.Run(fitted(data / SUPER, "default")["run"])
    found["`super_trial3`"] = landmark_coverage(pins, (data / SUPER).with_name("pins.csv"))
    rows = [[name, *map(str, misses), *[""] * (5 - len(misses))] for name, misses in found.items()]
    return markdown(["", "x, y", "X, Y, Z", "dX, dY, dZ", "Distance", "Strain"], rows)
