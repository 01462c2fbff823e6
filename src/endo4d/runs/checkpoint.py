"""Save the whole training state in one file, from which a fit resumes exactly as if it had not stopped.

`pipeline/fitting.py` writes it at intervals. It is also a model file, so an unfinished run can be opened.
"""

import json
from dataclasses import fields
from pathlib import Path

import torch

from endo4d.runs.saved import encode_scene, read_scene
from endo4d.runs.stored import StoredModel, write_arrays
from endo4d.train.guide import Guide
from endo4d.train.losses.tissue_priors import Shell
from endo4d.train.optimiser import Optimiser
from endo4d.train.refinement import PoseRefinement
from endo4d.train.state import State


def write_checkpoint(path: Path, state: State, seconds: float) -> None:
    """Write the state atomically. `seconds` is the time that the fit has taken so far."""
    tensors = {"statistics": state.statistics, "losses": torch.tensor(state.losses)}
    tensors |= {f"moments.{name}": moments for name, moments in state.optimiser.moments.items()}
    for prefix, part in {"guide": state.guide, "shell": state.shell, "poses": state.refinement}.items():
        tensors |= (
            {f"{prefix}.{name}": tensor for name, tensor in vars(part).items() if tensor is not None} if part else {}
        )
    progress = {
        "step": state.step,
        "budget": state.budget,
        "seconds": seconds,
        "optimiser_steps": state.optimiser.steps,
    }
    arrays, metadata = encode_scene(state.scene)
    arrays |= {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
    write_arrays(path, arrays, metadata | {"progress": json.dumps(progress)})


def read_checkpoint(path: Path) -> tuple[State, float]:
    """Return the state, on the CPU, and the seconds that the fit took to reach it."""
    scene, progress = read_scene(model := StoredModel(path)), json.loads(model.metadata["progress"])
    tensors = {name: torch.tensor(values) for name, values in model.stored.items() if name not in scene.tensors()}
    steps = progress["optimiser_steps"]
    optimiser = Optimiser({name: tensors[f"moments.{name}"] for name in steps}, steps)
    guide = (
        Guide(**{name.removeprefix("guide."): each for name, each in tensors.items() if name.startswith("guide.")})
        if "guide.times" in tensors
        else None
    )
    shell = Shell(tensors["shell.points"], tensors["shell.arms"]) if "shell.points" in tensors else None
    state = State(scene, guide, shell, optimiser, tensors["statistics"], progress["budget"], progress["step"])
    state.losses = [(image, rest) for image, rest in tensors.get("losses", torch.empty(0)).tolist()]
    if "poses.values" in tensors:
        state.refinement = PoseRefinement(*(tensors[f"poses.{part.name}"] for part in fields(PoseRefinement)))
    return state, progress["seconds"]
