"""Holding the field to the tracks that optical flow and depth give."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from endo4d.backends.gaussians import MEAN
from endo4d.backends.replay import SETTLE_EVERY, Feed, Replay, moved
from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.protocol import TissueTracks
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.field import Field
from endo4d.train.config import Config, FlowConfig
from endo4d.train.losses.tissue_priors import Shell, prior_loss
from endo4d.train.optimiser import Optimiser

_KNEE_PIXELS = 0.5
_DOUBTFUL_PIXELS = 2.0
_JUDGED_FRAMES, _JUDGED_EVERY = 48, 3  # for the best cubic share: the most frames, and one track in so many
_BATCH, _STENCILS, _INSTANTS = 4096, 256, 16


@dataclass(frozen=True, eq=False)
class Guide:
    """Tracks at the training frames."""

    times: Float[Tensor, " time"]
    eyes: Float[Tensor, "time 3"]
    canonical: Float[Tensor, "track 3"]
    """Each track's mean position, which keeps displacements small and tissue that slides apart."""
    offsets: Float[Tensor, "time track 3"]
    weights: Float[Tensor, "time track"]
    """Per unit of length, so that errors come out in pixels."""
    deviations: Float[Tensor, "time track 2"] | None = None
    """See `TissueTracks`, but in the unit of length."""
    doubts: Float[Tensor, "time track"] | None = None
    drifts: Float[Tensor, "time track"] | None = None
    """See `TissueTracks`. They stay in pixels."""
    breaks: Bool[Tensor, " track"] | None = None
    strays: Bool[Tensor, " track"] | None = None

    @classmethod
    def of(cls, clip: DecodedClip, tracks: TissueTracks, pixel_size: float, config: FlowConfig) -> "Guide":
        canonical, confidence, deviations = tracks.points.mean(0), np.ones(tracks.seen.shape), None
        if tracks.deviations is not None:
            confidence = np.maximum((1 + (tracks.deviations[..., 0] / _DOUBTFUL_PIXELS) ** 2) ** -0.5, 0.2)
            deviations = torch.from_numpy(tracks.deviations * pixel_size).float()
        return cls(
            times=torch.tensor(clip.times).float(),
            eyes=torch.tensor(clip.world_from_camera[:, :3, 3]).float(),
            canonical=torch.tensor(canonical),
            offsets=torch.from_numpy(tracks.points - canonical),
            weights=torch.tensor(np.where(tracks.seen, 1, config.hidden_weight) * confidence / pixel_size).float(),
            deviations=deviations,
            doubts=None if tracks.doubts is None else torch.from_numpy(tracks.doubts * pixel_size).float(),
            drifts=None if tracks.drifts is None else torch.from_numpy(tracks.drifts),
            breaks=torch.from_numpy(tracks.breaks) if config.breaks and tracks.breaks is not None else None,
            strays=None if tracks.strays is None else torch.from_numpy(tracks.strays),
        )

    def best_cubic_share(self) -> float:
        """The `KeyTimes.cubic_share` that best predicts each frame's tracks from the two frames on either side."""
        cubic_shares = torch.linspace(0, 1, 11)
        scores, some = torch.zeros(len(cubic_shares)), self.offsets[:, ::_JUDGED_EVERY]
        for frame in range(2, len(self.times) - 2, len(self.times) // _JUDGED_FRAMES + 1):
            others, now = [frame - 2, frame - 1, frame + 1, frame + 2], [float(self.times[frame])]
            weights = np.concatenate(
                [
                    KeyTimes(tuple(self.times[others].tolist()), cubic_share).matrix(now)
                    for cubic_share in cubic_shares.tolist()
                ]
            )
            error = torch.tensordot(torch.from_numpy(weights), some[others], 1) - some[frame]
            scores += (
                (error.norm(dim=2) * self.weights[frame, ::_JUDGED_EVERY]).mean(1) + 1e-3
            ).log()  # as PSNR weighs frames
        return float(cubic_shares[scores.argmin()])

    def draw(self, count: int, random: np.random.Generator) -> Int[np.ndarray, " count"]:
        return np.sort(random.integers(len(self.canonical), size=count))

    def error(self, changes: Float[Tensor, "n 16"], when: Int[Tensor, " n"], which: Int[Tensor, " n"]) -> Tensor:
        """A robust mean in pixels. Depth errs apart from flow, so errors along the ray and across it count apart."""
        wanted = self.offsets[when, which]
        rays = torch.nn.functional.normalize(self.canonical[which] + wanted - self.eyes[when], dim=1)
        error = (changes[:, MEAN] - wanted) * self.weights[when, which, None]
        along = (error * rays).sum(1).square()
        across = (error.square().sum(1) - along).clamp(min=0)
        return ((across + _KNEE_PIXELS**2).sqrt() + 0.5 * (along + _KNEE_PIXELS**2).sqrt()).mean() - 1.5 * _KNEE_PIXELS

    def pretrain(
        self,
        field: Field,
        shell: Shell | None,
        config: Config,
        steps: int,
        random: np.random.Generator,
        report: Callable[[int, float], None],
    ) -> None:
        """Fit the field to the tracks and the priors alone, on the field's back end."""
        backend, tensors, optimiser, times = field.backend, field.tensors, Optimiser(), self.times.numpy()
        guide, shell = moved(self, backend.device), shell and moved(shell, backend.device)
        counts = _BATCH, 7 * _STENCILS * bool(shell)
        instant = torch.cat([torch.arange(_INSTANTS).repeat_interleave(n // _INSTANTS) for n in counts]).to(
            backend.device
        )

        def learn(feed: Feed) -> Tensor:
            points = [guide.canonical[feed["tracks"]]]
            if shell:
                points.append((rest := shell.stencils(feed["shell"], feed["turns"])).flatten(0, 1))
            changes = field.blended(torch.cat(points), feed["time_weights"], instant)
            loss = guide.error(changes[:_BATCH], feed["when"], feed["tracks"])
            if shell:
                loss = loss + prior_loss(rest, changes[_BATCH:, MEAN].view(-1, 7, 3), config.priors)
            found = torch.autograd.grad(loss, list(tensors.values()))
            optimiser.update(backend, tensors, dict(zip(tensors, found, strict=True)), feed)
            return loss.detach()

        for tensor in tensors.values():
            tensor.requires_grad_()
        replay: Replay[Tensor] = Replay(backend.device, graphed=backend.graphed)
        for step in range(steps):
            # One instant from each stretch of the clip, so that every knot is visited often.
            when = ((np.arange(_INSTANTS) + random.random(_INSTANTS)) / _INSTANTS * len(times)).astype(int)
            arrays = {"when": when.repeat(_BATCH // _INSTANTS), "tracks": _dealt(self.draw(_BATCH, random))}
            arrays["time_weights"] = field.shape.timeline.matrix(times[when])
            if shell:
                arrays["shell"], arrays["turns"] = map(_dealt, shell.draw(_STENCILS, random))
            now = config.flow.start_rate * min((step + 1) / 20, 1, 2 * (1 - step / steps))
            arrays |= optimiser.plan(tensors, [now if name.endswith("planes") else now / 5 for name in tensors])
            loss = replay(None, arrays, learn)
            if backend.runs_ahead and (step + 1) % SETTLE_EVERY and step + 1 < steps:
                continue
            if not isfinite(value := loss.item()):
                raise Endo4dError(
                    "flow.start_rate", "made the field's loss on the tracks infinite", "lower it with --set"
                )
            report(step + 1, value)


def _dealt(ordered: np.ndarray) -> np.ndarray:
    """Dealt out to the instants in turn, so that each gets some from everywhere."""
    return ordered.reshape(-1, _INSTANTS, *ordered.shape[1:]).swapaxes(0, 1).reshape(ordered.shape)
