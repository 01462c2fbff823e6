"""Encodes the user's meshes and closed lines, frame by frame, for `player/figures.js` to draw over the picture."""

import numpy as np

from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.export.web.coding import Coded
from endo4d.geometry.similarity import Similarity
from endo4d.measurement.lines import TissueLine
from endo4d.runs.fitted import FittedRun


def encode_meshes(run: FittedRun, meshes: DrawnMeshes, frames: list[float]) -> Coded:
    """Return the meshes in each frame, with their vertices in tenths of a millimetre."""
    instants = [meshes.at(frame) for frame in frames]
    # Loop closure jumps at the seams in `run`, but is blended in for the meshes. The cameras relate the two worlds.
    steps = [
        Similarity(run.camera(frame).world_from_camera @ np.linalg.inv(meshes.run.camera(frame).world_from_camera))
        for frame in frames
    ]
    return {
        "title": meshes.legend.title,
        "span": meshes.legend.span,
        "triangles": [mesh.triangles.tolist() for mesh in instants[0]],
        "frames": [
            [
                {
                    "places": np.rint(10 * step.transform_points(mesh.vertices)).astype(int).ravel().tolist(),
                    "shades": np.rint(255 * mesh.nearness).astype(int).tolist(),
                    "opacity": round(float(mesh.opacities.mean()), 2),
                }
                for mesh in now
            ]
            for now, step in zip(instants, steps, strict=True)
        ],
    }


def encode_lines(run: FittedRun, lines: list[TissueLine], frames: list[float]) -> Coded:
    """Return the lines in each frame, with their points rounded to about a fifth of a pixel."""
    step = run.windows[0].extent / 3000
    return {
        "step": step,
        "frames": [
            [
                {
                    "places": np.rint(line.paths[index] / step).astype(int).ravel().tolist(),
                    "pieces": "".join(map(str, 1 * line.pieces(index))),
                }
                for line in lines
            ]
            for index in map(run.nearest, frames)
        ],
    }
