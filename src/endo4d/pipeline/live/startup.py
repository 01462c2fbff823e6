"""Sets up a live run from its source and its first usable frame: the tracking size, the source of depth, the record."""

from importlib.metadata import version

import numpy as np

from endo4d.backends.cpu.matching import compute_correlation_means, compute_lucas_kanade_means, take_out_nans
from endo4d.backends.cpu.painting import classify_and_paint
from endo4d.data.feed import FedFrame, Feed
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import Provenance
from endo4d.errors import Endo4dError, check_choice
from endo4d.estimate.depth.steps import sharpen_steps
from endo4d.estimate.live.estimator import DepthFrom, LiveRig
from endo4d.estimate.masks.options import TOOLS
from endo4d.geometry.camera import Camera, Intrinsics
from endo4d.imaging.blurring import weighted_blur
from endo4d.imaging.diffusion import diffuse_on_grid
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import rescale_pixels, sample_bilinear, splat_points
from endo4d.pipeline.live.options import LIVE_PIPELINE
from endo4d.runs.record import LIVE, Record
from endo4d.runs.series import Series
from endo4d.stage_options import dump_stage_options

_DEPTH_DESCRIPTIONS: dict[DepthFrom, str] = {
    "given": "as given",
    "stereo": "matched live between the eyes",
    "uncalibrated stereo": "matched live between the eyes, without a calibration",
    "guess": "guessed",
}
_NO_SCALE_WARNINGS: dict[DepthFrom, str] = {
    "given": "depth has no stated unit (give it with --depth-scale), so lengths are relative, not mm",
    "uncalibrated stereo": "the stereo pair has no calibration, so its depth is relative; give --calibration for mm",
    "guess": "there is no measured depth, so the shape is a guess and the scale is unknown: lengths are relative",
}


def check_live_options(options: ReadOptions) -> None:
    """Refuse the estimators that need the whole clip, or seconds a frame."""
    slow = {"--tools sam": options.tools == "sam", "--tool-points": options.tool_points}
    slow |= {"--depth-model": options.depth_model not in (None, "shading"), "--poses colmap": options.poses == "colmap"}
    slow |= {"--sam-model": options.sam_model, "--keep": bool(options.keep), "--skip": bool(options.skip)}
    for flag, given in slow.items():
        if given:
            raise Endo4dError(
                flag, "cannot run live", "drop it, or give it to `endo4d prepare` and run live on that clip"
            )
    check_choice("--tools", options.tools, ["learned", "classical", "none"])
    options.check_tool_model()
    check_choice("--poses", options.poses, ["flow", "still"])


def reduce_for_tracking(lens: Camera) -> Camera:
    """Return the lens of the reduced images that are tracked. Their sides are multiples of 4, so quick to halve."""
    scale = min(LIVE_PIPELINE.max_tracking_area_px / (lens.width * lens.height), 1) ** 0.5
    return lens.resized(*(4 * max(round(side * scale / 4), 4) for side in (lens.width, lens.height)))


def choose_rig(feed: Feed, frame: FedFrame) -> LiveRig:
    """Return the tracker's set-up, with the best source of depth that the frame offers."""
    lens, options = reduce_for_tracking(feed.view.camera), feed.options
    stereo: DepthFrom = "stereo" if feed.baseline else "uncalibrated stereo"
    depth_from: DepthFrom = "given" if frame.depth is not None else "guess" if frame.right is None else stereo
    finds_tools_by_default = not feed.rigid and min(lens.width, lens.height) >= TOOLS.min_side_px
    finds_tools = options.tools != "none" if options.tools or options.tool_model else finds_tools_by_default
    baseline = feed.baseline if depth_from == "stereo" else None
    return LiveRig(lens, depth_from, baseline, options.right_lead, finds_tools, is_still=options.poses == "still")


def make_first_record(feed: Feed, frame: FedFrame, working_size: tuple[int, int], rig: LiveRig | None = None) -> Record:
    """Return the run's record before it has any window. `rig` is None until a frame has been usable."""
    depth_from = rig.depth_from if rig else None
    in_mm = depth_from == "stereo" or (depth_from == "given" and feed.depth_is_mm)
    masks_text = "model-labelled live" if rig and rig.finds_tools else "none: tools are not looked for"
    about = feed.about | {"masks": masks_text if frame.tissue is None else "as given"}
    poses_text = "still, as stated" if feed.options.poses == "still" else "estimated live"
    about |= {"poses": poses_text if frame.pose is None else "as given, as far as they can be used live"}
    return Record(
        versions={"endo4d": version("endo4d")},
        stage_options=dump_stage_options(),
        source=feed.name,
        source_sha256="",
        read_options=feed.options.resolved(),
        preset=LIVE,
        settings={},
        unit="mm" if in_mm else "relative",
        depth_is_prior=not rig or rig.depth_is_prior,
        about=about | ({"depth": _DEPTH_DESCRIPTIONS[depth_from]} if depth_from else {}),
        provenance=Provenance(focal_is_assumed=feed.view.focal_is_assumed, focal_error=feed.focal_error),
        warnings=[_NO_SCALE_WARNINGS[depth_from]] if depth_from and not in_mm else [],
        lens=Intrinsics.of(feed.view.camera),
        stored_eye=feed.view.stored_eye,
        working_size=working_size,
        baseline=rig.baseline if rig else None,
        frames=[frame.position],
        trained=[],
        times=[],
        seconds=None,
        world_from_camera=[],
        scale_is_known=bool(rig and not rig.depth_is_prior),
    )


def load_kernels() -> None:
    """Load the kernels now, so that no frame waits for them. The first time after installing, this compiles them."""
    plane = np.zeros((4, 4), np.float32)
    diffuse_on_grid(plane[..., None], plane[:, 1:], plane[1:], 1)
    compute_correlation_means(plane, plane, plane, 2)
    compute_lucas_kanade_means(plane, plane, plane, 2)
    take_out_nans(plane)
    sharpen_steps(9 * np.eye(4, dtype=np.float32), plane.astype(np.uint8), plane.astype(np.uint8))
    weighted_blur(plane, plane, 1)
    inpaint_smoothly(plane, plane > 0)
    Series(plane[None], 1)
    for points in plane, plane.astype(float):
        Camera(4, 4, 1, 1, 0, 0).project(points[:, :3])
        sample_bilinear(plane, pixels := points[:, :2])
        rescale_pixels(pixels, (4, 4), (2, 2))
        splat_points(plane, plane[0], pixels, (4, 4))
    empty, image = np.empty((0, 4), np.float32), np.zeros((4, 4, 3), np.uint8)
    bound = empty[:, :3], empty.astype(np.int32), empty, empty[:, 0], 0, plane[:, :3]
    classify_and_paint(
        *bound, plane[:3], np.dstack([plane, plane]), plane.astype(np.uint8), image, np.empty((0, 3), np.uint8)
    )
