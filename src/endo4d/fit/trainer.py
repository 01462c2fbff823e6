"""One training step after another. Every random choice follows from the seed and the step's number."""

from dataclasses import dataclass, field
from math import ceil, isfinite

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.clips.clip import Clip
from endo4d.fit import density
from endo4d.fit.config import Config
from endo4d.fit.guide import Guide
from endo4d.fit.optimiser import Optimiser, step_knots
from endo4d.fit.picture_loss import Target, picture_loss
from endo4d.fit.plane_variation import add_plane_variation
from endo4d.fit.priors import Shell, prior_loss
from endo4d.geometry.harmonics import DEGREE_0
from endo4d.prepare.pixels import shrink_mask
from endo4d.render import cpu
from endo4d.render import interface as spec
from endo4d.scene.scene import Scene

REBIND_EVERY = 50
"""Steps. Gaussians drift far less than the field's resolution meanwhile. Checkpoints fall on these steps too."""
_TYPICAL_ERROR = 0.01  # stands in for the size of a colour error, which the gradient of L1 does not tell
_SAMPLES = 1024  # of tracks or Gaussians, in the field's own losses
_STENCILS = 128
_PRIOR_UNIT = 1e-4  # the priors' weights are in pixels of track error; this is a pixel's worth in the loss
_OBSERVED_STEPS = 60  # before each round of density control, or one pass over the frames if that is longer


class Diverged(Exception):
    """A value is no longer finite; the argument names it."""


@dataclass(eq=False)
class State:
    """All that a checkpoint holds."""

    scene: Scene
    guide: Guide | None
    shell: Shell | None
    optimiser: Optimiser
    statistics: density.Statistics
    budget: int
    """The most Gaussians."""
    step: int = 0
    losses: list[tuple[float, float]] = field(default_factory=list)
    """Of the latest steps: the picture's, and the rest."""


