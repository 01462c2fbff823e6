"""The report's pictures, as data URIs."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from PIL import Image

from endo4d.backends.threads import side_by_side
from endo4d.data.pixels import resize_tissue
from endo4d.evaluation.limits import pixel_limit
from endo4d.evaluation.original import Original
from endo4d.evaluation.probe import Probe
from endo4d.export.coverage import MEANING, coverage_image
from endo4d.export.replay import ASIDE_DEGREES
from endo4d.export.side_view import SideView
from endo4d.export.views import orbit, tissue_distance
from endo4d.imaging.legends import RgbImage, colored, with_color_bar
from endo4d.imaging.sampling import rescaled, resize, size_within
from endo4d.measurement.coverage import run_coverage
from endo4d.measurement.maps import Maps
from endo4d.runs.fitted import FittedRun

TRACK_COLORS = {"followed": (0, 200, 140), "hidden or out of view": (240, 228, 66), "lost or slipping": (30, 30, 30)}

_SIDE, _TURN_SIDE, _TURN_IMAGES = 640, 400, 30
_WORST_ERROR = 25  # grey levels, at the top of the colour bar
_TRAILS_EVERY = 5


def extremes_of(run: FittedRun, original: Original, scores: dict[str, Any]) -> list[dict[str, Any]]:
    """The best and the worst of the scored frames, beside the source."""
    found, ranked = [], sorted(scores["per_frame"], key=lambda row: row["psnr_tissue"])
    for title, row in {"Best": ranked[-1], "Worst": ranked[0]}.items():
        window = run.window_at(row["frame"])
        ours, truth = run.render(row["frame"]).color, next(original.colors(run.frames.searchsorted([row["frame"]])))
        tissue = resize_tissue(window.masks.tissue(window.model_time(row["frame"])), truth.shape[1::-1])
        error = cv2.transform(cv2.absdiff(ours, truth), np.full((1, 3), 1 / 3))
        heat = colored(error, 0, _WORST_ERROR) * tissue[..., None]
        heat = with_color_bar(resize(heat, *size_within(heat.shape, _TURN_SIDE)), 0, _WORST_ERROR, "grey levels")
        images = {"Render": _small(ours), "Source": _small(truth), "Error, on tissue": heat}
        found.append(row | {"title": title, "images": {name: webp([each]) for name, each in images.items()}})
    return found


def sides_of(run: FittedRun, frame: float) -> list[dict[str, str]]:
    """Colour and depth from the left, the endoscope and the right, with one colour scale."""
    maps, lens = Maps(run), run.record.lens
    size = size_within((lens.height, lens.width), _TURN_SIDE)
    turns = {
        f"{ASIDE_DEGREES}° to the left": -ASIDE_DEGREES,
        "The endoscope": 0,
        f"{ASIDE_DEGREES}° to the right": ASIDE_DEGREES,
    }
    cameras = {title: SideView(run, degrees).camera(frame).resized(*size) for title, degrees in turns.items()}
    span = maps.span("depth", [(frame, camera) for camera in cameras.values()])
    return [
        {
            "title": title,
            "color": webp([run.draw(frame, camera)]),
            "depth": webp([maps.image("depth", maps.values("depth", frame, camera), span, frame, camera)]),
        }
        for title, camera in cameras.items()
    ]


def coverage_of(run: FittedRun) -> dict[str, Any]:
    """What a moving camera never saw."""
    coverage, frames = run_coverage(run, run.frames)
    return {
        "share": coverage.never_seen_share,
        "frames": frames,
        "meaning": MEANING,
        "image": webp([coverage_image(coverage)]),
    }


def turning_of(run: FittedRun, frame: float) -> str:
    """An animation."""
    camera, distance = run.camera(frame), tissue_distance(run, frame)
    camera = camera.resized(*size_within((camera.height, camera.width), _TURN_SIDE))
    phases = np.linspace(0, 2 * np.pi, _TURN_IMAGES, endpoint=False)
    return webp(list(side_by_side(lambda phase: run.draw(frame, orbit(camera, distance, phase)), phases)), 70)


def tracks_of(probe: Probe, run: FittedRun) -> dict[int, str]:
    """By frame: the points where they were picked, and where the most are in doubt, with the way that they came."""
    lens = run.record.lens
    most = pixel_limit(max(lens.width, lens.height)).no
    kinds = np.select([probe.in_doubt(most), probe.seen], [2, 0], 1)
    enough = probe.in_view.sum(1) >= probe.in_view[0].sum() / 3
    later = int(np.lexsort([probe.frames, (probe.in_doubt(most) & probe.in_view).sum(1), enough])[-1])
    colors, pictures = list(TRACK_COLORS.values()), {}
    for index in sorted({0, later}):
        image = cv2.resize(probe.images[index], None, fx=(zoom := _SIDE / max(probe.images[index].shape)), fy=zoom)
        places = rescaled(probe.pixels, (lens.width, lens.height), image.shape[1::-1]).round().astype(np.int32)
        shown = probe.in_view[index]
        for point in np.flatnonzero(shown)[::_TRAILS_EVERY]:
            cv2.polylines(image, [places[: index + 1, point].copy()], False, (255, 255, 255), 1, cv2.LINE_AA)
        for place, kind in zip(places[index, shown].tolist(), kinds[later, shown], strict=True):
            for radius, color in (5, (255, 255, 255)), (4, colors[kind]):
                cv2.circle(image, place, radius, color, -1, cv2.LINE_AA)
        pictures[int(probe.frames[index])] = webp([image], 80)
    return pictures


def _small(image: RgbImage) -> RgbImage:
    return resize(image, *size_within(image.shape, _SIDE))


def webp(images: list[RgbImage], quality: int = 92) -> str:
    """Return the data URI of one image, or of an animation."""
    first, *others = map(Image.fromarray, images)
    first.save(data := BytesIO(), "WEBP", save_all=True, append_images=others, duration=100, quality=quality, method=0)
    return f"data:image/webp;base64,{b64encode(data.getvalue()).decode()}"
