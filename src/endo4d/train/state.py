"""The mutable state of a fit, which `init/start.py` creates, the trainer advances and a checkpoint stores."""

from dataclasses import dataclass, field, replace

from endo4d.backends.interface import Backend
from endo4d.backends.replay import move_to_device
from endo4d.model.scene import Scene
from endo4d.train.density import Statistics
from endo4d.train.guide import Guide
from endo4d.train.losses.tissue_priors import Shell
from endo4d.train.optimiser import Optimiser
from endo4d.train.refinement import PoseRefinement


@dataclass(eq=False)
class State:
    """Everything that is needed to resume training."""

    scene: Scene
    guide: Guide | None
    """The 3D tracks that supervise the field, if there are any."""
    shell: Shell | None
    """The surface points at which the tissue priors are evaluated, if those are on."""
    optimiser: Optimiser
    statistics: Statistics
    """The gradient statistics gathered for the next round of density control."""
    budget: int
    """The most Gaussians that density control may grow the scene to."""
    step: int = 0
    losses: list[tuple[float, float]] = field(default_factory=list)
    """For each of the latest steps: the image loss, and the sum of the other losses."""
    refinement: PoseRefinement | None = None

    def on(self, backend: Backend) -> "State":
        """Return the state on this back end. Tensors that are already on its device are shared, not copied."""
        device = backend.device
        moments = {name: tensor.to(device) for name, tensor in self.optimiser.moments.items()}
        return replace(
            self,
            scene=self.scene.on(backend),
            guide=self.guide and move_to_device(self.guide, device),
            shell=self.shell and move_to_device(self.shell, device),
            optimiser=replace(self.optimiser, moments=moments),
            statistics=self.statistics.to(device),
        )
