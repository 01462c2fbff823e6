"""The training loop's single step, which `pipeline/fitting.py` calls until the fit is done.

The host plans a step as a few small arrays. The rest neither waits for the device nor changes anything on the host, so
that on a GPU it runs as one CUDA graph. Every random choice follows from the seed and the step's number.
"""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, isfinite
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.options import BACKEND
from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.pose_gradient import sum_pose_moments
from endo4d.backends.replay import DeviceInputs, GraphReplay, upload_inputs
from endo4d.geometry.camera import Camera
from endo4d.train import density
from endo4d.train.config import Config
from endo4d.train.losses.image import choose_loss_weights
from endo4d.train.losses.motion import evaluate_field, sample_field_inputs
from endo4d.train.losses.plane_variation import add_plane_variation
from endo4d.train.losses.supplied import StepLoss, sum_supplied_losses
from endo4d.train.options import TRAINING
from endo4d.train.rates import schedule_adam_rates, schedule_knot_rates
from endo4d.train.state import State
from endo4d.train.views import TrainingViews

REBIND_EVERY = 50
"""The number of steps after which Gaussians are bound to the field's lattice again.

They drift far less than its resolution meanwhile. Checkpoints fall on these steps too.
"""
_HUGE_AREA = 1e12  # a knot's step is divided by its Gaussian's area, so this stops it
_LOSS_NAMES = "image loss", "motion loss", "planes' variation"


class Diverged(Exception):
    """Raised when a loss or a parameter is no longer finite. The message names it."""


