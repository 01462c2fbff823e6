"""Holding the field to the tracks that optical flow and depth give."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from endo4d.clips.clip import Clip
from endo4d.errors import Endo4dError
from endo4d.fit.config import Config
from endo4d.fit.optimiser import Optimiser
from endo4d.fit.priors import Shell, prior_loss
from endo4d.fit.start_points import StartPoints
from endo4d.prepare.tracks import Tracks
from endo4d.render.interface import MEAN
from endo4d.scene.field import Field
from endo4d.scene.timeline import KeyTimes

_KNEE_PIXELS = 0.5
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

    @classmethod
    def of(cls, clip: Clip, tracks: Tracks, pixel_size: float, hidden_weight: float) -> "Guide":
        canonical = tracks.points.mean(0)
        return cls(
            times=torch.tensor(clip.times).float(),
            eyes=torch.tensor(clip.world_from_camera[:, :3, 3]).float(),
            canonical=torch.tensor(canonical),
            offsets=torch.from_numpy(tracks.points - canonical),
            weights=torch.tensor(np.where(tracks.seen, 1, hidden_weight) / pixel_size).float(),
        )

    def best_bend(self) -> float:
        """The `KeyTimes.bend` that best predicts each frame's tracks from the two frames on either side."""
        bends = torch.linspace(0, 1, 11)
        scores = torch.zeros(len(bends))
        for frame in range(2, len(self.times) - 2):
            others, now = [frame - 2, frame - 1, frame + 1, frame + 2], [float(self.times[frame])]
            weights = np.concatenate(
                [KeyTimes(tuple(self.times[others].tolist()), bend).matrix(now) for bend in bends.tolist()]
            )
            error = torch.tensordot(torch.from_numpy(weights), self.offsets[others], 1) - self.offsets[frame]
            scores += ((error.norm(dim=2) * self.weights[frame]).mean(1) + 1e-3).log()  # as PSNR weighs frames
        return float(bends[scores.argmin()])

    def draw(self, count: int, random: np.random.Generator) -> Int[Tensor, " count"]:
        return torch.from_numpy(np.sort(random.integers(len(self.canonical), size=count)))

    def error(self, changes: Float[Tensor, "n 16"], when: Int[Tensor, " n"], which: Int[Tensor, " n"]) -> Tensor:
        """A robust mean in pixels. Depth errs apart from flow, so errors along the ray and across it count apart."""
        wanted = self.offsets[when, which]
        rays = torch.nn.functional.normalize(self.canonical[which] + wanted - self.eyes[when], dim=1)
        error = (changes[:, MEAN] - wanted) * self.weights[when, which, None]
        along = (error * rays).sum(1).square()
        across = error.square().sum(1) - along
        return ((across + _KNEE_PIXELS**2).sqrt() + 0.5 * (along + _KNEE_PIXELS**2).sqrt()).mean() - 1.5 * _KNEE_PIXELS

    def teach(
        self,
        field: Field,
        shell: Shell | None,
        config: Config,
        steps: int,
        random: np.random.Generator,
        report: Callable[[int, float], None],
    ) -> None:
        """Fit the field to the tracks and the priors alone."""
        optimiser, tensors = Optimiser(), list(field.tensors.values())
        stencils = _STENCILS if shell else 0
        instant = torch.cat([torch.arange(_INSTANTS).repeat_interleave(n // _INSTANTS) for n in (_BATCH, 7 * stencils)])
        for tensor in tensors:
            tensor.requires_grad_()
        for step in range(steps):
            # One instant from each stretch of the clip, so that every knot is visited often.
            when = torch.from_numpy(
                ((np.arange(_INSTANTS) + random.random(_INSTANTS)) / _INSTANTS * len(self.times)).astype(int)
            )
            which = self.draw(_BATCH, random).view(-1, _INSTANTS).T.flatten()
            rest = shell.draw(stencils, random) if shell else torch.empty(0, 7, 3)
            rest = rest.view(stencils // _INSTANTS, _INSTANTS, 7, 3).transpose(0, 1).flatten(0, 1)
            changes = field(torch.cat([self.canonical[which], rest.flatten(0, 1)]), self.times[when].tolist(), instant)
            loss = self.error(changes[:_BATCH], when[instant[:_BATCH]], which)
            if stencils:
                loss = loss + prior_loss(rest, changes[_BATCH:, MEAN].view(-1, 7, 3), config.priors)
            if not loss.isfinite():
                raise Endo4dError(
                    "flow.start_rate", "made the field's loss on the tracks infinite", "lower it with --set"
                )
            now = config.flow.start_rate * min((step + 1) / 20, 1, 2 * (1 - step / steps))
            for (name, tensor), gradient in zip(field.tensors.items(), torch.autograd.grad(loss, tensors), strict=True):
                optimiser.adam(name, tensor, gradient, now if name.endswith("planes") else now / 5)
            report(step + 1, loss.item())

    def to_canonical(self, points: StartPoints) -> Float[np.ndarray, "n 3"]:
        """Roughly where start points lie in canonical space: each moves as the nearest track of its frame does."""
        canonical = points.positions.copy()
        for index in np.unique(points.frames):
            offsets, mine = self.offsets[index].numpy(), points.frames == index
            canonical[mine] -= offsets[KDTree(self.canonical.numpy() + offsets).query(canonical[mine], workers=-1)[1]]
        return canonical
