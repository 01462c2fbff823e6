"""Tables of shape and path from monocular video. Truth and the right eye only score."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from fitted import fitted, scratch
from paths import path_error
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.clip import DecodedClip
from endo4d.data.options import ReadOptions
from endo4d.data.phantom.tube import Tube
from endo4d.data.pixels import resize_depth
from endo4d.data.recording import read_clip
from endo4d.estimate.depth.stereo import match_single_frame
from endo4d.imaging.sampling import limit_size, resize
from endo4d.measurement.coverage import measure_run_coverage
from endo4d.measurement.options import MEASUREMENT

Depths = dict[int, np.ndarray]
_FOCAL = 270
_TUBE = Tube(256, 208, frames=48, travel=30)
TUBES = {
    "Rigid": replace(_TUBE, seed=11, squeeze=0),
    "Rigid, with almost no pattern": replace(_TUBE, seed=12, squeeze=0, contrast=0.03),
    "Contracting by 6%": replace(_TUBE, seed=13),
    "Contracting by 20%": replace(_TUBE, seed=14, squeeze=0.2),
}


def _depth_error(found: Depths, truth: Depths) -> float:
    """The mean relative one, with one scale for all frames."""
    ratios = []
    for frame, depth in truth.items():
        ours = resize_depth(found[frame], *depth.shape[::-1])
        ratios.append(ours[(ours > 0) & (depth > 0)] / depth[(ours > 0) & (depth > 0)])
    return float(np.abs((each := np.concatenate(ratios)) / np.median(each) - 1).mean())


def _shape_cells(run: endo4d.Run, truth: Depths) -> list[str]:
    error = _depth_error({frame: run.render(frame).depth for frame in truth}, truth)
    return [f"{error:.1%}", f"{fitted_of(run).record.depth_error:.0%}"]


def _path(run: endo4d.Run, poses: np.ndarray) -> str:
    if not fitted_of(run).camera_moves:
        return "still"
    return f"{path_error(np.stack([run.camera(k).world_from_camera for k in run.frames]), poses, rescaled=True):.2f}"


def _measured(run: endo4d.Run, lens: endo4d.Camera, frame: int, depth: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each distance's relative error, given each of some others; whether it is in its bar; and the strains seen."""
    random, known = np.random.default_rng(frame), np.argwhere(depth[15:-15, 15:-15] > 0) + 15
    pixels = known[random.choice(len(known), 30, replace=False)][:, ::-1]
    places, (one, other) = lens.unproject(pixels, depth[pixels[:, 1], pixels[:, 0]]), np.triu_indices(len(pixels), 1)
    with warnings.catch_warnings(action="ignore"):
        apart = endo4d.measure(run, pixels, frame, what="distance", errors=True)
        strain = endo4d.measure(run, pixels, frame, what="strain", reference=frame)
    assert apart.errors
    ratios = apart.values[frame] / np.linalg.norm(places[one] - places[other], axis=1)
    inside = np.abs(1 - np.median(ratios) / ratios) <= apart.errors["distance"][frame] / apart.values[frame]
    seen = (strain.evidence == "seen") & (run.frames != frame)[:, None]
    return (
        np.abs(ratios[:, None] / ratios[::20] - 1).ravel(),
        inside,
        np.abs(list(strain.columns.values())).max(0)[seen],
    )


def bare_video(data: Path) -> str:
    folder, columns = data / "c3vd_video", []
    truth = {int(path.stem): tifffile.imread(path) for path in sorted((folder / "truth_depth").iterdir())}
    poses = np.loadtxt(folder / "truth_pose.txt", delimiter=",").reshape(-1, 4, 4).mT
    for flags in f"--focal {_FOCAL}", "":
        scores = fitted(folder / "video.mp4", "fast", flags=f"--holdout 8 --tools none --depth-model shading {flags}")
        run = endo4d.Run(scores["run"])
        lens = replace(run.camera(0).moved_to(np.eye(4)), fx=_FOCAL, fy=_FOCAL)
        found = zip(*(_measured(run, lens, frame, truth[frame]) for frame in (60, 210)), strict=True)
        distances, inside, strains = map(np.concatenate, found)
        cells = [*_shape_cells(run, truth), _path(run, poses), f"{np.median(distances):.1%}", f"{inside.mean():.0%}"]
        cells += [f"{np.median(strains):.3f}", f"{run.camera(0).fx:.0f}"]
        cells += [f"{measure_run_coverage(fitted_of(run), run.frames)[0].never_seen_fraction:.0%}"]
        blends = " / ".join(
            f"{each['psnr_tissue']:.1f}" for each in (scores, scores["flow_blend"], scores["neighbour_blend"])
        )
        columns.append([*cells, blends])
    names = [
        "Depth: mean error, one scale for all frames",
        "The standard deviation that the run states",
        "Path error after a similarity, mm",
        "Distances given one known length: median error",
        "Distances inside their 90% bars",
        "Strain, which is all error: median",
        "Focal length, px",
        "Never seen",
        "Tissue PSNR / flow blend / neighbour blend",
    ]
    return markdown(["", f"`--focal {_FOCAL}`", "Without"], [list(row) for row in zip(names, *columns, strict=True)])


