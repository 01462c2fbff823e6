"""An entry in the style of the STIR challenge: stereo frames come one by one, and each wants its points at once."""

import cv2
import numpy as np

import endo4d


class Entry:
    def __init__(self, calibration: dict, points: np.ndarray) -> None:
        """`calibration` has the keys of STIR's calib.json of 2024. `points` are (x, y) in the first left image."""
        self._left, right = (np.array(calibration[f"{eye}cameramat"]) for eye in ("left", "right"))
        # Its eyes are rectified but have different centres, and its unit is the metre.
        self._shift = np.array([[1, 0, self._left[0, 2] - right[0, 2]], [0, 1, 0]], float)
        self._baseline = 1000 * float(np.linalg.norm(calibration["translation"]))
        self._points = points
        self._live: endo4d.Live | None = None

    def track(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From RGB images: each point's pixel, its place in the left camera in mm, and whether it is seen."""
        size = left.shape[1::-1]
        if self._live is None:
            (fx, _, cx), (_, fy, cy), _ = self._left
            self._live = endo4d.Live(camera=endo4d.Camera(*size, fx, fy, cx, cy), baseline=self._baseline)
            self._live.add_points(self._points)
        answer = self._live.step(left, cv2.warpAffine(right, self._shift, size))
        pose = answer.camera.world_from_camera
        return answer.pixels, (answer.positions - pose[:3, 3]) @ pose[:3, :3], answer.state == "seen"


if __name__ == "__main__":  # a red, patterned sheet 50 mm away that slides 1 pixel a frame
    pattern = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(192, 320, 1)), (0, 0), 2)
    sheet = ((1 + pattern[..., None]) * (170, 80, 70)).clip(0, 255).astype(np.uint8)
    lenses = {f"{eye}cameramat": [[250, 0, cx], [0, 250, 96], [0, 0, 1]] for eye, cx in (("left", 128), ("right", 138))}
    entry = Entry(lenses | {"translation": [-0.004, 0, 0]}, np.array([[120.0, 90]]))
    for frame in range(20):
        pixels, places, seen = entry.track(sheet[:, frame : frame + 256], sheet[:, frame + 10 : frame + 266])
    print(f"It ends at x = {pixels[0, 0]:.1f}, {places[0, 2]:.1f} mm away; the truth is 101 and 50")
