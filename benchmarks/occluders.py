"""Truth that can be made: a rod with the look of tissue is pasted over a stereo clip, and no mask is given for it.

python occluders.py CLIPS OUT takes the folder of `shared_clips.py`, and writes clips for `endo4d bench`.
"""

import shutil
import sys
from pathlib import Path

import cv2
import numpy as np

from endo4d.data.options import ReadOptions
from endo4d.data.source import find_footage

STARTS = {"heart": 70, "pulling": 4, "bowel": 40}
"""The frame in which the rod comes in."""
WIDTH_PX, CROSSING_FRAMES, FRAMES_AFTER, _DISPARITY_PX = 90, 24, 20, 30


def paste_rod(image: np.ndarray, skin: np.ndarray, progress: float, shift: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the image with a slanted rod that has crossed this share of it, and the rod's mask."""
    y, x = np.indices(image.shape[:2], np.float32)
    slant = 0.25 * (y - len(y) / 2)
    reach = WIDTH_PX / 2 + slant.max()
    across = x - slant + shift - np.float32(progress * (x.shape[1] + 2 * reach) - reach)
    rod = cv2.remap(skin, across + skin.shape[1] / 2, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    mask = (np.abs(across) < WIDTH_PX / 2) & (0 < progress < 1)
    return np.where(mask[..., None], rod, image), mask


def write_occluded(clip: Path, out: Path, start: int) -> None:
    """The rod is cut from the clip's own first frame, upside down."""
    images, skin = find_footage(clip, ReadOptions(), []).images, None
    for frame, eyes in enumerate(
        images.read(range(min(start + CROSSING_FRAMES + FRAMES_AFTER, len(images.positions))))
    ):
        skin = eyes[0][::-1].copy() if skin is None else skin
        for side, image, shift in zip(("left", "right"), eyes, (0, _DISPARITY_PX), strict=True):
            (out / side).mkdir(parents=True, exist_ok=True)
            pasted = paste_rod(image, skin, (frame - start) / CROSSING_FRAMES, shift)[0]
            cv2.imwrite(str(out / side / f"{frame:04}.png"), pasted[..., ::-1])
    shutil.copy(clip / "calibration.yaml", out)
    header, *rows = (clip / "truth_tracks.csv").read_text("utf-8").splitlines()
    kept = [row for row in rows if not 0 < int(row.split(",")[1]) < start + CROSSING_FRAMES]
    (out / "truth_tracks.csv").write_text("\n".join([header, *kept]), "utf-8")


if __name__ == "__main__":
    for name, start in STARTS.items():
        write_occluded(Path(sys.argv[1], name), Path(sys.argv[2], name), start)