def _from_one_eye(clip: DecodedClip, *, masks: bool = True) -> endo4d.Run:
    size = limit_size(clip.tissue.shape[1:], 320)
    color = np.stack([resize(each, *size) for each in clip.color])
    tissue = np.stack([resize(each.astype(np.float32), *size) > 0.99 for each in clip.tissue]) if masks else None
    source = endo4d.Clip(color, tissue=tissue, camera=clip.lens.moved_to(np.eye(4)).resized(*size))
    with warnings.catch_warnings(action="ignore"):
        tools = None if masks else "classical"
        return endo4d.fit_clip(source, scratch(), preset="fast", depth_model="shading", tools=tools, report=False)


def left_eyes(data: Path) -> str:
    rows = []
    for name in "bowel", "pulling_full", "heart", "surgt_stereo":
        clip = read_clip(data / name, ReadOptions(frames=(0, 100) if name == "heart" else None))
        truth = {
            int(k): (match_single_frame(clip, k)[0] if clip.depth is None else clip.depth[k]) * clip.tissue[k]
            for k in clip.sample_indices(8)
        }
        run, wall = _from_one_eye(clip, masks=clip.has_masks), {k: np.ones_like(each) for k, each in truth.items()}
        record = fitted_of(run).record
        found = (
            "moves" if fitted_of(run).camera_moves else "still",
            "parallax" if record.provenance.parallax else "a guess",
        )
        rows.append([f"`{name}`", *found, *_shape_cells(run, truth), f"{_depth_error(wall, truth):.1%}"])
    return markdown(["", "Camera", "Shape", "Depth error", "Stated", "A flat wall"], rows)


def tubes() -> str:
    rows = []
    for name, tube in TUBES.items():
        clip = tube.clip()
        run, middle = _from_one_eye(clip), tube.frames // 2
        distances, inside, _ = _measured(run, clip.lens.moved_to(np.eye(4)), middle, clip.depth[middle])
        shares = (
            measure_run_coverage(fitted_of(run), run.frames)[0].never_seen_fraction,
            tube.never_seen_share(MEASUREMENT.coverage.max_view_angle_deg),
        )
        cells = [
            *_shape_cells(run, {int(k): clip.depth[k] for k in clip.sample_indices(8)}),
            _path(run, clip.world_from_camera),
        ]
        rows.append(
            [name, *cells, f"{np.median(distances):.1%}", f"{inside.mean():.0%}", "{:.0%} / {:.0%}".format(*shares)]
        )
    header = ["", "Depth error", "Stated", "Path, mm", "Distances", "Inside their bars", "Never seen: found / true"]
    return markdown(header, rows)


def fold_bars() -> str:
    """Return the errors of distances in folded tubes given one known length, and their bars given the best scale."""
    rows = []
    for name, squeeze in ("rigid", 0.0), ("contracting by 3%", 0.03):
        found = []
        for seed in range(30, 34):
            tube = Tube(320, 256, frames=20, seed=seed, travel=20, squeeze=squeeze)
            clip = tube.clip()
            run = _from_one_eye(clip)
            found += [_measured(run, clip.lens.moved_to(np.eye(4)), frame, clip.depth[frame]) for frame in (5, 15)]
        errors, inside, _ = map(np.concatenate, zip(*found, strict=True))
        rows.append([name, f"{np.median(errors):.1%}", f"{inside.mean():.0%}"])
    return markdown(["Phantom colon", "Distances: median error", "Inside their 90% bars"], rows)
