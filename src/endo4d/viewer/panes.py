"""The cameras of a tab's panes. Each has the pane's shape, with the endoscope's whole image in its middle."""

import numpy as np

from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import resize
from endo4d.viewer.messages import ViewState

_MOST_STRETCH = 5  # of a pane's side over the image's


def fit_camera(lens: Camera, view: ViewState, distance: float | None = None) -> Camera:
    """Return a pane's camera, with about the lens's pixels. Given the tissue's `distance`, it moves as the view has."""
    zoom = min(view.canvas[0] / lens.width, view.canvas[1] / lens.height)
    if zoom < 0.5:  # the browser scales the picture, and would throw most of it away
        lens, zoom = lens.resized(*(max(round(2 * zoom * side), 1) for side in (lens.width, lens.height))), 0.5
    own = np.array([lens.width, lens.height])
    width, height = (np.array(view.canvas) / zoom).round().clip(own, _MOST_STRETCH * own).astype(int).tolist()
    pose = np.eye(4) if distance is None else np.reshape(view.pose, (4, 4)).copy()
    pose[:3, 3] *= distance or 0
    centre = lens.cx + (width - lens.width) // 2, lens.cy + (height - lens.height) // 2
    return Camera(width, height, lens.fx, lens.fy, *centre, lens.world_from_camera @ pose)


def pad_frame(color: RgbImage, lens: Camera, camera: Camera) -> RgbImage:
    """Return a frame that `lens` shows, at any size, as the image of its pane's unmoved `camera`."""
    width, height = round(lens.width * camera.fx / lens.fx), round(lens.height * camera.fy / lens.fy)
    image, left, top = (
        np.zeros((camera.height, camera.width, 3), np.uint8),
        (camera.width - width) // 2,
        (camera.height - height) // 2,
    )
    image[top : top + height, left : left + width] = resize(color, width, height)
    return image


def is_turned(view: ViewState) -> bool:
    """Return whether the model is seen from elsewhere than the endoscope."""
    return not np.allclose(np.reshape(view.pose, (4, 4)), np.eye(4), atol=1e-4)
