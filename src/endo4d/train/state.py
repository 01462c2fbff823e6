"""What a fit has learnt so far."""

from dataclasses import dataclass, field, replace

from endo4d.backends.interface import Backend
from endo4d.backends.replay import moved
from endo4d.model.scene import Scene
from endo4d.train.density import Statistics
from endo4d.train.guide import Guide
from endo4d.train.losses.tissue_priors import Shell
from endo4d.train.optimiser import Optimiser
from endo4d.train.refinement import Refinement


@dataclass(eq=False)
class State:
    """All that a checkpoint holds."""

    scene: Scene
    guide: Guide | None
    shell: Shell | None
    optimiser: Optimiser
    statistics: Statistics
    budget: int
    """The most Gaussians."""
    step: int = 0
    losses: list[tuple[float, float]] = field(default_factory=list)
    """Of the latest steps: the image's, and the rest."""
    refinement: Refinement | None = None

    def on(self, backend: Backend) -> "State":
        """Tensors that are already on its device are shared."""
        device = backend.device
        moments = {name: tensor.to(device) for name, tensor in self.optimiser.moments.items()}
        return replace(
            self,
            scene=self.scene.on(backend),
            guide=self.guide and moved(self.guide, device),
            shell=self.shell and moved(self.shell, device),
            optimiser=replace(self.optimiser, moments=moments),
            statistics=self.statistics.to(device),
        )
