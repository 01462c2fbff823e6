"""Write the manual's pictures and the tutorial's sample video, all from the phantom. `make animation` runs it."""

import json
import re
import runpy
import shlex
from contextlib import chdir
from itertools import islice
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

import av
import numpy as np
import yaml
from PIL import Image

import endo4d
from endo4d.api.run import fitted_of
from endo4d.cli.main import main as run_command
from endo4d.data.phantom import Phantom
from endo4d.data.phantom.recording import write_recording
from endo4d.export.demo import draw_demo_images

DOCS = Path(__file__).resolve().parent
SAMPLE = Phantom(seed=41)
"""The scene of the tutorial's video. No preset was tuned on its seed."""


def read_frames(path: str) -> list[np.ndarray]:
    """Return a video's frames as RGB."""
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def follow_tutorial() -> None:
    """Copy the sample into the working folder, and do there what each code block of the tutorial says."""
    copytree(DOCS / "sample", ".", dirs_exist_ok=True)
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.DOTALL):
        if language == "csv":
            Path("points.csv").write_text(text, "utf-8")
        elif run_command(shlex.split(text)[1:]):
            raise SystemExit(f"The tutorial's command failed: {text}")


def write_sample() -> None:
    """Write the tutorial's side-by-side video and its calibration."""
    write_recording(SAMPLE, Path("eyes"))
    (DOCS / "sample").mkdir(exist_ok=True)
    with av.open(str(DOCS / "sample" / "surgery.mp4"), "w") as video:
        stream = video.add_stream("h264", 25, {"crf": "18"}, width=2 * SAMPLE.width, height=SAMPLE.height)
        for eyes in zip(read_frames("eyes/left.mp4"), read_frames("eyes/right.mp4"), strict=True):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.hstack(eyes), "rgb24")))
        video.mux(stream.encode())
    rig = json.loads(Path("eyes/calibration.json").read_text("utf-8"))
    (DOCS / "sample" / "rig.yaml").write_text(yaml.safe_dump(rig, default_flow_style=None), "utf-8")


def draw_tutorial() -> None:
    """Write the tutorial's two pictures."""
    follow_tutorial()
    Image.fromarray(read_frames("RUN/replay.mp4")[-8]).save(DOCS / "tutorial-replay.webp", quality=80)
    Image.open("distance.png").save(DOCS / "tutorial-distance.webp", quality=80)


def draw_demo() -> None:
    """Write the README's animation."""
    run = endo4d.fit_clip("phantom", "run", holdout=8, report=False)
    first, *others = map(Image.fromarray, islice(draw_demo_images(fitted_of(run), Phantom()), 0, None, 2))
    first.save(DOCS / "demo.webp", save_all=True, append_images=others, duration=90, quality=55)


def draw_solid() -> None:
    """Write the picture of a ball under the surface, from the examples."""
    for name in "fit_and_render", "carry_a_tumour":
        runpy.run_path(str(DOCS.parent / "examples" / f"{name}.py"))
    frames = read_frames("runs/example/overlay/overlay.mp4")
    Image.fromarray(np.hstack([frames[0], frames[-1]])).save(DOCS / "solid.webp", quality=80)


if __name__ == "__main__":
    for make in write_sample, draw_tutorial, draw_demo, draw_solid:
        with TemporaryDirectory() as folder, chdir(folder):
            make()
