"""Tables of motion that breaks: organs that cover other tissue, and incisions. Truth only scores."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from fitted import fitted_clip
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation
from tables import markdown

import endo4d
from endo4d.data.clip import DecodedClip
from endo4d.data.phantom import Phantom, PhantomFrame
from endo4d.data.phantom.organ import Organ
from endo4d.data.phantom.texture import make_band_limited_texture
from endo4d.geometry.camera import Camera
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.imaging.sampling import shrink_mask

_EDGE_PIXELS, _OFF_MM, _FROM_LIP_MM = 2, 2.0, 2.0


@dataclass(frozen=True)
class FlatLift:
    """An unlit plane at 80 mm, and an ellipse that rises from 77 to 52 mm and goes 28 mm across. It has the methods of
    `Phantom` that the scores use."""

    width: int = 320
    height: int = 256
    frames: int = 40
    seed: int = 0

    def camera(self, time: float) -> Camera:
        focal = 285 * self.width / 320
        return Camera(self.width, self.height, focal, focal, (self.width - 1) / 2, (self.height - 1) / 2)

    def second_camera(self, time: float) -> Camera:
        pose = np.eye(4)
        pose[:3, :3], pose[0, 3] = Rotation.from_euler("y", -25, degrees=True).as_matrix(), 36
        return self.camera(time).moved_to(pose)

    def view(self, time: float, camera: Camera | None = None) -> PhantomFrame:
        camera = camera or self.camera(time)
        rays = camera.unproject(camera.pixel_grid(), np.ones((self.height, self.width))) - camera.position
        x, z = self._centre(time)
        depths = [(plane - camera.position[2]) / rays[..., 2] for plane in (80, z)]
        behind, front = (camera.position[:2] + rays[..., :2] * depth[..., None] for depth in depths)
        on = (((front - (x, 0)) / (12, 16)) ** 2).sum(2) < 1
        material = np.where(on[..., None], front + np.array([192 - x, 0]), behind).astype(np.float32)
        color = make_band_limited_texture(self.seed, 80 / camera.fx).sample(material)[0]
        color[on] *= Organ.tint
        depth = np.where(on, depths[1], depths[0]).astype(np.float32)
        return PhantomFrame(color.clip(0, 255).round().astype(np.uint8), depth, np.ones_like(on), material)

    def clip(self) -> DecodedClip:
        views = [self.view(frame) for frame in range(self.frames)]
        parts = {name: np.stack([getattr(view, name) for view in views]) for name in ("color", "tissue", "depth")}
        poses = np.tile(np.eye(4), (self.frames, 1, 1))
        return DecodedClip(
            **parts, unit="mm", lens=self.camera(0), world_from_camera=poses, frames=np.arange(self.frames)
        )

    def material_at(self, pixels: Float[np.ndarray, "n 2"], time: float) -> Float[np.ndarray, "n 2"]:
        return sample_bilinear(self.view(time).material, pixels)

    def positions(self, material: Float[np.ndarray, "n 2"], time: float) -> Float[np.ndarray, "n 3"]:
        (x, z), on = self._centre(time), Organ.owns(material)
        return np.column_stack([material[:, 0] + on * (x - 192), material[:, 1], np.where(on, z, 80)])

    def seen(self, points: Float[np.ndarray, "n 3"], time: float) -> Bool[np.ndarray, " n"]:
        pixels, depth = self.camera(time).project(points)
        return self.camera(time).contains(pixels, depth) & (depth < sample_bilinear(self.view(time).depth, pixels) + 1)

    def _centre(self, time: float) -> tuple[float, float]:
        share = time / (self.frames - 1)
        return -14 + 28 * share, 77 - 25 * share


def _off_edges(view: PhantomFrame) -> Bool[np.ndarray, "row col"]:
    organ = Organ.owns(view.material)
    return shrink_mask(organ, _EDGE_PIXELS) | shrink_mask(~organ, _EDGE_PIXELS)


def side_view(run: endo4d.Run, truth: Phantom | FlatLift) -> tuple[float, float]:
    """The share of the last frame that is far off, and its PSNR, on tissue that the endoscope saw at some time."""
    last = truth.frames - 1
    camera = truth.second_camera(last)
    view, ours = truth.view(last, camera), run.render(last, camera)
    material = view.material.reshape(-1, 2)
    ever = np.any([truth.seen(truth.positions(material, time), time) for time in range(0, truth.frames, 3)], 0)
    scored = shrink_mask(ever.reshape(view.depth.shape), _EDGE_PIXELS) & _off_edges(view)
    error = (ours.color.astype(float) - view.color)[scored]
    return float((np.abs(ours.depth - view.depth) > _OFF_MM)[scored].mean()), cv2.PSNR(error, 0 * error)


def covered_tracks(run: endo4d.Run, truth: Phantom | FlatLift) -> tuple[np.ndarray, np.ndarray, float]:
    """Errors of displacement, in mm, of tissue that ends up covered and of the organ; and the share of the former
    that is reported hidden."""
    first, last = truth.view(0), truth.frames - 1
    pixels = truth.camera(0).pixel_grid()[4::6, 4::6][_off_edges(first)[4::6, 4::6]]
    material = truth.material_at(pixels, 0)
    places = np.stack([truth.positions(material, time) for time in (0, last)])
    on_organ, landed = Organ.owns(material), truth.camera(last).project(places[1])[0]
    covered = ~on_organ & is_on_mask(shrink_mask(Organ.owns(truth.view(last).material), _EDGE_PIXELS), landed)
    ours = endo4d.track(run, pixels, 0)
    errors = np.linalg.norm(ours.positions[-1] - ours.positions[0] - (places[1] - places[0]), axis=1)
    return errors[covered], errors[on_organ], float((ours.state[-1, covered] == "hidden").mean())


def opening_shares(run: endo4d.Run, phantom: Phantom) -> Float[np.ndarray, " pair"]:
    """Measured widening over the true one, between points on either side of the incision's middle part."""
    material = phantom.beside_incision(_FROM_LIP_MM, np.linspace(-8, 8, 9)).reshape(-1, 2)
    places = np.stack([phantom.positions(material, time) for time in (0, phantom.frames - 1)])
    ours = endo4d.track(run, phantom.camera(0).project(places[0])[0], 0).positions[[0, -1]]
    measured, true = (np.linalg.norm(np.subtract(*np.split(each, 2, 1)), axis=2) for each in (ours, places))
    shares = (measured[1] - measured[0]) / (true[1] - true[0])
    shown = phantom.seen(places[0], 0) & phantom.seen(places[1], phantom.frames - 1)
    return shares[shown.reshape(2, -1).all(0)]


