"""Exports, read back by other people's parsers."""

import json
import struct
import subprocess
from types import SimpleNamespace
from xml.etree import ElementTree

import av
import numpy as np
import pytest
import torch
import trimesh
from conftest import TRUTH
from fits import fit_tiny
from locations import ROOT
from skimage.metrics import peak_signal_noise_ratio as psnr
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from endo4d import Endo4dError, Run, evaluate, export_as, import_ply, render_map
from endo4d.api.run import fitted_of
from endo4d.backends.reference import render as reference
from endo4d.export.glb import write_glb


def parsed(path):
    with path.open("rb") as file:
        return trimesh.exchange.ply.load_ply(file)["metadata"]["_ply_raw"]["vertex"]["data"]


def drawn(data, camera):
    """By the file's published conventions and the reference renderer, over black."""

    def columns(prefix, count):
        return np.array([data[f"{prefix}_{k}"] for k in range(count)]).reshape(count, len(data)).T

    color, means = 0.5 + 0.28209479 * columns("f_dc", 3), [data[axis] for axis in "xyz"]
    rows = np.column_stack(
        [data["opacity"], color, *means, columns("scale", 3), columns("rot", 4), np.zeros((len(data), 2))]
    )
    higher = sum(name.startswith("f_rest") for name in data.dtype.names)
    harmonics = torch.tensor(columns("f_rest", higher).reshape(len(data), 3, higher // 3)).double()
    image = reference.render(torch.tensor(rows).double(), harmonics, camera)
    return (image[:3].permute(1, 2, 0).clamp(0, 1) * 255).round().byte().numpy()


@pytest.mark.filterwarnings("ignore:divide by zero")  # `paper` needs no change, so it matches exactly
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_ply_files_draw_as_the_run_does(endo4d, tiny_run, tiny_source, tmp_path, preset):
    run = tiny_run if preset == "default" else fit_tiny(tiny_source, tmp_path / "run", preset="paper", steps=150)
    endo4d("export", run.folder, "--format", "ply", "--out", tmp_path / "ply", "--degree", 3)
    files = [parsed(tmp_path / "ply" / f"{frame:06}.ply") for frame in range(11)]
    rest = [f"f_rest_{k}" for k in range(45)]
    order = "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 {} opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3 never_seen"
    assert " ".join(files[0].dtype.names) == order.format(" ".join(rest))
    for frame in 0, 1, 6:
        assert psnr(run.render(frame).color, drawn(files[frame], run.camera(frame))) > 45
    assert 0 < np.abs(np.diff([data["x"] for data in files], axis=0)).mean() < 1  # each row stays with its tissue

    endo4d("import", tmp_path / "ply" / "000006.ply", "--out", tmp_path / "again")
    again = Run(tmp_path / "again")
    assert again.unit == "mm" and np.abs(again.render(0).color.astype(int) - drawn(files[6], run.camera(6))).max() <= 1
    assert evaluate(again)["psnr"] is None and np.nanmin(render_map(again, "evidence", 0)) == 2
    endo4d("export", run.folder, "--format", "ply", "--out", tmp_path / "ply", fails="already exists")


def test_frames_are_a_range_or_a_list(tiny_run, tmp_path):
    for frames, wanted in ((2, 4), [2, 3]), ([4, 2], [2, 4]), (range(5, 8), [5, 6, 7]), (tiny_run.held_out, [1, 9]):
        assert [
            int(path.stem) for path in export_as(tiny_run, "ply", tmp_path, frames=frames, overwrite=True)
        ] == wanted


def test_other_people_s_ply_files(tiny_run, tmp_path):
    data = parsed(export_as(tiny_run, "ply", tmp_path, frames=(3, 4), degree=1)[0])
    names, path = sorted(set(data.dtype.names) - {"nx", "ny", "nz"}), tmp_path / "theirs.ply"
    lines = ["ply", "format binary_big_endian 1.0", "comment end", f"element vertex {len(data)}", "property uchar red"]
    head = "\r\n".join([*lines, *(f"property double {name}" for name in names), "end_header", ""]).encode()
    theirs = np.zeros(len(data), [("red", "u1"), *((name, ">f8") for name in names)])
    theirs[names] = data[names]
    path.write_bytes(content := head + theirs.tobytes())
    run = import_ply(path, tmp_path / "run", camera=tiny_run.camera(3))
    assert run.unit == "relative" and psnr(tiny_run.render(3).color, run.render(0).color) > 45
    assert import_ply(path, tmp_path / "whole").render(0).coverage[256, 320] > 0.9
    damaged = {
        "truncated": content[:-9],
        "no property opacity": content.replace(b"opacity", b"alpha"),
        "is ascii": content.replace(b"binary_big_endian", b"ascii"),
        "cannot be read": content.replace(b"uchar", b"object"),
        "Gaussians; give 1 to": content.replace(b"vertex ", b"vertex 99999"),
        "not a PLY": b"",
    }
    for cause, content in damaged.items():
        path.write_bytes(content)
        with pytest.raises(Endo4dError, match=cause):
            import_ply(path, tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.fixture(scope="module")
def mesh_folder(truth_run, tmp_path_factory):
    return export_as(truth_run, "mesh", tmp_path_factory.mktemp("mesh"))[0].parent


def polydata(path):
    reader = vtkXMLPolyDataReader()
    reader.SetFileName(str(path))
    reader.Update()
    data = reader.GetOutput()
    at_points = data.GetPointData()
    arrays = {at_points.GetArrayName(k): at_points.GetArray(k) for k in range(at_points.GetNumberOfArrays())}
    arrays |= {"points": data.GetPoints().GetData(), "triangles": data.GetPolys().GetConnectivityArray()}
    assert data.GetFieldData().GetAbstractArray("unit").GetValue(0) == "mm"
    assert data.GetFieldData().GetAbstractArray("SPACE").GetValue(0) == "RAS"  # or 3D Slicer negates x and y
    return {name: vtk_to_numpy(array) for name, array in arrays.items()}


def test_the_vtk_series_follows_the_truth(mesh_folder):
    listed = ElementTree.parse(mesh_folder / "tissue.pvd").findall("*/DataSet")
    series = [polydata(mesh_folder / entry.get("file")) for entry in listed]
    assert [float(entry.get("timestep")) for entry in listed] == list(range(25))
    material = TRUTH.material_at(TRUTH.camera(0).project(series[0]["points"])[0], 0)
    assert len(material) > 0.98 * 160 * 128
    for frame in 0, 9, 16, 24:
        now, truth = series[frame], TRUTH.positions(material, frame)
        errors, seen = np.linalg.norm(now["points"] - truth, axis=1), TRUTH.seen(truth, frame)
        assert errors.mean() < 0.25 and np.percentile(errors[seen], 95) < 0.7
        # Tissue that the tool hid in the reference frame starts from an estimate. The rest is within about a pixel.
        assert np.percentile(errors[seen & TRUTH.seen(TRUTH.positions(material, 0), 0)], 95) < 0.5
        assert (now["triangles"] == series[0]["triangles"]).all()
        np.testing.assert_allclose(now["displacement"], now["points"] - series[0]["points"], atol=1e-4)
        strains = np.column_stack([now["strain_max"], now["strain_min"]])
        assert np.abs(strains - TRUTH.strain(material, frame))[seen].mean() < 0.02
        assert np.mean((now["evidence"] == 0) == seen) > 0.95
        x, y = np.rint(TRUTH.camera(frame).project(truth[seen])[0]).astype(int).T
        assert np.abs(now["color"][seen].astype(int) - TRUTH.view(frame).color[y, x]).mean() < 4


def test_the_glb_holds_the_same_motion(mesh_folder):
    content = (mesh_folder / "tissue.glb").read_bytes()
    length = struct.unpack_from("<I", content, 12)[0]
    about, first = json.loads(content[20 : 20 + length]), polydata(mesh_folder / "000000.vtp")["points"]
    target = about["accessors"][about["meshes"][0]["primitives"][0]["targets"][16]["POSITION"]]
    start = 28 + length + about["bufferViews"][target["bufferView"]]["byteOffset"]
    moved = first + 1000 * np.frombuffer(content, "<f4", first.size, start).reshape(-1, 3)
    np.testing.assert_allclose(moved, polydata(mesh_folder / "000016.vtp")["points"], atol=1e-4)
    mesh = trimesh.load_scene(mesh_folder / "tissue.glb", process=False).to_mesh()
    np.testing.assert_allclose(mesh.vertices, first * (1, -1, -1) / 1000, atol=1e-7)  # glTF has metres
    assert about["asset"]["extras"]["unit"] == "m"
    assert np.mean(mesh.face_normals[:, 2] > 0) > 0.99 and mesh.visual.uv[0, 1] > 0.95  # the top, for trimesh


@pytest.fixture(scope="module")
def long_glb(tiny_run, tmp_path_factory):
    """450 frames of a triangle whose x is the frame's number. Relative lengths are written as they are."""
    run, path = fitted_of(tiny_run), tmp_path_factory.mktemp("long") / "tissue.glb"
    mesh = SimpleNamespace(
        run=SimpleNamespace(unit="relative", gap_at=lambda frame: frame == 7),
        camera=run.camera(0),
        texture=np.zeros((4, 4, 3), np.uint8),
        pixels=np.eye(3, 2),
        triangles=np.array([[0, 1, 2]]),
        positions=lambda frame: np.eye(3)[::-1] + np.array([frame, 0, 0]),
    )
    write_glb(path, mesh, list(range(450)), [3 + frame / 25 for frame in range(450)])
    return path


def test_a_long_glb_shows_every_frame_in_parts_that_viewers_play(long_glb):
    content = long_glb.read_bytes()
    length = struct.unpack_from("<I", content, 12)[0]
    about = json.loads(content[20 : 20 + length])

    def values(accessor):
        view = about["bufferViews"][about["accessors"][accessor]["bufferView"]]
        return np.frombuffer(content, "<f4", view["byteLength"] // 4, 28 + length + view["byteOffset"])

    def played(node, what, time):
        (animation,) = about["animations"]
        (channel,) = (each for each in animation["channels"] if each["target"] == {"node": node, "path": what})
        sampler = animation["samplers"][channel["sampler"]]
        times = values(sampler["input"])
        keys = values(sampler["output"]).reshape(len(times), -1)
        if sampler["interpolation"] == "STEP":
            return keys[np.searchsorted(times, time, "right") - 1]
        return np.array([np.interp(time, times, column) for column in keys.T])

    parts = [about["meshes"][node["mesh"]]["primitives"][0] for node in about["nodes"]]
    assert max(len(part["targets"]) for part in parts) <= 200 and about["asset"]["extras"]["not_fitted"] == [7]
    assert [any(node.get("scale", [1])) for node in about["nodes"]] == [True, False, False]
    for frame in 0, 57.25, 198.5, 199, 199.5, 200, 397.9, 398, 398.1, 449:
        (shown,) = (node for node in about["scenes"][0]["nodes"] if played(node, "scale", frame / 25).all())
        moves = [values(target["POSITION"])[0] for target in parts[shown]["targets"]]
        x = values(parts[shown]["attributes"]["POSITION"])[0] + played(shown, "weights", frame / 25) @ moves
        assert x == pytest.approx(frame, abs=1e-3)


def test_khronos_finds_no_fault_in_the_glb(mesh_folder, long_glb):
    validator = ROOT / ".venv" / "node_modules" / "gltf-validator"
    if not validator.exists():
        pytest.skip("`make test` installs gltf-validator, where there is npm")
    script = (
        "require(process.argv[1]).validateBytes(new Uint8Array(require('fs').readFileSync(process.argv[2])))"
        ".then(report => console.log(JSON.stringify(report)))"
    )
    for path in mesh_folder / "tissue.glb", long_glb:
        report = json.loads(subprocess.check_output(["node", "-e", script, validator, path]))
        assert report["issues"]["numErrors"] == report["issues"]["numWarnings"] == 0
        assert report["info"]["animationCount"] == 1


@pytest.mark.parametrize(("view", "width"), [("endoscope", 160), ("orbit", 160), ("stereo", 320), ("beside", 320)])
def test_videos(endo4d, truth_run, tmp_path, view, width):
    flags = "--view", view, "--slow", 4, "--frames", "8:13", "--fps", 20, "--no-mark"
    endo4d("export", truth_run.folder, "--format", "video", "--out", tmp_path, *flags)
    with av.open(tmp_path / f"{view}.mp4") as video:
        stream = video.streams.video[0]
        assert (stream.name, stream.codec_context.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 20)
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert (len(frames), frames[0].shape) == (17, (128, width, 3))
    left, right, model = frames[5][:, :160], frames[5][:, -160:], truth_run.render(9.25).color
    assert (psnr(model, right) > 32) == (view in ("endoscope", "beside"))
    if view == "beside":
        assert psnr(TRUTH.view(9).color, left) > 31
    if view == "stereo":  # the right eye sees the tissue about 7 pixels further left
        assert psnr(model, left) > 32 and psnr(model[:, 7:], right[:, :-7]) > psnr(model, right) + 5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["ply", "--slow", 2], "does not apply"),
        (["video", "--slow", "nan"], "out of range"),
        (["video", "--view", "beside", "--source", "nowhere"], "does not exist"),
        (["mesh", "--reference", 40], "no frame 40"),
    ],
)
def test_bad_exports_leave_nothing(endo4d, tiny_run, tmp_path, flags, cause):
    endo4d("export", tiny_run.folder, "--out", tmp_path / "out", "--format", *flags, fails=cause)
    assert not (tmp_path / "out").exists()