class Trainer:
    def __init__(self, clip: Clip, config: Config, state: State) -> None:
        """`clip` holds training frames only, with depth."""
        self.clip, self.config, self.state = clip, config, state
        self.steps = config.step_count(len(clip))
        self.targets = [Target.of(clip, index) for index in range(len(clip))]
        measured = config.loss.metric_depth if clip.unit == "mm" else config.loss.depth
        self.weights = config.loss.model_copy(
            update={"depth": config.loss.prior_depth if clip.depth_is_prior else measured}
        )
        rule = config.density
        shares = np.arange(rule.start, rule.stop + 1e-9, max(rule.every, 1 / self.steps))
        self.density_steps = sorted({round(share * self.steps) for share in shares} - {0, self.steps})

    def step(self) -> float:
        """Returns the loss."""
        state, scene, config = self.state, self.state.scene, self.config
        random = np.random.default_rng([config.seed, 1, state.step])
        warming_up = state.step < round(config.warm_up * self.steps)
        index = len(self.clip) // 2 if warming_up else self._frame_index()
        time, camera = float(self.clip.times[index]), self.clip.camera(index)
        field = None if warming_up else scene.field
        learnt = {"rows": scene.rows, "harmonics": scene.harmonics} | (field.tensors if field else {})
        for tensor in learnt.values():
            tensor.requires_grad_()

        changes, motion_loss = self._evaluate_field(time, random) if field else (None, torch.zeros(()))
        rows = scene.rows if warming_up else scene.rows_at(time, changes)
        usage = torch.empty(2, len(scene))
        picture = cpu.render(rows, scene.harmonics, camera, coverage_floor=scene.coverage_floor, usage=usage)
        loss, d_picture = picture_loss(picture, self.targets[index], self.weights)
        roots = {picture: d_picture} | ({motion_loss: torch.ones(())} if motion_loss.requires_grad else {})
        found = torch.autograd.grad(list(roots), list(learnt.values()), list(roots.values()))
        gradients = dict(zip(learnt, found, strict=True))
        losses = {"picture loss": loss, "motion loss": motion_loss.item()}
        if field and config.loss.plane_variation:
            losses["planes' variation"] = add_plane_variation(field, config.loss.plane_variation, gradients)
        for name, value in losses.items():
            if not isfinite(value):
                raise Diverged(f"the {name} on frame {self.clip.frames[index]} is {value}")

        coming = next((step for step in self.density_steps if step > state.step), None)
        if coming and coming - state.step <= max(_OBSERVED_STEPS, len(self.clip)):
            clear = shrink_mask(self.clip.tissue[index], config.density.tool_band)
            density.observe(state.statistics, usage[spec.ABSGRAD], rows, camera, clear)
        self._update(learnt, gradients)
        if scene.curves and not warming_up:
            self._update_curves(index, gradients["rows"], usage)
        state.step += 1
        state.losses.append((loss, sum(losses.values()) - loss))
        if state.step == coming:
            self._adapt_density(random)
        if state.step % REBIND_EVERY == 0 or state.step == self.steps:
            self._check_finite()
            scene.rebind()
        return sum(losses.values())

    def _frame_index(self) -> int:
        """Every frame once per pass, in a new order each time."""
        done, within = divmod(self.state.step, len(self.clip))
        return int(np.random.default_rng([self.config.seed, 2, done]).permutation(len(self.clip))[within])

    def _evaluate_field(self, time: float, random: np.random.Generator) -> tuple[Float[Tensor, "node 16"], Tensor]:
        """The field at the nodes, and its own losses, in one call: each call costs a gradient as big as the planes."""
        scene, guide, shell, config = self.state.scene, self.state.guide, self.state.shell, self.config
        assert scene.field
        queries = {"nodes": (scene.binding.nodes, time)}
        if config.loss.smoothness:
            some = scene.rows.detach()[np.sort(random.integers(len(scene), size=_SAMPLES)), spec.MEAN]
            now = random.uniform(self.clip.times[0] - 1, self.clip.times[-1])  # also where no frame was trained on
            queries |= {"now": (some, now), "next": (some, now + 1)}
        if guide and config.flow.weight:
            when, which = int(random.integers(len(guide.times))), guide.draw(_SAMPLES, random)
            queries["tracks"] = guide.canonical[which], float(guide.times[when])
        if shell:
            rest = shell.draw(_STENCILS, random)
            queries["shell"] = rest.flatten(0, 1), time
        points, times = zip(*queries.values(), strict=True)
        counts = [len(part) for part in points]
        changes = scene.field(torch.cat(points), times, torch.repeat_interleave(torch.tensor(counts)))
        answers, loss = dict(zip(queries, changes.split(counts), strict=True)), torch.zeros(())
        if config.loss.smoothness:
            units = torch.ones(spec.COLUMNS)
            units[spec.MEAN] = scene.extent
            loss = loss + config.loss.smoothness * ((answers["next"] - answers["now"]) / units).square().sum(1).mean()
        if guide and config.flow.weight:
            loss = loss + config.flow.weight * guide.error(answers["tracks"], torch.full_like(which, when), which)
        if shell:
            loss = loss + _PRIOR_UNIT * prior_loss(rest, answers["shell"][:, spec.MEAN].view(-1, 7, 3), config.priors)
        return answers["nodes"], loss

    def _update(self, learnt: dict[str, Tensor], gradients: dict[str, Tensor]) -> None:
        scene, optimiser, rates = self.state.scene, self.state.optimiser, self.config.rates
        progress = self.state.step / self.steps
        decay = rates.other_decay**progress
        columns = np.zeros(spec.COLUMNS)
        columns[spec.OPACITY], columns[spec.COLOR] = rates.opacity, rates.color * DEGREE_0
        columns[spec.LOG_SCALE], columns[spec.ROTATION] = (rates.scale, rates.scale, rates.thickness), rates.rotation
        columns *= decay
        columns[spec.MEAN] = rates.mean * scene.extent * rates.decay**progress
        field_decay = rates.decay ** max(progress - self.config.warm_up, 0)
        by_name = {"rows": columns, "harmonics": rates.harmonics * decay}
        for name, tensor in learnt.items():
            of_field = (rates.planes if name.endswith("planes") else rates.mlp) * field_decay
            optimiser.adam(name, tensor, gradients[name], by_name.get(name, of_field))

    def _update_curves(self, index: int, gradient: spec.Rows, usage: spec.Usage) -> None:
        curves, rates, loss = self.state.scene.curves, self.config.rates, self.config.loss
        assert curves
        first, weights = curves.timeline.live(float(self.clip.times[index]))
        # This undoes the loss's own factors, so that gradient / area is the mean colour error under a Gaussian.
        to_error = 3 * self.targets[index].tissue_pixels * (loss.color_knee or _TYPICAL_ERROR)
        knot_rates = np.array([rates.opacity_curves, *[rates.color_curves] * 3]) * to_error
        knot_rates *= rates.curve_decay ** (self.state.step / self.steps) / float(weights @ weights)
        step_knots(curves.knots[first : first + len(weights)], weights, gradient, usage[spec.AREA], knot_rates)

    def _adapt_density(self, random: np.random.Generator) -> None:
        state = self.state
        room = state.budget - len(state.scene)
        rounds_left = len(self.density_steps) - self.density_steps.index(state.step)
        self._check_finite()  # pruning would hide the evidence
        most = len(state.scene) + ceil(room / rounds_left)
        density.adapt(state.scene, state.optimiser, state.statistics, self.config.density, most, random)
        state.statistics = torch.zeros(2, len(state.scene))

    def _check_finite(self) -> None:
        """The renderer leaves out Gaussians that are not finite, so the loss alone does not show them."""
        scene = self.state.scene
        for name, tensor in scene.tensors().items():
            if name != "curves" and not tensor.detach().sum().isfinite():  # the curves share the rows' gradient
                raise Diverged(f"the model's {name.replace('_', ' ')} are no longer finite")
        if not (2 * scene.rows.detach()[:, spec.LOG_SCALE].max()).exp().isfinite():
            raise Diverged("the Gaussians' sizes are no longer finite")
