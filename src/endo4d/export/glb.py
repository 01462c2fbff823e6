"""A moving mesh as binary glTF: one morph target per frame, and an animation that blends each into the next."""

import json
import struct
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from endo4d.files import atomically
from endo4d.measurement.mesh import Mesh

_VERTICES, _INDICES, _CLAMP = 34962, 34963, 33071
_COMPONENTS = {"float32": 5126, "uint32": 5125}
_UNLIT = "KHR_materials_unlit"  # the footage's light is in its colours already


class _Buffer:
    def __init__(self) -> None:
        self.data = bytearray()
        self.views: list[dict[str, Any]] = []
        self.accessors: list[dict[str, Any]] = []

    def view(self, content: bytes, target: int | None = None) -> int:
        where = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(content)}
        self.views.append(where | ({"target": target} if target else {}))
        self.data += content + bytes(-len(content) % 4)
        return len(self.views) - 1

    def accessor(self, values: np.ndarray, target: int | None = None) -> int:
        values = values.reshape(len(values), -1).astype(np.uint32 if target == _INDICES else np.float32)
        self.accessors.append(
            {
                "bufferView": self.view(values.tobytes(), target),
                "componentType": _COMPONENTS[values.dtype.name],
                "count": len(values),
                "type": "SCALAR" if values.shape[1] == 1 else f"VEC{values.shape[1]}",
                "min": values.min(0).tolist(),
                "max": values.max(0).tolist(),
            }
        )
        return len(self.accessors) - 1


def write_glb(path: Path, mesh: Mesh, frames: list[float], seconds: list[float]) -> None:
    """Vertices are in the clip's world and unit. The node turns them upright, since glTF's y is up."""
    buffer, first, camera = _Buffer(), mesh.positions(frames[0]), mesh.camera
    Image.fromarray(mesh.texture).save(texture := BytesIO(), "PNG")
    primitive = {
        "attributes": {
            "POSITION": buffer.accessor(first, _VERTICES),
            "TEXCOORD_0": buffer.accessor((mesh.pixels + 0.5) / (camera.width, camera.height), _VERTICES),
        },
        "indices": buffer.accessor(mesh.triangles.ravel(), _INDICES),
        "targets": [{"POSITION": buffer.accessor(mesh.positions(frame) - first, _VERTICES)} for frame in frames],
        "material": 0,
    }
    keys = {
        "input": buffer.accessor(np.array(seconds) - seconds[0]),
        "output": buffer.accessor(np.eye(len(frames)).ravel()),
    }
    upright = Rotation.from_matrix(np.diag([1, -1, -1]) @ camera.rotation.T)
    surface = {"baseColorTexture": {"index": 0}, "metallicFactor": 0}
    content = {
        "asset": {"version": "2.0", "generator": "endo4d", "extras": {"unit": mesh.run.unit, "frames": frames}},
        "extensionsUsed": [_UNLIT],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": f"tissue ({mesh.run.unit})", "mesh": 0, "rotation": upright.as_quat().tolist()}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [{"pbrMetallicRoughness": surface, "doubleSided": True, "extensions": {_UNLIT: {}}}],
        "textures": [{"source": 0, "sampler": 0}],
        "samplers": [{"wrapS": _CLAMP, "wrapT": _CLAMP}],
        "images": [{"bufferView": buffer.view(texture.getvalue()), "mimeType": "image/png"}],
        "animations": [{"samplers": [keys], "channels": [{"sampler": 0, "target": {"node": 0, "path": "weights"}}]}],
        "accessors": buffer.accessors,
        "bufferViews": buffer.views,
        "buffers": [{"byteLength": len(buffer.data)}],
    }
    text = json.dumps(content).encode()
    text += b" " * (-len(text) % 4)
    with atomically(path) as partial, partial.open("wb") as file:
        file.write(struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(buffer.data), len(text), b"JSON") + text)
        file.write(struct.pack("<I4s", len(buffer.data), b"BIN\0") + buffer.data)
