"""Writes a moving mesh or solid as VTK XML files: one for each frame, and a collection that ParaView plays."""

from base64 import b64encode
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from jaxtyping import Float, Int

from endo4d.files import write_atomically
from endo4d.measurement.mesh import Mesh

_TYPES = {"float32": "Float32", "float64": "Float64", "int32": "Int32", "uint8": "UInt8"}
_CELL_TYPES = {3: 5, 4: 10}  # VTK's codes for triangles and tetrahedra, by the number of corners
# 3D Slicer takes a file that names no space for LPS, and negates x and y. RAS keeps them, as OpenIGTLink does.
_SPACE = "RAS"


def write_polydata(path: Path, mesh: Mesh, frame: float, time: float) -> None:
    """Write the surface at one frame as a .vtp file, with its colour, displacement, strain and evidence."""
    now = mesh.at(frame)
    root = Element("VTKFile", type="PolyData", version="1.0", byte_order="LittleEndian", header_type="UInt32")
    data = SubElement(root, "PolyData")
    field_data = SubElement(data, "FieldData")
    _add_array(field_data, "TimeValue", np.array([time], float))
    _add_array(field_data, "reference_frame", np.array([mesh.reference], float))
    _add_text(field_data, "unit", mesh.run.unit)
    _add_text(field_data, "SPACE", _SPACE)
    piece = SubElement(data, "Piece", NumberOfPoints=str(len(now.positions)), NumberOfPolys=str(len(mesh.triangles)))
    point_data = SubElement(piece, "PointData", Scalars="color", Vectors="displacement")
    _add_array(point_data, "color", mesh.colors(frame, now.positions))
    _add_array(point_data, "displacement", now.displacement)
    for name, strain in zip(("strain_max", "strain_min"), now.strains.T.astype(np.float32), strict=True):
        _add_array(point_data, name, strain)
    _add_array(point_data, "evidence", now.evidence)
    _add_array(point_data, "evidence_at_reference", mesh.evidence_at_reference)
    _add_array(SubElement(piece, "Points"), "Points", now.positions)
    cells = SubElement(piece, "Polys")
    _add_array(cells, "connectivity", mesh.triangles.ravel().astype(np.int32))
    _add_array(cells, "offsets", np.arange(3, mesh.triangles.size + 1, 3, dtype=np.int32))
    _write_xml(path, root)


def write_grid(
    path: Path,
    positions: Float[np.ndarray, "vertex 3"],
    cells: Int[np.ndarray, "cell corner"],
    arrays: dict[str, Float[np.ndarray, "vertex *part"]],
    time: float,
    unit: str,
) -> None:
    """Write one frame of tetrahedra or triangles as a .vtu file. It is text, since SOFA does not decode base64."""
    root = Element("VTKFile", type="UnstructuredGrid", version="1.0", byte_order="LittleEndian")
    data, size = SubElement(root, "UnstructuredGrid"), cells.shape[1]
    field_data = SubElement(data, "FieldData")
    _add_array(field_data, "TimeValue", np.array([time], float), as_text=True)
    _add_text(field_data, "unit", unit)
    piece = SubElement(data, "Piece", NumberOfPoints=str(len(positions)), NumberOfCells=str(len(cells)))
    point_data = SubElement(piece, "PointData", Vectors="displacement")
    for name, values in arrays.items():
        _add_array(point_data, name, values.astype(np.float32), as_text=True)
    _add_array(SubElement(piece, "Points"), "Points", positions.astype(np.float32), as_text=True)
    lists = SubElement(piece, "Cells")
    _add_array(lists, "connectivity", cells.ravel().astype(np.int32), as_text=True)
    _add_array(lists, "offsets", np.arange(size, cells.size + 1, size, dtype=np.int32), as_text=True)
    _add_array(lists, "types", np.full(len(cells), _CELL_TYPES[size], np.uint8), as_text=True)
    _write_xml(path, root)


def write_collection(path: Path, *parts: dict[str, float]) -> None:
    """Write a .pvd file. Each of `parts` is one series, which maps the names of its files to their times."""
    root = Element("VTKFile", type="Collection", version="1.0")
    collection = SubElement(root, "Collection")
    for part, times in enumerate(parts):
        for name, time in times.items():
            SubElement(collection, "DataSet", timestep=repr(time), part=str(part), file=name)
    _write_xml(path, root)


def _add_array(parent: Element, name: str, values: np.ndarray, *, as_text: bool = False) -> None:
    sizes = {"NumberOfTuples": str(len(values)), "NumberOfComponents": str(values[0].size)}
    form = "ascii" if as_text else "binary"
    array = SubElement(parent, "DataArray", sizes, type=_TYPES[values.dtype.name], Name=name, format=form)
    if as_text:
        array.text = " ".join(map("{:.7g}".format, values.ravel().tolist()))
    else:
        array.text = b64encode(values.nbytes.to_bytes(4, "little") + values.tobytes()).decode()


def _add_text(parent: Element, name: str, text: str) -> None:
    array = SubElement(parent, "Array", type="String", Name=name, NumberOfTuples="1", format="ascii")
    array.text = " ".join(map(str, [*text.encode(), 0]))


def _write_xml(path: Path, root: Element) -> None:
    with write_atomically(path) as partial:
        ElementTree(root).write(partial, "utf-8", xml_declaration=True)
