"""Supervise the deformation field with 3D tracks of the tissue, which come from optical flow and depth.

`init/start.py` pretrains the field on the tracks before any image is rendered. If the field then goes on learning from
the images, the same error is one of the training losses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from endo4d.backends.gaussians import MEAN
from endo4d.backends.options import BACKEND
from endo4d.backends.replay import DeviceInputs, GraphReplay, move_to_device
from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.protocol import TissueTracks
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.field import Field
from endo4d.train.config import Config, FlowConfig
from endo4d.train.losses.tissue_priors import Shell, compute_prior_loss
from endo4d.train.optimiser import Optimiser
from endo4d.train.options import TRAINING


@dataclass(frozen=True, eq=False)
class Guide:
    """The 3D tracks at the training frames, as tensors. Checkpoints store the fields under these names."""

    times: Float[Tensor, " time"]
    eyes: Float[Tensor, "time 3"]
    """The camera's position in each frame."""
    canonical: Float[Tensor, "track 3"]
    """Each track's mean position. This keeps displacements small, and separates layers that slide over each other."""
    offsets: Float[Tensor, "time track 3"]
    """Each track's displacement from its canonical position."""
    weights: Float[Tensor, "time track"]
    """Each observation's confidence divided by the size of a pixel, so that weighted errors are in pixels."""
    deviations: Float[Tensor, "time track 2"] | None = None
    """The standard deviations across the viewing ray and along it, in the clip's unit of length."""
    doubts: Float[Tensor, "time track"] | None = None
    """A further standard deviation across the ray, in that unit, from motion that was removed as tracking error."""
    drifts: Float[Tensor, "time track"] | None = None
    """The standard deviation across the ray, in pixels, gathered since a keyframe last confirmed the track."""
    breaks: Bool[Tensor, " track"] | None = None
    """Which tracks lie beside a tear or the edge of a layer, or beneath a layer."""
    strays: Bool[Tensor, " track"] | None = None
    """Which tracks are outliers, moving with none of their neighbours."""

    @classmethod
    def from_tracks(cls, clip: DecodedClip, tracks: TissueTracks, pixel_size: float, config: FlowConfig) -> "Guide":
        """Build the guide from a tracker's result. `pixel_size` is the length of a pixel at the median depth."""
        canonical, confidence, deviations = tracks.points.mean(0), np.ones(tracks.seen.shape), None
        if tracks.deviations is not None:
            confidence = np.maximum((1 + (tracks.deviations[..., 0] / TRAINING.guide.std_scale_px) ** 2) ** -0.5, 0.2)
            deviations = torch.from_numpy(tracks.deviations * pixel_size).float()
        return cls(
            times=torch.tensor(clip.times).float(),
            eyes=torch.tensor(clip.world_from_camera[:, :3, 3]).float(),
            canonical=torch.tensor(canonical),
            offsets=torch.from_numpy(tracks.points - canonical),
            weights=torch.tensor(np.where(tracks.seen, 1, config.hidden_weight) * confidence / pixel_size).float(),
            deviations=deviations,
            doubts=None
            if tracks.suppressed_std is None
            else torch.from_numpy(tracks.suppressed_std * pixel_size).float(),
            drifts=None if tracks.drifts is None else torch.from_numpy(tracks.drifts),
            breaks=torch.from_numpy(tracks.breaks) if config.breaks and tracks.breaks is not None else None,
            strays=None if tracks.strays is None else torch.from_numpy(tracks.strays),
        )

    def best_cubic_share(self) -> float:
        """Return the blend of linear (0) and cubic (1) interpolation that best predicts the tracks.

        Each tested frame is left out, and predicted from the two frames on either side.
        """
        options = TRAINING.guide
        candidates = torch.linspace(0, 1, 11)
        scores, subset = torch.zeros(len(candidates)), self.offsets[:, :: options.cubic_test_track_stride]
        for frame in range(2, len(self.times) - 2, len(self.times) // options.cubic_test_frames + 1):
            neighbours, now = [frame - 2, frame - 1, frame + 1, frame + 2], [float(self.times[frame])]
            weights = np.concatenate(
                [
                    KeyTimes(tuple(self.times[neighbours].tolist()), candidate).matrix(now)
                    for candidate in candidates.tolist()
                ]
            )
            error = torch.tensordot(torch.from_numpy(weights), subset[neighbours], 1) - subset[frame]
            mean_errors = (error.norm(dim=2) * self.weights[frame, :: options.cubic_test_track_stride]).mean(1)
            scores += (mean_errors + 1e-3).log()  # the logarithm weighs frames as PSNR does
        return float(candidates[scores.argmin()])

    def sample_tracks(self, count: int, random: np.random.Generator) -> Int[np.ndarray, " count"]:
        """Return the sorted indices of `count` tracks, sampled with replacement."""
        return np.sort(random.integers(len(self.canonical), size=count))

    def compute_loss(
        self, changes: Float[Tensor, "n 16"], frames: Int[Tensor, " n"], tracks: Int[Tensor, " n"]
    ) -> Tensor:
        """Return the Charbonnier loss, in pixels, between the field's output and the given tracks at the given frames.

        Depth and flow err independently, so errors along the viewing ray and across it count separately.
        """
        target = self.offsets[frames, tracks]
        rays = torch.nn.functional.normalize(self.canonical[tracks] + target - self.eyes[frames], dim=1)
        error = (changes[:, MEAN] - target) * self.weights[frames, tracks, None]
        along = (error * rays).sum(1).square()
        across = (error.square().sum(1) - along).clamp(min=0)
        knee = TRAINING.guide.knee_px
        return ((across + knee**2).sqrt() + 0.5 * (along + knee**2).sqrt()).mean() - 1.5 * knee

    def pretrain(
        self,
        field: Field,
        shell: Shell | None,
        config: Config,
        steps: int,
        random: np.random.Generator,
        report: Callable[[int, float], None],
    ) -> None:
        """Fit the field in place to the tracks and the tissue priors alone, on the field's back end.

        `report` is called with the number of steps done and the loss.
        """
        options = TRAINING.guide
        backend, tensors, optimiser, times = field.backend, field.tensors, Optimiser(), self.times.numpy()
        guide, shell = move_to_device(self, backend.device), shell and move_to_device(shell, backend.device)
        counts = options.batch_tracks, 7 * options.batch_stencils * bool(shell)
        time_index = torch.cat(
            [torch.arange(options.batch_times).repeat_interleave(n // options.batch_times) for n in counts]
        ).to(backend.device)

        def take_step(feed: DeviceInputs) -> Tensor:
            points = [guide.canonical[feed["tracks"]]]
            if shell:
                points.append((rest := shell.stencils(feed["shell"], feed["rotations"])).flatten(0, 1))
            changes = field.blended(torch.cat(points), feed["time_weights"], time_index)
            loss = guide.compute_loss(changes[: options.batch_tracks], feed["track_frames"], feed["tracks"])
            if shell:
                loss = loss + compute_prior_loss(
                    rest, changes[options.batch_tracks :, MEAN].view(-1, 7, 3), config.priors
                )
            gradients = torch.autograd.grad(loss, list(tensors.values()))
            optimiser.update(backend, tensors, dict(zip(tensors, gradients, strict=True)), feed)
            return loss.detach()

        for tensor in tensors.values():
            tensor.requires_grad_()
        replay: GraphReplay[Tensor] = GraphReplay(backend.device, graphed=backend.graphed)
        for step in range(steps):
            # Stratified sampling in time, so that every knot of the field is visited often.
            frames = (
                (np.arange(options.batch_times) + random.random(options.batch_times)) / options.batch_times * len(times)
            ).astype(int)
            arrays = {
                "track_frames": frames.repeat(options.batch_tracks // options.batch_times),
                "tracks": _interleave(self.sample_tracks(options.batch_tracks, random)),
            }
            arrays["time_weights"] = field.shape.timeline.matrix(times[frames])
            if shell:
                arrays["shell"], arrays["rotations"] = map(_interleave, shell.sample(options.batch_stencils, random))
            rate = config.flow.start_rate * min((step + 1) / 20, 1, 2 * (1 - step / steps))
            arrays |= optimiser.plan(tensors, [rate if name.endswith("planes") else rate / 5 for name in tensors])
            loss = replay(None, arrays, take_step)
            if backend.runs_ahead and (step + 1) % BACKEND.sync_every_steps and step + 1 < steps:
                continue
            if not isfinite(value := loss.item()):
                raise Endo4dError(
                    "flow.start_rate", "made the field's loss on the tracks infinite", "lower it with --set"
                )
            report(step + 1, value)


def _interleave(ordered: np.ndarray) -> np.ndarray:
    """Reorder sorted samples round-robin among the batch's times, so that each time gets some from everywhere."""
    return ordered.reshape(-1, TRAINING.guide.batch_times, *ordered.shape[1:]).swapaxes(0, 1).reshape(ordered.shape)
