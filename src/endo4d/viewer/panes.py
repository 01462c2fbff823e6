"""The cameras of a tab's panes, which show the model and the source video.

Each camera has its pane's aspect ratio, with the endoscope's whole image in the middle.
"""

import numpy as np

from endo4d.geometry.camera import Camera
from endo4d.geometry.cutaway import add_cutaway
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import resize
from endo4d.viewer.messages import ViewState
from endo4d.viewer.options import VIEWER


def build_pane_camera(lens: Camera, view: ViewState, distance: float | None = None) -> Camera:
    """Return a pane's camera, at about the resolution of `lens`.

    With the tissue's `distance`, it takes the view's pose.
    """
    zoom = min(view.canvas[0] / lens.width, view.canvas[1] / lens.height)
    if zoom < 0.5:  # the browser scales the picture, and would throw most of it away
        lens, zoom = lens.resized(*(max(round(2 * zoom * side), 1) for side in (lens.width, lens.height))), 0.5
    lens_size = np.array([lens.width, lens.height])
    width, height = (
        (np.array(view.canvas) / zoom)
        .round()
        .clip(lens_size, VIEWER.drawing.max_pane_ratio * lens_size)
        .astype(int)
        .tolist()
    )
    pose = np.eye(4) if distance is None else np.reshape(view.pose, (4, 4)).copy()
    pose[:3, 3] *= distance or 0
    centre = lens.cx + (width - lens.width) // 2, lens.cy + (height - lens.height) // 2
    camera = Camera(width, height, lens.fx, lens.fy, *centre, lens.world_from_camera @ pose)
    return add_cutaway(camera, lens, distance or 0)


def pad_frame(color: RgbImage, lens: Camera, camera: Camera) -> RgbImage:
    """Resize and pad a frame of `lens`, given at any size, to the image of an unmoved pane `camera`."""
    width, height = round(lens.width * camera.fx / lens.fx), round(lens.height * camera.fy / lens.fy)
    image, left, top = (
        np.zeros((camera.height, camera.width, 3), np.uint8),
        (camera.width - width) // 2,
        (camera.height - height) // 2,
    )
    image[top : top + height, left : left + width] = resize(color, width, height)
    return image


def is_viewpoint_moved(view: ViewState) -> bool:
    """Return whether the model is viewed from another pose than the endoscope's."""
    return not np.allclose(np.reshape(view.pose, (4, 4)), np.eye(4), atol=1e-4)
