"""Truth that can be made: a rod with the look of tissue is pasted over a stereo clip, and no mask is given for it.

The heart is also spoilt by smoke, a flash, blur and dropped frames.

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


def add_smoke(image: np.ndarray, progress: float) -> np.ndarray:
    """Return the image behind a drifting cloud that leaves as little as a tenth of its contrast."""
    cloud = cv2.resize(
        np.random.default_rng(0).random((5, 18), np.float32), (3 * image.shape[1], len(image)), None, 0, 0, 2
    )
    density = np.sin(np.pi * progress) * (
        0.6 + 0.3 * np.roll(cloud, round(400 * progress), 1)[:, : image.shape[1], None]
    )
    return (image * (1 - density) + 190 * density).clip(0, 255).astype(np.uint8)


SPOILERS = {
    "smoke": add_smoke,
    "flash": lambda image, progress: cv2.convertScaleAbs(image, alpha=4, beta=80) if 0.4 < progress < 0.6 else image,
    "blur": lambda image, progress: cv2.GaussianBlur(image, (0, 0), 8 * np.sin(np.pi * progress)),
}


def write_spoilt(clip: Path, out: Path, start: int, kind: str) -> None:
    """The rod is cut from the clip's own first frame, upside down. Dropped frames repeat the one before."""
    images, skin, last = find_footage(clip, ReadOptions(), []).images, None, None
    count = min(start + CROSSING_FRAMES + FRAMES_AFTER, len(images.positions))
    for frame, eyes in enumerate(images.read(range(count))):
        skin, progress = eyes[0][::-1].copy() if skin is None else skin, (frame - start) / CROSSING_FRAMES
        last = last if kind == "dropped" and 0 < progress < 1 and frame % 6 else eyes
        for side, image, shift in zip(("left", "right"), last, (0, _DISPARITY_PX), strict=True):
            if 0 < progress < 1 and kind != "dropped":
                image = paste_rod(image, skin, progress, shift)[0] if kind == "rod" else SPOILERS[kind](image, progress)
            (out / side).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(out / side / f"{frame:04}.png"), image[..., ::-1])
    shutil.copy(clip / "calibration.yaml", out)
    header, *rows = (clip / "truth_tracks.csv").read_text("utf-8").splitlines()
    kept = [row for row in rows if not 0 < int(row.split(",")[1]) < start + CROSSING_FRAMES]
    (out / "truth_tracks.csv").write_text("\n".join([header, *kept]), "utf-8")


if __name__ == "__main__":
    for name, start in STARTS.items():
        write_spoilt(Path(sys.argv[1], name), Path(sys.argv[2], f"{name}_rod"), start, "rod")
    for kind in *SPOILERS, "dropped":
        write_spoilt(Path(sys.argv[1], "heart"), Path(sys.argv[2], f"heart_{kind}"), 12, kind)
