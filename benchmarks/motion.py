"""Tables of tracks, measurements and the priors. The presets were tuned on the phantom's seeds 0 to 2."""

import warnings
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from fitted import fitted, fitted_clip
from footage import C3VD, PULLING
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.clip import DecodedClip
from endo4d.data.phantom import Phantom
from endo4d.data.recording import read_clip
from endo4d.evaluation.phantom_scores import score_against_phantom

PHANTOMS = [Phantom(motion="pull", seed=11), Phantom(motion="breathe", seed=12), Phantom(motion="incision", seed=13)]
NO_PRIORS = "priors.smoothness=0 priors.volume=0 priors.strain=0"
PRIORS = {
    "None": NO_PRIORS + " flow.hidden_fill=blend",
    "Smoothness only as the fill of hidden flow": NO_PRIORS,
    "Smoothness": "priors.volume=0 priors.strain=0",
    "Smoothness and volume": "priors.strain=0",
    "All three: `default`": "seed=0",
}
_ERRORS = {
    "Track, seen, mm": "{track_error_seen_mm:.2f}",
    "Track, hidden, mm": "{track_error_hidden_mm:.2f}",
    "Distance": "{distance_error:.1%}",
    "Principal strain": "{strain_error:.3f}",
}


@cache
def errors(phantom: Phantom, settings: str = "seed=0", noisy: bool = False) -> dict[str, float]:
    run = endo4d.Run(fitted_clip(_with_noise(phantom.clip()) if noisy else phantom.clip(), "default", settings)["run"])
    return score_against_phantom(fitted_of(run), phantom, run.held_out, run.frames)


def _with_noise(clip: DecodedClip) -> DecodedClip:
    random, shape = np.random.default_rng(0), clip.depth.shape
    stray = np.where(random.random(shape) < 0.05, random.uniform(0.5, 1.5, shape), 1)
    return replace(clip, depth=(clip.depth * stray + random.normal(size=shape)).astype(np.float32))


def tracking() -> str:
    runs = {f"{each.motion}, seed {each.seed}": errors(each, "seed=0") for each in PHANTOMS}
    runs["pull, 1 mm of depth noise and 5% outliers"] = errors(PHANTOMS[0], noisy=True)
    rows = [[name, *(cell.format_map(found) for cell in _ERRORS.values())] for name, found in runs.items()]
    return markdown(["", *_ERRORS], rows)


def priors() -> str:
    rows, without = [], None
    for name, settings in PRIORS.items():
        found = [errors(phantom, settings) for phantom in PHANTOMS]
        hidden, seen, strain = (
            [each[key] for each in found] for key in ("track_error_hidden_mm", "track_error_seen_mm", "strain_error")
        )
        without = without or np.mean(hidden)
        change = f"{np.mean(hidden) / without - 1:+.0%}"
        rows.append([name, *(f"{mm:.3f}" for mm in hidden), change, f"{np.mean(seen):.3f}", f"{np.mean(strain):.4f}"])
    return markdown(["Priors", "Hidden: pull", "breathe", "incision", "Their mean", "Seen", "Strain"], rows)


def prior_cost(data: Path) -> str:
    psnr = [fitted(data / PULLING, "default", settings)["psnr"] for settings in ("seed=0", NO_PRIORS)]
    return f"On `pulling`, `default` scores {psnr[0]:.2f} dB with the priors and {psnr[1]:.2f} without."


def monocular(data: Path) -> str:
    """Pairs of points take turns as the known length. The scene is rigid, so true strain is zero."""
    clip, random, rows = read_clip(data / C3VD), np.random.default_rng(0), []
    for name, source in {"Its true depth": clip, "Monocular": replace(clip, depth=None)}.items():
        run = endo4d.Run(fitted_clip(source, "default", flags="--depth-model shading --pose-axes opencv")["run"])
        found = [_against_depth(run, clip, index, random) for index in range(len(clip))]
        lengths, areas, strains = (np.concatenate(part) for part in zip(*found, strict=True))
        cells = [f"{np.percentile(each, share):.1%}" for each in (lengths, areas) for share in (50, 90)]
        rows.append([name, *cells, f"{np.median(strains):.2f}"])
    header = ["Depth", "Distance, median", "90th percentile", "Area, median", "90th percentile", "Strain, median"]
    return markdown(header, rows)


def _against_depth(run: endo4d.Run, clip: DecodedClip, index: int, random: np.random.Generator) -> list[np.ndarray]:
    known = np.argwhere(cv2.erode((clip.tissue[index] & (clip.depth[index] > 0)).view(np.uint8), np.ones((15, 15))))
    pixels = known[random.choice(len(known), 30, replace=False)]
    truth = clip.camera(index).unproject(pixels[:, ::-1], clip.depth[index][tuple(pixels.T)])
    with warnings.catch_warnings(action="ignore"):
        ours = endo4d.track(run, pixels[:, ::-1], index).positions[index]
        strain = endo4d.measure(run, pixels[:, ::-1], index, what="strain", reference=index)
    pairs, corners = (np.array(list(combinations(range(len(pixels)), count))).T for count in (2, 3))
    lengths = np.divide(*(np.linalg.norm(each[pairs[0]] - each[pairs[1]], axis=1) for each in (ours, truth)))
    areas = np.divide(
        *(np.linalg.norm(np.cross(*each[corners[1:]] - each[corners[0]]), axis=1) for each in (ours, truth))
    )
    scales = np.ones(1) if run.unit == "mm" else lengths[:: len(lengths) // 20]
    others = (strain.evidence == "seen") & (run.frames != index)[:, None]
    return [
        np.abs(lengths[:, None] / scales - 1).ravel(),
        np.abs(areas[:, None] / scales**2 - 1).ravel(),
        np.abs(list(strain.columns.values())).max(0)[others],
    ]