@cache
def _run(truth: Phantom | FlatLift) -> endo4d.Run:
    return endo4d.Run(fitted_clip(truth.clip(), "default")["run"])


def organ_cells(run: endo4d.Run, truth: Phantom | FlatLift) -> list[str]:
    (off, psnr), (covered, organ, hidden) = side_view(run, truth), covered_tracks(run, truth)
    errors = [f"{each.mean():.2f} / {each.max():.2f}" for each in (covered, organ)]
    return [f"{off:.1%}", f"{psnr:.1f}", *errors, f"{hidden:.0%}"]


def incision_cells(run: endo4d.Run, phantom: Phantom) -> list[str]:
    shares = opening_shares(run, phantom)
    return [f"{np.median(shares):.0%}", f"{shares.min():.0%} to {shares.max():.0%}"]


def organs() -> str:
    scenes = {"Flat and unlit, lifted": FlatLift(seed=31)}
    scenes |= {f"Phantom, `{motion}`": Phantom(frames=40, seed=32, motion=motion) for motion in ("lift", "slide")}
    header = ["", "From the side: over 2 mm off", "PSNR", "Covered tissue, mm", "Organ, mm", "Reported hidden"]
    return markdown(header, [[name, *organ_cells(_run(truth), truth)] for name, truth in scenes.items()])


def incisions() -> str:
    phantoms = [Phantom(seed=seed, motion=motion) for motion in ("incision", "deep_incision") for seed in (33, 34)]
    rows = [[f"`{each.motion}`, seed {each.seed}", *incision_cells(_run(each), each)] for each in phantoms]
    return markdown(["Opening, measured / true", "Median", "Range"], rows)