class _WithGradient(torch.autograd.Function):
    """A zero whose gradient with respect to an image is given.

    Passing that gradient to autograd directly would make it import SymPy.
    """

    @staticmethod
    def forward(ctx: Any, image: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        return image.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return ctx.gradient, None


class _PendingResult(NamedTuple):
    """A step whose results are still on the device."""

    frame_index: int
    camera: Camera | None
    """The step's camera; None for the right eye, which refines no pose."""
    results: Tensor


class _StepPlan(NamedTuple):
    """Everything that the host decides about a step before the device runs it."""

    frame_index: int
    camera: Camera
    is_right: bool
    warming_up: bool
    gathers_statistics: bool
    trainable: dict[str, Tensor]
    arrays: dict[str, np.ndarray]
    """The step's inputs, which are copied to the device as its feed."""
    random: np.random.Generator
    progress: float


Update = Callable[[], Float[Tensor, " n"]]
"""Applies a step whose gradients are known. Returns the three losses, then any sums that give the pose's gradient."""


class Trainer:
    """Advances a `State` by one optimisation step at a time, on the state's back end."""

    def __init__(self, views: TrainingViews, config: Config, state: State, losses: Sequence[StepLoss] = ()) -> None:
        """Set up training on `views`. `losses` are the caller's own, and are added to the built-in ones."""
        self.clip, self.config, self.state = (clip := views.clip), config, state
        self._supplied, backend, schedule = losses, state.scene.backend, config.density
        self.steps, self._right_frames = config.step_count(len(clip)), views.right_frames
        self._image_loss = backend.image_loss(views, choose_loss_weights(clip, config.loss))
        self._tissue_pixels = np.count_nonzero(clip.tissue, (1, 2))
        fractions = np.arange(schedule.start, schedule.stop + 1e-9, max(schedule.every, 1 / self.steps))
        self.density_steps = sorted({round(fraction * self.steps) for fraction in fractions} - {0, self.steps})
        clear = views.find_clear_pixels(schedule.tool_band) if self.density_steps else np.empty(0, bool)
        self._clear = torch.from_numpy(clear).to(backend.device)
        self._replay: GraphReplay[Tensor] = GraphReplay(backend.device, graphed=backend.graphed and not losses, kept=2)
        self._buffer = PairBuffer(backend.device)
        self._pending: list[_PendingResult] = []
        self._pairs_steps = config.paired_steps and not backend.runs_ahead
        self._second_of_pair: tuple[_StepPlan, Update] | None = None
        self.each: Callable[..., Iterable[Update]] = map
        """The `map` that computes the gradients of a pair of steps. The caller may set a thread pool's."""

    def step(self) -> float | None:
        """Take one step, and return the latest loss that the host has read. On a GPU, that may be an earlier step's."""
        state, scene, density_step = self.state, self.state.scene, self._next_density_step(self.state.step)
        if self._second_of_pair:
            (planned, update), self._second_of_pair = self._second_of_pair, None
            results = update()
        elif (planned := self._plan(state.step)) and self._starts_a_pair(planned):
            pair = planned, self._plan(state.step + 1)
            update, second_update = self.each(
                lambda each: self._compute_gradients(each, upload_inputs(each.arrays, scene.backend.device)), pair
            )
            results, self._second_of_pair = update(), (pair[1], second_update)
        else:
            key = planned.warming_up, planned.gathers_statistics, len(planned.trainable), self._buffer.size
            results = self._replay(key, planned.arrays, lambda feed: self._compute_gradients(planned, feed)())
        self._pending.append(
            _PendingResult(planned.frame_index, None if planned.is_right else planned.camera, results.clone())
        )
        state.step += 1
        is_due = (
            state.step % BACKEND.sync_every_steps == 0 or state.step % REBIND_EVERY == 0
        )  # a checkpoint holds every loss
        if not scene.backend.runs_ahead or is_due or state.step in (density_step, self.steps):
            self._read_results()
        if state.step == density_step:
            self._adapt_density(planned.random)
        if state.step % REBIND_EVERY == 0 or state.step == self.steps:
            self._check_finite()
            scene.rebind()
            self._replay.forget()
        return sum(state.losses[-1]) if state.losses else None

    def _read_results(self) -> None:
        """Wait for the pending steps, read their losses, and refine their poses."""
        pending, self._pending, state = self._pending, [], self.state
        read = torch.cat([each.results for each in pending]).cpu().split([len(each.results) for each in pending])
        for (index, camera, _), results in zip(pending, read, strict=True):
            losses, moments = results[: len(_LOSS_NAMES)].tolist(), results[len(_LOSS_NAMES) :].numpy()
            for name, value in zip(_LOSS_NAMES, losses, strict=True):
                if not isfinite(value):
                    raise Diverged(f"the {name} on frame {self.clip.frames[index]} is {value}")
            state.losses.append((losses[0], sum(losses[1:])))
            if state.refinement and camera and len(moments) and np.isfinite(moments).all():
                rate = self.config.camera.pose_rate * self.config.rates.decay ** (state.step / self.steps)
                state.refinement.step(index, camera, moments, rate)
        self._buffer.adjust()

    def _next_density_step(self, step: int) -> int | None:
        return next((density_step for density_step in self.density_steps if density_step > step), None)

    def _starts_a_pair(self, planned: _StepPlan) -> bool:
        """Return whether this step and the next compute their gradients together, before either is applied.

        No core then waits for the other. Two frames that share a knot of the colour curves are not paired, since each
        would correct the same error.
        """
        step = self.state.step
        if not self._pairs_steps or step % 2 or planned.warming_up or step + 1 in (*self.density_steps, self.steps):
            return False
        return (
            abs(self._frame_index(self._choose_target(step + 1)) - planned.frame_index)
            > 1.5 * self.config.curves.frames_per_knot
        )

    def _frame_index(self, target: int) -> int:
        """Return the index in the clip of the frame that a target of either eye shows."""
        return target if target < len(self.clip) else self._right_frames[target - len(self.clip)]

    def _choose_target(self, step: int) -> int:
        """Return the index of the view that this step trains on. The right eye's indices follow the left's.

        Each eye's frames are visited once per epoch, in a new order each time.
        """
        period, seed = self.config.right_eye_every + 1, self.config.seed
        first, count, stream = 0, len(self.clip), 2
        if self._right_frames and step % period == period // 2:
            step, first, count, stream = step // period, count, len(self._right_frames), 3
        elif self._right_frames:
            step -= (step + period - 1 - period // 2) // period
        epoch, within = divmod(step, count)
        return first + int(np.random.default_rng([seed, stream, epoch]).permutation(count)[within])

    def _plan(self, step: int) -> _StepPlan:
        """Choose a step's view, learning rates and random samples."""
        state, scene, config = self.state, self.state.scene, self.config
        random, warming_up = np.random.default_rng([config.seed, 1, step]), step < round(config.warm_up * self.steps)
        target = len(self.clip) // 2 if warming_up else self._choose_target(step)
        index = self._frame_index(target)
        is_right = target >= len(self.clip)
        density_step = self._next_density_step(step)
        gathers_statistics = bool(
            density_step and density_step - step <= max(TRAINING.min_statistics_steps, len(self.clip))
        )
        trainable = {"rows": scene.rows, "harmonics": scene.harmonics}
        trains_field = scene.field and not warming_up and step // 2 % config.field.train_every == 0
        trainable |= scene.field.tensors if scene.field and trains_field else {}
        camera = self.clip.camera(index)
        if state.refinement:
            camera = camera.moved_to(state.refinement.corrected(camera.world_from_camera, index))
        if is_right:
            camera = camera.beside(self.clip.baseline or 0)

        time, progress = float(self.clip.times[index]), step / self.steps
        arrays = {"view": spec.pack_view(camera), "frame": np.array([target])}
        arrays |= state.optimiser.plan(trainable, schedule_adam_rates(trainable, config, scene.extent, progress))
        if not warming_up:
            arrays |= scene.time_inputs(time)
            if trains_field:
                arrays |= sample_field_inputs(state, config, time, self.clip.times, random)
            if scene.curves:
                arrays["knot_rates"] = schedule_knot_rates(
                    config, self._tissue_pixels[index], arrays["knot_weights"], progress
                )
        if is_right:  # the right eye trains shape only; colour comes from the left
            arrays["rates"][0, spec.COLOR] = 0
            arrays.get("knot_rates", np.empty(0)).fill(0)
        return _StepPlan(index, camera, is_right, warming_up, gathers_statistics, trainable, arrays, random, progress)

    def _compute_gradients(self, planned: _StepPlan, feed: DeviceInputs) -> Update:
        """Run the forward and backward pass without changing the state. Return a function that applies the step."""
        state, scene, config = self.state, self.state.scene, self.config
        _, camera, _, warming_up, gathers_statistics, trainable, *_ = planned
        field, zero = scene.field if "mlp" in trainable else None, scene.rows.new_zeros(())
        for tensor in trainable.values():
            tensor.requires_grad_()
        changes, motion_loss = evaluate_field(state, config, feed) if field else (None, zero)
        if scene.field and not (field or warming_up):
            with torch.no_grad():
                changes = scene.field.blended(scene.binding.nodes, feed["time_weights"])
        rows = scene.rows if warming_up else scene.rows_of(feed, changes)
        drawn_rows = rows.view_as(rows) if self._supplied else rows
        usage = zero.new_empty(2, len(scene))
        render = scene.backend.replayable_renderer(feed["view"], self._buffer)
        image = render(drawn_rows, scene.harmonics, camera, coverage_floor=scene.coverage_floor, usage=usage)
        loss, d_image = self._image_loss(image, feed["frame"])
        knot_scale = None
        if self._supplied:
            supplied, d_image, knot_scale = self._add_supplied_losses(image, d_image, rows, planned)
            motion_loss = motion_loss + supplied
        inputs = trainable | ({"drawn_rows": drawn_rows} if self._supplied else {})
        derivatives = torch.autograd.grad(_WithGradient.apply(image, d_image) + motion_loss, list(inputs.values()))
        gradients, variation = dict(zip(inputs, derivatives, strict=True)), zero
        # Poses and knots follow the image alone, and not a loss that reaches the Gaussians directly.
        d_drawn_rows = gradients.pop("drawn_rows", gradients["rows"])
        if field and config.loss.plane_variation:
            variation = add_plane_variation(field, config.loss.plane_variation, gradients)
        results = [torch.stack([loss, motion_loss.detach(), variation])]
        if state.refinement and not warming_up:
            results.append(sum_pose_moments(rows, d_drawn_rows, scene.harmonics, gradients["harmonics"]))
        area = usage[spec.AREA]
        if scene.curves and not warming_up and not self.clip.depth_is_prior:
            # The little that shows of a hidden Gaussian must not train its curve.
            is_hidden = scene.backend.find_hidden(rows, feed["view"], image, TRAINING.curves.hidden_depth_ratio)
            area = area.masked_fill(is_hidden, _HUGE_AREA)
        if gathers_statistics:
            statistics = density.gather_statistics(
                usage[spec.ABSGRAD], rows, feed["view"], self._clear[feed["frame"]][0]
            )

        def update() -> Float[Tensor, " n"]:
            if gathers_statistics:
                state.statistics.add_(statistics)
            state.optimiser.update(scene.backend, trainable, gradients, feed)
            if scene.curves and not warming_up:
                rates = feed["knot_rates"] if knot_scale is None else feed["knot_rates"] * knot_scale
                active_knots = feed["first_knot"], feed["knot_weights"]
                scene.backend.step_knots(scene.curves.knots, *active_knots, d_drawn_rows, area, rates)
            return torch.cat(results)

        return update

    def _add_supplied_losses(
        self, image: spec.ImagePlanes, d_image: spec.ImagePlanes, rows: spec.Rows, planned: _StepPlan
    ) -> tuple[Float[Tensor, ""], spec.ImagePlanes, Float[Tensor, ""]]:
        """Return the caller's losses, the total gradient with respect to the image, and a factor for the knots' rates.

        Knots take plain gradient descent, which is stable only for a gradient as large as the built-in loss gives.
        """
        leaf, step_info = image.detach().requires_grad_(), (planned.frame_index, planned.camera, planned.progress)
        supplied = sum_supplied_losses(self._supplied, leaf, rows, self.state.scene.rows, self.clip, *step_info)
        total = d_image
        if supplied.requires_grad:
            total = d_image + torch.autograd.grad(supplied, leaf, retain_graph=True, materialize_grads=True)[0]
        knot_scale = d_image[: spec.DEPTH].norm() / total[: spec.DEPTH].norm().clamp(min=1e-30)
        return supplied, total, knot_scale.clamp(max=1)

    def _adapt_density(self, random: np.random.Generator) -> None:
        """Run one round of density control, which may use an equal part of the budget that is left."""
        state = self.state
        spare = state.budget - len(state.scene)
        rounds_left = len(self.density_steps) - self.density_steps.index(state.step)
        self._check_finite()  # pruning would hide the evidence
        max_count = len(state.scene) + ceil(spare / rounds_left)
        density.adapt_density(state.scene, state.optimiser, state.statistics, self.config.density, max_count, random)
        state.statistics = state.statistics.new_zeros(2, len(state.scene))
        self._replay.forget()

    def _check_finite(self) -> None:
        """Raise `Diverged` if a parameter is not finite. The renderer skips such Gaussians, so the loss hides them."""
        scene = self.state.scene
        for name, tensor in scene.tensors().items():
            # The curves need no check of their own, since they share the rows' gradient.
            if name != "curves" and tensor.is_floating_point() and not tensor.detach().sum().isfinite():
                raise Diverged(f"the model's {name.replace('_', ' ')} are no longer finite")
        if not (2 * scene.rows.detach()[:, spec.LOG_SCALE].max()).exp().isfinite():
            raise Diverged("the Gaussians' sizes are no longer finite")
