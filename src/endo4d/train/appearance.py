"""Starting the colour curves from the frames."""

import cv2
import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from endo4d.backends.gaussians import APPEARANCE, COLOR, DEPTH, MEAN, OPACITY, ImagePlanes, PackedCamera, Rows
from endo4d.backends.rows import centre_pixels, centres
from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.geometry.timeline import Timeline
from endo4d.imaging.bridging import bridge
from endo4d.imaging.sampling import grow_mask, lands_on, sample, shrink_mask
from endo4d.model.scene import Curves, Scene

_BEHIND = 1.06
_RESTING = 10.0  # takes the logit of a nearly opaque Gaussian to where nothing is drawn
_AT_ONCE = 4096  # Gaussians; all at once would take a second copy of the curves
_STIFFNESS = 0.02  # keeps knots between frames from ringing


def covered(rows: Rows, surfaces: Surfaces | None, index: int, reach: int) -> Bool[np.ndarray, " gaussian"]:
    """Behind another layer, by `reach` samples or more inside its outline; a negative one reaches outside it."""
    if not (surfaces and np.isfinite(surfaces.step)):
        return np.zeros(len(rows), bool)
    relief, kernel = surfaces.relief(index), np.ones((2 * abs(reach) + 1,) * 2)
    depth = cv2.dilate(relief.depth, kernel) if reach > 0 else cv2.erode(relief.depth, kernel)
    relief = Relief(
        np.where(grow_mask(relief.edges, abs(reach)), depth, relief.depth), surfaces.tissue[index], relief.step
    )
    return relief.hides(*surfaces.cameras[index].project(rows[:, MEAN].numpy()))


@torch.no_grad()
def start_curves(
    scene: Scene,
    clip: DecodedClip,
    surfaces: Surfaces | None,
    timeline: Timeline,
    resting: Bool[np.ndarray, "frame gaussian"] | None,
) -> Curves:
    """Fit each Gaussian's curve to the colours along its path. Its mean colour goes to its row.

    It fades out in the frames where it is `resting`.
    """
    colors, seen = torch.empty(len(clip), len(scene), 3), np.empty((len(clip), len(scene)), bool)
    gains = torch.ones(len(clip), len(scene) if scene.light else 1, 1)

    def look(index: int) -> None:
        pixels = centres(rows := scene.rows_at(time := float(clip.times[index])), clip.camera(index))
        seen[index] = lands_on(shrink_mask(clip.tissue[index], 1), pixels) & ~covered(rows, surfaces, index, -1)
        colors[index] = torch.from_numpy(sample(clip.color[index].astype(np.float32), pixels)) / 255
        if scene.light:
            gains[index, :, 0] = scene.light.gains(rows, torch.from_numpy(scene.light.state_at(time)))

    list(side_by_side(look, range(len(clip))))
    bridge(colors.div_(gains).numpy(), seen, ~seen)
    never = torch.from_numpy(~seen.any(0))
    colors[:, never] = scene.rows[never, COLOR]
    scene.rows[:, COLOR] = colors.mean(0)
    colors.sub_(scene.rows[:, COLOR]).mul_(gains)

    basis, steps = timeline.matrix(clip.times).astype(np.float64), np.diff(np.eye(timeline.knots), axis=0)
    knots_from_frames = torch.tensor(np.linalg.solve(basis.T @ basis + _STIFFNESS * steps.T @ steps, basis.T)).float()
    shares = torch.tensor((basis / basis.sum(0).clip(1e-9)).T).float()
    knots = torch.zeros(timeline.knots, len(scene), APPEARANCE)
    for first in range(0, len(scene), _AT_ONCE):
        some = slice(first, first + _AT_ONCE)
        knots[:, some, COLOR] = torch.tensordot(knots_from_frames, colors[:, some], 1)
        if resting is not None:
            knots[:, some, OPACITY] = -_RESTING * (shares @ torch.from_numpy(resting[:, some]).float())
    return Curves(timeline, knots)


def is_behind(rows: Rows, view: PackedCamera, image: ImagePlanes) -> Bool[Tensor, " gaussian"]:
    """Well behind the surface that was drawn. What little shows of these must not teach their curves."""
    index, depth, _ = centre_pixels(rows, view, image.shape[1:])
    return depth > _BEHIND * image.detach()[DEPTH].view(-1)[index]
