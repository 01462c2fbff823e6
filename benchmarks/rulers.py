"""Tables of lengths from one lens, with a tool's width as the ruler. Truth, and stereo, only score."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from fitted import fitted, scratch
from jaxtyping import Bool, Float
from landmarks import stereo_source
from shaft_phantom import ShaftPhantom, write_video
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.evaluation.bench.lengths import measure_against_shaft, measure_pairs
from endo4d.evaluation.options import EVALUATION
from endo4d.imaging.points import is_on_mask, rescale_pixels
from endo4d.measurement.tools.choices import ToolChoices
from endo4d.measurement.tools.instruments import Instruments
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun

NEAR_MM, _PAIRS = 20.0, 100
_FLAGS = "--depth-model shading"
_HEADER = ["", "Median error", "Read off the shaft", "Inside the bars", "Median bar"]
_LEFT_EYES = {"bowel": ("bowel/left.mp4", None), "pulling": ("pulling_full/images", 15)}
"""Each clip's left eye, and a frame in which a tool rests on the tissue if its motion shows no contact."""


def draw_pairs(size: tuple[int, int]) -> Float[np.ndarray, "pair 2 2"]:
    """Return pairs of pixels all over an image."""
    random = np.random.default_rng(0)
    starts = random.uniform(0, size, (9000, 2))
    pairs = np.stack([starts, starts + random.normal(0, max(size) / 8, starts.shape)], 1)
    return pairs[(np.abs(pairs / size - 0.5) < 0.48).all((1, 2))]


def score_pairs(
    instruments: Instruments,
    frame: int,
    pixels: Float[np.ndarray, "pair 2 2"],
    places: Float[np.ndarray, "pair 2 3"],
    usable: Bool[np.ndarray, " pair"],
    contact: Float[np.ndarray, "3"],
) -> list[Float[np.ndarray, "4 pair"]]:
    """Return the true length, ours, its bar and the baseline's: near the contact, and then further away."""
    true, is_near = (
        np.linalg.norm(places[:, 0] - places[:, 1], axis=1),
        np.linalg.norm(places - contact, axis=2) < NEAR_MM,
    )
    usable = usable & (true > EVALUATION.truth.min_length_mm) & (true < EVALUATION.truth.max_length_mm)
    return [
        np.array(
            [
                true[some],
                *measure_pairs(instruments.scaled_run, pixels[some], frame),
                measure_against_shaft(instruments, pixels[some]),
            ]
        )
        for some in (np.flatnonzero(usable & side)[:_PAIRS] for side in (is_near.all(1), ~is_near.all(1)))
    ]


def score_phantom(phantom: ShaftPhantom, instruments: Instruments) -> list[Float[np.ndarray, "4 pair"]]:
    """Return `score_pairs` in the middle frame."""
    frame, pixels = phantom.frames // 2, draw_pairs((phantom.width, phantom.height))
    places = phantom.positions(phantom.material_at(pixels, frame), frame)
    seen = phantom.seen(places.reshape(-1, 3), frame).reshape(-1, 2).all(1)
    return score_pairs(instruments, frame, pixels, places, seen, phantom.tips(frame)[0])


def _rows(
    name: str, scores: list[list[np.ndarray]], sides: tuple[str, ...] = ("near a contact", "further away")
) -> Iterator[list[str]]:
    for side, parts in zip(sides, zip(*scores, strict=True), strict=False):
        true, ours, bars, plain = np.hstack(parts)
        errors = [np.median(np.abs(each / true - 1)) for each in (ours, plain)]
        yield [
            f"{name}, {side}",
            *(f"{each:.0%}" for each in (*errors, (np.abs(ours - true) <= bars).mean(), np.median(bars / true))),
        ]


def ruler_phantom() -> str:
    scores = []
    for seed in range(100, 116):  # the options were set on seeds 0 to 11
        phantom = ShaftPhantom(
            480, 384, 24, seed, width_mm=(5, 8, 10)[seed % 3], hovering_width_mm=5 if seed % 2 else None
        )
        write_video(phantom, video := scratch() / "clip.mp4")
        with warnings.catch_warnings(action="ignore"):
            run = fitted_of(endo4d.fit_clip(video, scratch(), preset="fast", depth_model="shading", report=False))
        *others, touching = Instruments(run, ToolChoices.parse(None, None), None).sampled_tools
        widths = [phantom.width_mm, *(f"{tool.name.split()[0]}=5" for tool in others if tool.name != touching.name)]
        instruments = Instruments(run, ToolChoices.parse(widths, None), None)
        if instruments.scaled_run.unit == "approximate mm":
            scores.append(score_phantom(phantom, instruments))
    return markdown(_HEADER, [*_rows("Phantom", scores)]) + f"\n\nA contact was found in {len(scores)} of the 16 clips."


def _score_against_stereo(
    instruments: Instruments, stereo: FittedRun, frame: int, contact: np.ndarray
) -> list[np.ndarray]:
    lens, visible, window = stereo.record.lens, VisibleSurface(stereo, frame), stereo.window_at(frame)
    pixels = draw_pairs(size := (lens.width, lens.height))
    on_grid = rescale_pixels(pixels.reshape(-1, 2), size, stereo.record.working_size)
    seen = is_on_mask(window.masks.tissue(window.model_time(frame)), on_grid).reshape(-1, 2).all(1)
    return score_pairs(instruments, frame, pixels, visible.surface(pixels), seen, contact)


def ruler_real(data: Path) -> str:
    rows, widths = [], []
    for name, (left, frame) in _LEFT_EYES.items():
        source, flags = stereo_source(data, name)
        stereo = FittedRun(Path(fitted(source, "fast", flags=flags)["run"]))
        both = Instruments(stereo, ToolChoices.parse(None, None), None)
        width = float(np.median([width for width, _ in both.widths_of(both.sampled_tools).values()]))
        run = FittedRun(Path(fitted(data / left, "fast", flags=_FLAGS)["run"]))
        instruments = Instruments(run, ToolChoices.parse(width, frame), None)
        assert instruments.scaled_run.ruler
        contacts = instruments.scaled_run.ruler.contacts
        touched = [VisibleSurface(stereo, each.frame).material(np.array([each.pixel])) for each in contacts]
        frames = [each.frame for each in contacts], [run.frames[-1]] * len(contacts)
        then, last = (
            [
                _score_against_stereo(instruments, stereo, k, each.at([k])[0, 0])
                for k, each in zip(own, touched, strict=True)
            ]
            for own in frames
        )
        rows += [*_rows(f"`{name}`", then), *_rows(f"`{name}`", last, ("near it in the last frame",))]
        widths.append(f"{width:.1f} mm in `{name}`")
    return markdown(_HEADER, rows) + f"\n\nStereo measures the shafts as {' and '.join(widths)}."
