"""Writes a moving mesh as binary glTF, with one morph target for each frame and an animation that blends them."""

import json
import struct
from io import BytesIO
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image
from scipy.spatial.transform import Rotation

from endo4d.export.frames import format_frame_name
from endo4d.files import write_atomically
from endo4d.geometry.camera import Camera
from endo4d.runs.fitted import FittedRun

_ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER, _CLAMP_TO_EDGE = 34962, 34963, 33071
_COMPONENT_TYPES = {"float32": 5126, "uint32": 5125}
_UNLIT = "KHR_materials_unlit"  # the footage's light is in its colours already
# three.js takes a texture layer and a uniform for each target of a mesh. WebGL 2 promises 256 of each, and the
# shader needs some uniforms for itself.
_MAX_MORPH_TARGETS = 200


class TexturedSurface(Protocol):
    """A moving triangle mesh. Its texture is an image from `camera`, in which its vertices lie at `pixels`."""

    run: FittedRun
    camera: Camera
    texture: UInt8[np.ndarray, "row col 3"]
    pixels: Float[np.ndarray, "vertex 2"]
    triangles: Int[np.ndarray, "triangle 3"]

    def positions(self, frame: float) -> Float[np.ndarray, "vertex 3"]: ...


class _Buffer:
    """The file's binary chunk. Each method that adds a view or an accessor returns its index."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.views: list[dict[str, Any]] = []
        self.accessors: list[dict[str, Any]] = []

    def add_view(self, content: bytes, target: int | None = None) -> int:
        where = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(content)}
        self.views.append(where | ({"target": target} if target else {}))
        self.data += content + bytes(-len(content) % 4)
        return len(self.views) - 1

    def add_accessor(self, values: np.ndarray, target: int | None = None) -> int:
        values = values.reshape(len(values), -1).astype(np.uint32 if target == _ELEMENT_ARRAY_BUFFER else np.float32)
        self.accessors.append(
            {
                "bufferView": self.add_view(values.tobytes(), target),
                "componentType": _COMPONENT_TYPES[values.dtype.name],
                "count": len(values),
                "type": "SCALAR" if values.shape[1] == 1 else f"VEC{values.shape[1]}",
                "min": values.min(0).tolist(),
                "max": values.max(0).tolist(),
            }
        )
        return len(self.accessors) - 1

    def make_sampler(self, seconds: np.ndarray, values: np.ndarray, interpolation: str) -> dict[str, Any]:
        return {
            "input": self.add_accessor(seconds),
            "output": self.add_accessor(values),
            "interpolation": interpolation,
        }


def write_glb(
    path: Path,
    mesh: TexturedSurface,
    frames: list[float],
    seconds: list[float],
    shades: Float[np.ndarray, " vertex"] | None = None,
) -> None:
    """Write the mesh at these frames, which play at these seconds. `shades` darken the texture at each vertex.

    Vertices are in the clip's world, and in metres, as glTF defines lengths; relative lengths stay as they are. The
    node rotates them upright, since glTF's y is up. A long clip is split into parts, a node each, which the one
    animation shows in turn.
    """
    buffer, camera, times = _Buffer(), mesh.camera, np.array(seconds) - seconds[0]
    unit, scale = ("relative", 1.0) if mesh.run.unit == "relative" else (mesh.run.unit.replace("mm", "m"), 1e-3)
    Image.fromarray(mesh.texture).save(texture := BytesIO(), "PNG")
    texcoords = buffer.add_accessor((mesh.pixels + 0.5) / (camera.width, camera.height), _ARRAY_BUFFER)
    triangles = buffer.add_accessor(mesh.triangles.ravel(), _ELEMENT_ARRAY_BUFFER)
    colors = {} if shades is None else {"COLOR_0": buffer.add_accessor(np.outer(shades, np.ones(3)), _ARRAY_BUFFER)}
    # Each part ends with the frame that the next starts with, so that the motion has no jump.
    starts = list(range(0, max(len(frames) - 1, 1), _MAX_MORPH_TARGETS - 1))
    upright = Rotation.from_matrix(np.diag([1, -1, -1]) @ camera.rotation.T)
    nodes, meshes, tracks = [], [], []
    for part, start in enumerate(starts):
        part_frames, part_times = frames[start : start + _MAX_MORPH_TARGETS], times[start : start + _MAX_MORPH_TARGETS]
        first = scale * mesh.positions(part_frames[0])
        primitive = {
            "attributes": {"POSITION": buffer.add_accessor(first, _ARRAY_BUFFER), "TEXCOORD_0": texcoords} | colors,
            "indices": triangles,
            "targets": [
                {"POSITION": buffer.add_accessor(scale * mesh.positions(frame) - first, _ARRAY_BUFFER)}
                for frame in part_frames
            ],
            "material": 0,
        }
        meshes.append({"primitives": [primitive], "extras": {"targetNames": list(map(format_frame_name, part_frames))}})
        node = {"name": f"tissue ({unit})", "mesh": part, "rotation": upright.as_quat().tolist()}
        nodes.append(
            node
            | ({"name": f"{node['name']} from {format_frame_name(part_frames[0])}", "scale": [0, 0, 0]} if part else {})
        )
        tracks.append((part, "weights", buffer.make_sampler(part_times, np.eye(len(part_frames)).ravel(), "LINEAR")))
        if len(starts) > 1:  # a scale of 0 is how glTF hides a node without an extension
            shown = np.outer(np.equal(starts, start), np.ones(3))
            tracks.append((part, "scale", buffer.make_sampler(times[starts], shown, "STEP")))
    channels = [
        {"sampler": k, "target": {"node": part, "path": target_path}} for k, (part, target_path, _) in enumerate(tracks)
    ]
    about = {
        "unit": unit,
        "run_unit": mesh.run.unit,
        "frames": frames,
        "not_fitted": list(filter(mesh.run.gap_at, frames)),
    }
    surface = {"baseColorTexture": {"index": 0}, "metallicFactor": 0}
    content = {
        "asset": {"version": "2.0", "generator": "endo4d", "extras": about},
        "extensionsUsed": [_UNLIT],
        "scene": 0,
        "scenes": [{"nodes": list(range(len(nodes)))}],
        "nodes": nodes,
        "meshes": meshes,
        "materials": [{"pbrMetallicRoughness": surface, "doubleSided": True, "extensions": {_UNLIT: {}}}],
        "textures": [{"source": 0, "sampler": 0}],
        "samplers": [{"wrapS": _CLAMP_TO_EDGE, "wrapT": _CLAMP_TO_EDGE}],
        "images": [{"bufferView": buffer.add_view(texture.getvalue()), "mimeType": "image/png"}],
        "animations": [{"samplers": [sampler for *_, sampler in tracks], "channels": channels}],
        "accessors": buffer.accessors,
        "bufferViews": buffer.views,
        "buffers": [{"byteLength": len(buffer.data)}],
    }
    text = json.dumps(content).encode()
    text += b" " * (-len(text) % 4)
    with write_atomically(path) as partial, partial.open("wb") as file:
        file.write(struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(buffer.data), len(text), b"JSON") + text)
        file.write(struct.pack("<I4s", len(buffer.data), b"BIN\0") + buffer.data)
