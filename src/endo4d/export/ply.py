"""Reads and writes the standard PLY files of 3D Gaussian splatting, for `splats.py`.

In memory a Gaussian is a row with the columns of `_COLUMNS`. Values are stored before activation, and the spherical
harmonics channel by channel.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from jaxtyping import Bool

from endo4d.backends import gaussians as spec
from endo4d.errors import Endo4dError
from endo4d.files import write_atomically
from endo4d.geometry.harmonics import DEGREE_0, count_harmonics

MAX_GAUSSIANS, _MAX_HEADER_BYTES = 20_000_000, 1 << 16
_REMEDY = "give an uncompressed binary PLY of 3D Gaussian splatting"
_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_BYTE_ORDERS: dict[str, Literal["<", ">"]] = {"binary_little_endian": "<", "binary_big_endian": ">"}
_COLUMNS = [
    "opacity",
    *(f"f_dc_{k}" for k in range(3)),
    *"xyz",
    *(f"scale_{k}" for k in range(3)),
    *(f"rot_{k}" for k in range(4)),
]
"""The PLY property for each column of a Gaussian's row."""


def write_ply(
    path: Path,
    rows: spec.Rows,
    harmonics: spec.Harmonics,
    comments: Sequence[str],
    never_seen: Bool[np.ndarray, " gaussian"] | None = None,
) -> None:
    """Write the binary layout of 3D Gaussian splatting. `never_seen` is a last property, of 0 or 1."""
    values = rows.detach()[:, : spec.USED_COLUMNS].clone()
    values[:, spec.COLOR] = (values[:, spec.COLOR] - 0.5) / DEGREE_0
    by_name = dict(zip(_COLUMNS, values.T.numpy(), strict=True))
    columns = {name: by_name[name] for name in "xyz"} | dict.fromkeys(["nx", "ny", "nz"], np.zeros(len(rows)))
    columns |= {name: by_name[name] for name in _COLUMNS[spec.COLOR]}
    columns |= {f"f_rest_{k}": column for k, column in enumerate(harmonics.detach().flatten(1).T.numpy())} | by_name
    columns |= {} if never_seen is None else {"never_seen": never_seen}
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    lines += [f"element vertex {len(rows)}", *(f"property float {name}" for name in columns), "end_header\n"]
    with write_atomically(path) as partial, partial.open("wb") as file:
        file.write("\n".join(lines).encode())
        np.stack(list(columns.values()), 1, dtype="<f4").tofile(file)


def read_ply(path: Path) -> tuple[spec.Rows, spec.Harmonics, list[str]]:
    """Return the rows and harmonics of the Gaussians whose values are all finite, and the header's comments."""
    with path.open("rb") as file:
        head, end, rest = file.read(_MAX_HEADER_BYTES).partition(b"end_header")
    lines = [line.split() for line in head.decode("latin-1").splitlines() if line.strip()]
    if not end or lines[:1] != [["ply"]]:
        raise Endo4dError(path, "is not a PLY file", _REMEDY)
    count, dtype = _parse_vertex_layout(path, [line for line in lines[1:] if line[0] not in ("comment", "obj_info")])
    start, names = len(head + end) + rest.find(b"\n") + 1, dtype.names or ()
    sh_names = [f"f_rest_{k}" for k in range(sum(name.startswith("f_rest_") for name in names))]
    if missing := [name for name in (*_COLUMNS, *sh_names) if name not in names]:
        raise Endo4dError(path, f"has no property {missing[0]}, so it holds no Gaussians", _REMEDY)
    if len(sh_names) not in [3 * count_harmonics(degree) for degree in range(4)]:
        raise Endo4dError(path, f"has {len(sh_names)} f_rest values", "give harmonics of degree 0 to 3")
    if not 0 < count <= MAX_GAUSSIANS:
        raise Endo4dError(path, f"has {count:,} Gaussians", f"give 1 to {MAX_GAUSSIANS:,}")
    if path.stat().st_size < start + count * dtype.itemsize:
        raise Endo4dError(path, "is truncated", "copy it again")
    stored = np.fromfile(path, dtype, count, offset=start)
    values = torch.from_numpy(np.stack([stored[name] for name in (*_COLUMNS, *sh_names)], 1, dtype=np.float32))
    values[:, spec.OPACITY].clamp_(-20, 20)  # some files say opaque with an infinite logit
    if not len(values := values[values.isfinite().all(1)]):
        raise Endo4dError(path, "has no finite Gaussian", _REMEDY)
    rows = torch.nn.functional.pad(values[:, : spec.USED_COLUMNS], (0, spec.COLUMNS - spec.USED_COLUMNS))
    rows[:, spec.COLOR] = 0.5 + DEGREE_0 * rows[:, spec.COLOR]
    harmonics = values[:, spec.USED_COLUMNS :].reshape(len(rows), 3, len(sh_names) // 3).contiguous()
    return rows, harmonics, [" ".join(line[1:]) for line in lines if line[0] == "comment"]


def _parse_vertex_layout(path: Path, lines: list[list[str]]) -> tuple[int, np.dtype]:
    """Return the number of vertices and the dtype of one, from the header's lines."""
    try:
        (_, encoding, _), (_, element, count), *others = lines
        if encoding not in _BYTE_ORDERS or element != "vertex":
            raise Endo4dError(path, f"is {encoding}, and starts with the element {element}", _REMEDY)
        property_count = next((index for index, line in enumerate(others) if line[0] != "property"), len(others))
        fields = [
            (name, np.dtype(_TYPES.get(kind, kind)).newbyteorder(_BYTE_ORDERS[encoding]))
            for _, kind, name in others[:property_count]
        ]
        if any(kind.kind not in "iuf" for _, kind in fields):
            raise TypeError("a property is not a number")
        return int(count), np.dtype(fields)
    except (ValueError, TypeError) as error:
        raise Endo4dError(path, f"has a header that cannot be read ({error})", _REMEDY) from error
