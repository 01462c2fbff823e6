"""Write the phantom as a real stereo endoscope would record it, with the blur, noise and compression of real video."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from endo4d.data.phantom.phantom import Phantom
from endo4d.imaging.legends import RgbImage

BASELINE_MM, FPS = 5.0, 25
_SHUTTER_FRAMES = 0.4
_CONTRAST = 0.55
"""The fraction of the tissue's fine pattern that is kept. Real tissue has less than the plain phantom."""
_NOISE_GREY_LEVELS = 2.5
_CRF = 18  # x264's constant rate factor
_DETERMINISTIC_X264 = {"threads": "1", "x264-params": "asm=0"}  # with its SIMD code, x264's output differs between runs


def make_hard_phantom(width: int = 320, height: int = 256, frames: int = 120, seed: int = 0) -> Phantom:
    """Return a phantom that is hard to track: wet tissue that beats about every 13 frames, under a hovering tool."""
    return Phantom(width, height, frames, seed, motion="breathe", beats=(frames - 1) / 13.3, wetness=3.0)


def write_recording(phantom: Phantom, folder: Path) -> None:
    """Write two H.264 videos, their calibration and the tool's masks. No depth or poses are written."""
    (folder / "masks").mkdir(parents=True)
    phantom.view(0)  # paints the texture, which the threads then share
    for eye, name in enumerate(["left", "right"]):
        with av.open(str(folder / f"{name}.mp4"), "w") as container, ThreadPoolExecutor(2) as pool:
            stream = container.add_stream("h264", FPS, {"crf": str(_CRF), "preset": "veryfast"} | _DETERMINISTIC_X264)
            encoder = stream.codec_context
            encoder.width, encoder.height, encoder.pix_fmt = phantom.width, phantom.height, "yuv420p"
            encoder.colorspace = 6  # BT.601, as in the conversion below; untagged HD would be read as BT.709
            count = phantom.frames
            for frame, (color, tissue) in enumerate(
                pool.map(_render_degraded_frame, [phantom] * count, range(count), [eye] * count)
            ):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(color, "rgb24")))
                if eye == 0:
                    Image.fromarray(~tissue).save(folder / "masks" / f"{frame:06}.png")
            container.mux(stream.encode())
    lens = phantom.camera(0)
    matrix = [[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]]
    rig = {"M1": matrix, "M2": matrix, "R": np.eye(3).tolist(), "T": [-BASELINE_MM, 0, 0]}
    (folder / "calibration.json").write_text(json.dumps(rig), "utf-8")


def _render_degraded_frame(phantom: Phantom, frame: int, eye: int) -> tuple[RgbImage, np.ndarray]:
    """Return one eye's image, with motion blur, defocus, a changing exposure and noise, and its tissue mask."""
    left = phantom.camera(frame)
    pose = left.world_from_camera.copy()
    pose[:3, 3] += eye * BASELINE_MM * pose[:3, 0]
    views = [
        phantom.view(frame + offset, left.moved_to(pose)) for offset in (-_SHUTTER_FRAMES / 2, _SHUTTER_FRAMES / 2)
    ]
    color = (views[0].color.astype(np.float32) + views[1].color) / 2
    glare = (color.min(2, keepdims=True) / 255) ** 2
    shading = cv2.GaussianBlur(color, (0, 0), 4)
    color = shading + (_CONTRAST + (1 - _CONTRAST) * glare) * (color - shading)
    color = cv2.GaussianBlur(color, (0, 0), 0.7 + 0.3 * np.sin(frame / 11))
    color *= 1 + 0.15 * np.sin(frame / 7 + phantom.seed)
    color += _NOISE_GREY_LEVELS * np.random.default_rng([phantom.seed, frame, eye]).standard_normal(color.shape)
    return np.rint(color).clip(0, 255).astype(np.uint8), views[0].tissue & views[1].tissue
