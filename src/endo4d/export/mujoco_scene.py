"""Writes the tetrahedral mesh of the tissue, the solid of `--format solid`, as a MuJoCo scene.

The scene has the tissue as a flex body that is pinned at its deepest vertices, a sphere to push it with, and the
endoscope.
"""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from endo4d.export.options import EXPORT
from endo4d.files import write_atomically
from endo4d.measurement.solid.body import Solid
from endo4d.measurement.solid.tetrahedra import Tetrahedra

_VERTEX_BOX_M = 0.005  # the size by which MuJoCo works out the drag on a vertex


def write_scene(
    path: Path,
    solid: Solid,
    pinned: Bool[np.ndarray, " vertex"],
    texcoords: Float[np.ndarray, "vertex 2"],
    texture: str,
    stiffness_kpa: float,
) -> None:
    """Write the scene in metres. It has no gravity, since the video shows the shape that gravity has already caused."""
    options = EXPORT.solid
    mesh, camera = Tetrahedra(solid.mesh.vertices / 1000, solid.mesh.corners), solid.visible.camera
    young, mass = 1000 * stiffness_kpa, options.density_kg_m3 * mesh.volumes().sum()
    step = options.time_step_fraction * _find_stable_step(mesh, young, mass / len(mesh.vertices))
    root = Element("mujoco", model="tissue")
    # The material's own damping is bounded by the step, and alone would leave the body ringing for seconds.
    drag = options.damping_rate_per_s * np.sqrt(stiffness_kpa / options.stiffness_kpa) * mass / len(mesh.vertices)
    option = {"timestep": f"{step:.3g}", "viscosity": f"{drag / (3 * np.pi * _VERTEX_BOX_M):.3g}"}
    SubElement(root, "option", option, gravity="0 0 0", solver="CG", tolerance="1e-6")
    assets = SubElement(root, "asset")
    SubElement(assets, "texture", name="tissue", type="2d", file=texture)
    SubElement(assets, "material", name="tissue", texture="tissue", specular="0")
    world, camera_position = SubElement(root, "worldbody"), _format_numbers(camera.position / 1000)
    lens = {
        "resolution": _format_numbers([camera.width, camera.height]),
        "sensorsize": _format_numbers(np.array([camera.width, camera.height]) * 1e-5),
        "focalpixel": _format_numbers([camera.fx, camera.fy]),
        "principalpixel": _format_numbers([(camera.width - 1) / 2 - camera.cx, (camera.height - 1) / 2 - camera.cy]),
    }
    SubElement(
        world,
        "camera",
        lens,
        name="endoscope",
        pos=camera_position,
        xyaxes=_format_numbers(camera.rotation.T[:2] * [[1], [-1]]),
    )
    SubElement(world, "light", pos=camera_position, dir=_format_numbers(camera.rotation[:, 2]), castshadow="false")
    probe_position = _format_numbers(camera.position / 1000 + 3 * options.probe_radius_m * camera.rotation[:, 0])
    probe = SubElement(world, "body", name="probe", mocap="true", pos=probe_position)
    SubElement(probe, "geom", type="sphere", size=str(options.probe_radius_m), rgba=".6 .6 .65 1")
    body = {
        "point": _format_numbers(mesh.vertices),
        "element": _format_numbers(mesh.corners),
        "texcoord": _format_numbers(texcoords),
        "mass": f"{mass:.4g}",
    }
    flex = SubElement(world, "flexcomp", name="tissue", type="direct", dim="3", radius="0.0002", material="tissue")
    flex.attrib |= body
    SubElement(flex, "contact", selfcollide="none", solref=f"{max(20 * step, 0.002):.3g} 1")
    SubElement(flex, "elasticity", young=f"{young:g}", poisson=str(options.poisson_ratio), damping=f"{step / 4:.3g}")
    SubElement(flex, "pin", id=_format_numbers(np.flatnonzero(pinned)))
    indent(root)
    with write_atomically(path) as partial:
        ElementTree(root).write(partial, "utf-8")


def _find_stable_step(mesh: Tetrahedra, young: float, vertex_mass: float) -> float:
    """Return the longest stable step of explicit integration in seconds, as bounded by the stiffest vertex."""
    options = EXPORT.solid
    modulus = young * (1 - options.poisson_ratio) / (1 + options.poisson_ratio) / (1 - 2 * options.poisson_ratio)
    stiffness = np.bincount(
        mesh.corners.ravel(), (mesh.volumes()[:, None] * (mesh.barycentric_gradients**2).sum(2)).ravel()
    )
    return float(2 / np.sqrt(3 * modulus * stiffness.max() / vertex_mass))


def _format_numbers(values: ArrayLike) -> str:
    return " ".join(f"{value:.7g}" for value in np.ravel(values).tolist())
