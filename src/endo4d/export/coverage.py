"""Shows which of the surface the camera never saw, as an image and as JSON, for `--format coverage` and the report."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.export.frames import write_png
from endo4d.files import write_json
from endo4d.imaging.legends import RgbImage, add_color_key, add_label
from endo4d.measurement.coverage import Coverage
from endo4d.runs.fitted import FittedRun

FILES = "coverage.png", "coverage.json"
MEANING = (
    "It was always behind a fold or a tool, or nearly edge-on, or on a side of a tube that the camera never turned to. "
    "This is a rough figure: hidden tissue is taken to be as flat as it can be, and small folds are smoothed over, so "
    "more may have been missed."
)
"""The explanation of "never seen" that goes with the figure."""

_NEVER_SEEN_COLOR, _PANEL_SIDE_PX = (0, 230, 255), 360
# Each panel's right and down directions, in the camera's axes. In a side panel, the camera points to the right.
_VIEWS = {
    "from behind the camera": ((1, 0, 0), (0, 1, 0)),
    "its left wall": ((0, 0, 1), (0, 1, 0)),
    "its right wall": ((0, 0, 1), (0, -1, 0)),
    "its floor": ((0, 0, 1), (1, 0, 0)),
    "its roof": ((0, 0, 1), (-1, 0, 0)),
}


def draw_coverage(coverage: Coverage) -> RgbImage:
    """Draw the surface from five sides. Back faces are culled, so that a tube is seen cut open."""
    panels = [add_label(_draw_panel(coverage, np.array(axes)), title) for title, axes in _VIEWS.items()]
    rows = np.hstack(panels[:3]), np.hstack([np.zeros_like(panels[0]), *panels[3:]])
    return add_color_key(
        np.vstack(rows), {f"never seen: {coverage.never_seen_fraction:.0%} of the surface": _NEVER_SEEN_COLOR}
    )


def write_coverage(
    run: FittedRun, coverage: Coverage, frames: Float[np.ndarray, " frame"], warnings: list[str], out: Path
) -> None:
    """Write the two `FILES` in the folder `out`."""
    image, figures = (out / name for name in FILES)
    write_png(image, draw_coverage(coverage))
    about = {
        "never_seen_share": round(coverage.never_seen_fraction, 4),
        "meaning": MEANING,
        "frames": [float(frames[0]), float(frames[-1])],
        "shape_evidence": run.record.shape_evidence,
        "warnings": warnings,
        "unit": run.unit,
        "patch_size": coverage.size,
        "never_seen_patches": coverage.positions[~coverage.is_seen].tolist(),
    }
    write_json(figures, about, indent=None)


def _draw_panel(coverage: Coverage, plane: Float[np.ndarray, "2 3"]) -> RgbImage:
    """Draw the patches in orthographic projection along the normal of `plane`, from far to near."""
    axes, image = (
        coverage.axes @ np.vstack([plane, np.cross(*plane)]).T,
        np.zeros((_PANEL_SIDE_PX, _PANEL_SIDE_PX, 3), np.uint8),
    )
    if not len(positions := coverage.positions @ axes):
        return image
    low, high = np.percentile(coverage.positions @ coverage.axes, [0.1, 99.9], axis=0)
    scale = 0.9 * _PANEL_SIDE_PX / ((high - low).max() + coverage.size)
    pixels = np.rint(scale * (positions - (low + high) / 2 @ coverage.axes.T @ axes) + _PANEL_SIDE_PX / 2).astype(int)[
        :, :2
    ]
    colors, radius = (
        np.where(coverage.is_seen[:, None], coverage.colors, _NEVER_SEEN_COLOR),
        int(np.ceil(0.7 * scale * coverage.size)),
    )
    order = np.argsort(-positions[:, 2])
    order = order[coverage.normals[order] @ axes[:, 2] < 0]
    for centre, color in zip(pixels[order].tolist(), colors[order].tolist(), strict=True):
        cv2.circle(image, centre, radius, color, -1)
    return image
