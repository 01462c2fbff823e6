"""Draws the pictures of `report.py`, as WebP data URIs."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from PIL import Image

from endo4d.backends.threads import map_in_parallel
from endo4d.data.pixels import resize_tissue
from endo4d.evaluation.limits import make_pixel_limit
from endo4d.evaluation.original import Original
from endo4d.evaluation.probe import Probe
from endo4d.export.coverage import MEANING, draw_coverage
from endo4d.export.options import EXPORT
from endo4d.export.side_view import SideView
from endo4d.export.views import measure_tissue_distance, orbit_camera
from endo4d.imaging.legends import RgbImage, add_color_bar, apply_colormap
from endo4d.imaging.points import rescale_pixels
from endo4d.imaging.sampling import limit_size, resize
from endo4d.measurement.coverage import measure_run_coverage
from endo4d.measurement.maps import Maps
from endo4d.runs.fitted import FittedRun

TRACK_COLORS = {"followed": (0, 200, 140), "hidden or out of view": (240, 228, 66), "lost or slipping": (30, 30, 30)}

_LARGE_SIDE_PX, _SMALL_SIDE_PX, _ORBIT_IMAGES = 640, 400, 30
_ERROR_BAR_TOP = 25  # the top of the error map's colour scale, in grey levels
_POINTS_PER_TRAIL = 5


def find_best_and_worst(scores: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the scores of the frames with the highest and the lowest PSNR on tissue, by their titles."""
    ranked = sorted(scores["per_frame"], key=lambda row: row["psnr_tissue"])
    return {"Best": ranked[-1], "Worst": ranked[0]}


def draw_best_and_worst(run: FittedRun, original: Original, scores: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the best and the worst scored frame, each with its render, its source and its error map."""
    extremes = []
    for title, row in find_best_and_worst(scores).items():
        window, source = run.window_at(row["frame"]), next(original.previews(run.frames.searchsorted([row["frame"]])))
        render = run.draw(row["frame"], run.camera(row["frame"]).resized(*source.shape[1::-1]))
        tissue = resize_tissue(window.masks.tissue(window.model_time(row["frame"])), source.shape[1::-1])
        error = cv2.transform(cv2.absdiff(render, source), np.full((1, 3), 1 / 3))
        heat = apply_colormap(error, 0, _ERROR_BAR_TOP) * tissue[..., None]
        heat = add_color_bar(resize(heat, *limit_size(heat.shape, _SMALL_SIDE_PX)), 0, _ERROR_BAR_TOP, "grey levels")
        images = {"Render": _shrink(render), "Source": _shrink(source), "Error, on tissue": heat}
        extremes.append(row | {"title": title, "images": {name: encode_webp([each]) for name, each in images.items()}})
    return extremes


def draw_side_views(run: FittedRun, frame: float) -> list[dict[str, str]]:
    """Return colour and depth from the left, the endoscope and the right, with one colour scale."""
    maps, lens = Maps(run), run.record.lens
    size = limit_size((lens.height, lens.width), _SMALL_SIDE_PX)
    angles = {
        f"{EXPORT.side_view_deg}° to the left": -EXPORT.side_view_deg,
        "The endoscope": 0,
        f"{EXPORT.side_view_deg}° to the right": EXPORT.side_view_deg,
    }
    cameras = {title: SideView(run, degrees).camera(frame).resized(*size) for title, degrees in angles.items()}
    span = maps.span("depth", [(frame, camera) for camera in cameras.values()])
    return [
        {
            "title": title,
            "color": encode_webp([run.draw(frame, camera)]),
            "depth": encode_webp([maps.image("depth", maps.values("depth", frame, camera), span, frame, camera)]),
        }
        for title, camera in cameras.items()
    ]


def describe_coverage(run: FittedRun) -> dict[str, Any]:
    """Return the picture and the fraction of the surface that a moving camera never saw."""
    coverage, frames = measure_run_coverage(run, run.frames)
    return {
        "share": coverage.never_seen_fraction,
        "frames": frames,
        "meaning": MEANING,
        "image": encode_webp([draw_coverage(coverage)]),
    }


def draw_orbit(run: FittedRun, frame: float) -> str:
    """Return an animation that orbits the model at this frame."""
    camera, distance = run.camera(frame), measure_tissue_distance(run, frame)
    camera = camera.resized(*limit_size((camera.height, camera.width), _SMALL_SIDE_PX))
    phases = np.linspace(0, 2 * np.pi, _ORBIT_IMAGES, endpoint=False)
    return encode_webp(
        list(map_in_parallel(lambda phase: run.draw(frame, orbit_camera(camera, distance, phase)), phases)), 70
    )


def draw_tracks(probe: Probe, run: FittedRun) -> dict[int, str]:
    """Return two pictures of the probe's points with their trails, by frame.

    One is of the frame in which they were picked, and one of that in which the most are lost or slipping. Both colour
    the points by their state in the second.
    """
    lens = run.record.lens
    max_error_px = make_pixel_limit(max(lens.width, lens.height)).no
    kinds = np.select([probe.is_lost_or_slipping(max_error_px), probe.seen], [2, 0], 1)
    has_enough_in_view = probe.in_view.sum(1) >= probe.in_view[0].sum() / 3
    worst = int(
        np.lexsort(
            [probe.frames, (probe.is_lost_or_slipping(max_error_px) & probe.in_view).sum(1), has_enough_in_view]
        )[-1]
    )
    colors, pictures = list(TRACK_COLORS.values()), {}
    for index in sorted({0, worst}):
        image = cv2.resize(
            probe.images[index], None, fx=(zoom := _LARGE_SIDE_PX / max(probe.images[index].shape)), fy=zoom
        )
        pixels = rescale_pixels(probe.pixels, (lens.width, lens.height), image.shape[1::-1]).round().astype(np.int32)
        shown = probe.in_view[index]
        for point in np.flatnonzero(shown)[::_POINTS_PER_TRAIL]:
            cv2.polylines(image, [pixels[: index + 1, point].copy()], False, (255, 255, 255), 1, cv2.LINE_AA)
        for pixel, kind in zip(pixels[index, shown].tolist(), kinds[worst, shown], strict=True):
            for radius, color in (5, (255, 255, 255)), (4, colors[kind]):
                cv2.circle(image, pixel, radius, color, -1, cv2.LINE_AA)
        pictures[int(probe.frames[index])] = encode_webp([image], 80)
    return pictures


def _shrink(image: RgbImage) -> RgbImage:
    return resize(image, *limit_size(image.shape, _LARGE_SIDE_PX))


def encode_webp(images: list[RgbImage], quality: int = 92) -> str:
    """Return the data URI of one image, or of an animation."""
    first, *others = map(Image.fromarray, images)
    first.save(data := BytesIO(), "WEBP", save_all=True, append_images=others, duration=100, quality=quality, method=0)
    return f"data:image/webp;base64,{b64encode(data.getvalue()).decode()}"
