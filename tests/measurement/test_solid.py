"""The solid under the surface: its mechanics, points beneath, meshes from CT, and what is shown and handed over."""

import json
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
import trimesh
from block_phantom import BlockPhantom
from hypothesis import given, settings
from hypothesis import strategies as st
from locations import ROOT
from scipy.spatial.transform import Rotation
from solids import follow_sphere
from viewer_page import view_of
from vtkmodules import vtkIOGeometry, vtkIOXML
from vtkmodules.util.numpy_support import vtk_to_numpy

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.meshes import TriangleMesh, read_mesh
from endo4d.data.phantom.recording import write_recording
from endo4d.estimate.tracks.options import TRACKING
from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.measurement.lines import trace_lines
from endo4d.measurement.points import Points
from endo4d.measurement.solid.anatomy import Anatomy
from endo4d.measurement.solid.elasticity import ElasticSolver
from endo4d.measurement.solid.meshing import fill_organ
from endo4d.measurement.solid.options import SOLID, SolidOptions
from endo4d.measurement.solid.tetrahedra import Tetrahedra
from endo4d.measurement.tracking import TrackedPoints
from endo4d.viewer.run_display import RunDisplay
from endo4d.viewer.source_frames import SourceFrames
from endo4d.viewer.trails import Trails

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SHARES = np.array([[0.15, 0.2], [0.6, 0.15], [0.45, 0.85], [0.1, 0.75], [0.3, 0.4]])
TURN = Rotation.from_rotvec([1, 2, 0.3])
BLOCK = Tetrahedra.from_grid(5.0 * np.moveaxis(np.indices((7, 6, 4)), 0, -1), np.ones((6, 5, 3), bool))
TOP = BLOCK.vertices[BLOCK.vertices[:, 2] == 0]


def solve(targets, steps=4):
    solver, vertices = ElasticSolver(BLOCK, BLOCK.embed(TOP)[0], SolidOptions(tolerance_mm=0.002)), BLOCK.vertices
    for share in np.linspace(0, 1, steps + 1)[1:]:
        vertices = solver.solve(vertices, TOP + share * (targets - TOP), np.full(len(TOP), 5000.0))
    return vertices


def to_ct(places):
    return TURN.apply(places) + np.array([100, -50, 300])


def write(path, *rows):
    path.write_text("\n".join(",".join(map(str, row)) if not isinstance(row, str) else row for row in rows))
    return path


class Case:
    """A ball 8 mm under the last of five points of a run. The others are landmarks."""

    def __init__(self, run, folder):
        self.run, self.folder, camera = run, folder, run.camera(0)
        self.pixels = SHARES * (camera.width, camera.height)
        self.places = endo4d.track(run, self.pixels, 0).positions[0]
        self.centre = self.places[4] + (0, 0, 8)

    def ball(self, name="ball.stl", move=to_ct):
        ball = trimesh.creation.icosphere(2, 4)
        ball.vertices = move(ball.vertices + self.centre)
        ball.export(self.folder / name)
        return self.folder / name

    def landmarks(self, move=to_ct, count=4):
        rows = [(f"L{k}", 0, *self.pixels[k], *place) for k, place in enumerate(move(self.places)[:count])]
        return write(self.folder / "landmarks.csv", "point,frame,x,y,X,Y,Z", *rows)

    def margin(self):
        turns = np.arange(8) * np.pi / 4
        ring = self.pixels[4] + 0.18 * self.run.camera(0).width * np.column_stack([np.cos(turns), np.sin(turns)])
        return write(
            self.folder / "margin.csv", "point,frame,x,y,group", *((k, 0, *p, "m") for k, p in enumerate(ring))
        )

    def miss(self, mesh, landmarks):
        return np.linalg.norm(Anatomy.read(fitted_of(self.run), mesh, landmarks).meshes[0].centre - self.centre)


@pytest.fixture
def case(truth_run, tmp_path):
    return Case(truth_run, tmp_path)


def test_turning_costs_nothing_and_stretching_keeps_the_volume():
    turn = Rotation.from_rotvec(np.radians(20) * np.array([0.6, 0.8, 0]))
    assert np.abs(solve(turn.apply(TOP)) - turn.apply(BLOCK.vertices)).max() < 0.02
    stretched = solve(TOP * (1.3, 1.3, 1))
    assert BLOCK.volumes(stretched).sum() / BLOCK.volumes().sum() == pytest.approx(1, abs=0.02)
    assert np.ptp(stretched[np.hypot(*(BLOCK.vertices[:, :2] - (15, 10)).T) < 1, 2]) < 0.85 * 15


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([1, 10, 100]))
def test_no_targets_turn_a_tetrahedron_inside_out(seed, size):
    vertices = solve(TOP + np.random.default_rng(seed).normal(0, size, TOP.shape), steps=1)
    assert BLOCK.volumes(vertices).min() > 0 and np.abs(vertices - BLOCK.vertices).max() > 0.5


@pytest.mark.parametrize("shape", [trimesh.creation.icosphere(3, 30), trimesh.creation.torus(30, 9)])
def test_a_closed_mesh_is_filled(shape):
    mesh = fill_organ(TriangleMesh(Path(), np.array(shape.vertices), np.array(shape.faces)), SOLID)
    assert mesh.volumes().min() > 0 and mesh.volumes().sum() == pytest.approx(shape.volume, rel=0.06)
    assert trimesh.Trimesh(mesh.vertices, mesh.boundary).is_volume


@pytest.mark.slow
def test_spheres_5_to_15_mm_deep_are_followed_as_an_independent_solver_moves_them(tmp_path):
    phantoms = [BlockPhantom(384, 304, 41, seed, shows_tool=False) for seed in (201, 202, 203)]
    errors, bars, plain = np.hstack([follow_sphere(each, tmp_path / str(each.seed)) for each in phantoms])
    ours, theirs = (np.median(np.linalg.norm(each, axis=1)) for each in (errors, plain))
    assert ours < min(1, theirs / 2) and (np.abs(errors) <= bars).mean() > 0.85


def test_a_sphere_in_a_block_that_turns_goes_with_it(tmp_path):
    errors = follow_sphere(BlockPhantom(384, 304, 15, 202, turn_degrees=20, shows_tool=False), tmp_path)[0]
    assert np.linalg.norm(errors[-1]) < 0.3


def test_points_beneath_have_their_depth_and_bars_that_grow_with_it(case):
    ray = case.places[4] / np.linalg.norm(case.places[4])
    rows = [(f"d{depth}", 0, *(case.places[4] + depth * ray)) for depth in (0, 5, 15, 30)]
    points, out = write(case.folder / "in.csv", "point,frame,X,Y,Z", *rows), case.folder / "out.csv"
    with pytest.warns(UserWarning, match="a model's estimate"):
        tracks = endo4d.track(case.run, points, errors=True, out=out)
    assert (tracks.state == "beneath").all() and (tracks.evidence == "never seen").all()
    np.testing.assert_allclose(tracks.positions[0], [row[2:] for row in rows], atol=1e-3)
    np.testing.assert_allclose(tracks.depth[0], [0, 5, 15, 30], rtol=0.25, atol=0.3)
    assert (np.diff(np.linalg.norm(tracks.position_errors[1:], axis=2), axis=1) > 0).all()
    on_top = endo4d.track(case.run, case.pixels[4], 0).positions[:, 0]
    assert np.abs(tracks.positions[:, 0] - on_top).max() < 0.3 < np.ptp(on_top, axis=0).max() / 5
    assert out.read_text().splitlines()[0].endswith("Z_error,depth")
    np.testing.assert_allclose(endo4d.track(case.run, [row[2:] for row in rows], 0).positions, tracks.positions)
    np.testing.assert_allclose(endo4d.track(case.run, out).positions, tracks.positions, atol=0.01)


def test_a_margin_is_measured_from_the_surface_to_a_point_beneath(case):
    rows = ("top", 0, *case.pixels[4], "", "", ""), ("tumour", 0, "", "", *case.centre)
    points = write(case.folder / "in.csv", "point,frame,x,y,X,Y,Z", *rows)
    found = endo4d.measure(case.run, points, what="distance", errors=True)
    assert found.values[0, 0] == pytest.approx(8, abs=0.01) and (found.errors["distance"][1:] > 0.05).all()
    for what in "geodesic", "strain":
        with pytest.raises(endo4d.Endo4dError, match="tumour lies beneath"):
            endo4d.measure(case.run, points, what=what)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["a,0,0,0,20"], "in front of the tissue"),
        (["a,0,300,200,5"], "outside the endoscope's view"),
        (["a,0,0,0,70000"], "150 mm under"),
        (["a,0,0,0,70", "a,3,0,0,71"], "in one frame"),
        (["a,999,0,0,70"], "which the run lacks"),
    ],
)
def test_a_place_that_is_not_under_the_tissue_is_refused(case, rows, cause):
    with pytest.raises(endo4d.Endo4dError, match=cause):
        endo4d.track(case.run, write(case.folder / "in.csv", "point,frame,X,Y,Z", *rows))


def test_a_run_without_a_scale_is_refused(tiny_source, tmp_path):
    run = endo4d.fit_clip(tiny_source, tmp_path / "run", preset="fast", steps=2, report=False)
    with pytest.raises(endo4d.Endo4dError, match="needs millimetres"):
        endo4d.export_as(run, "solid", tmp_path / "out")
    with pytest.raises(endo4d.Endo4dError, match="needs millimetres"):
        endo4d.track(run, write(tmp_path / "in.csv", "point,frame,X,Y,Z", "a,0,0,0,70"))


@pytest.mark.parametrize("name", ["a.stl", "a.OBJ", "a.ply", "a.glb", "metres.glb", "a.vtp"])
def test_every_kind_of_mesh_is_registered(case, name):
    if name == "a.vtp":
        reader, writer = vtkIOGeometry.vtkSTLReader(), vtkIOXML.vtkXMLPolyDataWriter()
        reader.SetFileName(str(case.ball()))
        writer.SetInputConnection(reader.GetOutputPort())
        writer.SetFileName(str(path := case.folder / name))
        writer.Write()
    else:
        path = case.ball(name, lambda places: to_ct(places) / (1000 if "metres" in name else 1))
    assert read_mesh(path).is_closed and case.miss(path, case.landmarks()) < 0.01
    for damaged in b"", path.read_bytes()[:90]:
        path.write_bytes(damaged)
        with pytest.raises(endo4d.Endo4dError, match=name):
            read_mesh(path)


@pytest.mark.parametrize("suffix", [".mrk.json", ".fcsv"])
@pytest.mark.parametrize("space", ["LPS", "RAS"])
@pytest.mark.parametrize("of_mesh", ["LPS", "RAS", ""])
def test_slicers_markups_are_read_in_either_space(case, suffix, space, of_mesh):
    signs = {"RAS": np.array([-1, -1, 1])}
    mesh = case.ball(move=lambda places: to_ct(places) * signs.get(of_mesh, 1))
    mesh.write_bytes(f"3D Slicer output. {of_mesh and 'SPACE='}{of_mesh}".encode().ljust(80) + mesh.read_bytes()[80:])
    places, markups = (to_ct(case.places) * signs.get(space, 1)).tolist(), case.folder / f"F{suffix}"
    if suffix == ".fcsv":
        rows = [(k, *place, 0, 0, 0, 1, 1, 1, 0, f"F-{k}", "", "") for k, place in enumerate(places)]
        write(markups, "# Markups fiducial file version = 5.6", f"# CoordinateSystem = {space}", *rows)
    else:
        points = [{"label": f"F-{k}", "position": place} for k, place in enumerate(places)]
        markups.write_text(json.dumps({"markups": [{"coordinateSystem": space, "controlPoints": points}]}))
    pixels = write(case.folder / "px.csv", "point,frame,x,y", *((f"f-{k}", 0, *case.pixels[k]) for k in (2, 0, 1)))
    assert case.miss(mesh, [markups, pixels]) < 0.01


@pytest.mark.parametrize(
    ("move", "count", "cause"),
    [
        (lambda places: to_ct(places) * (-1, 1, 1), 5, "mirrored"),
        (lambda places: to_ct(places) * (-1, 1, 1), 3, "mirrored"),
        (lambda places: to_ct(places) / 1000, 4, "another unit"),
        (lambda places: to_ct(places) / 2.54, 4, "another unit"),
        (lambda places: to_ct(places)[[1, 0, *range(2, len(places))]], 5, "poor|mirrored"),
        (to_ct, 2, "three or more"),
    ],
)
def test_a_wrong_registration_is_refused(case, move, count, cause):
    with pytest.raises(endo4d.Endo4dError, match=cause):
        case.miss(case.ball(move=move), case.landmarks(move, count))
    with pytest.raises(endo4d.Endo4dError, match="give --landmarks"):
        case.miss(case.ball(), None)


def test_a_landmark_on_a_tool_is_refused(blocked_run, tmp_path):
    case = Case(blocked_run, tmp_path)
    case.pixels[1] = 70, 40
    with pytest.raises(endo4d.Endo4dError, match="L1 lies on a tool"):
        case.miss(case.ball(), case.landmarks())


def test_an_organ_refines_the_registration_and_is_filled(case):
    slab = Anatomy.read(fitted_of(case.run), None, None, thickness=25).solid.mesh
    trimesh.Trimesh(to_ct(slab.vertices), slab.boundary).export(organ := case.folder / "organ.ply")
    tilt = np.array([[0, 0, 2.5], [0, 0, 1], [0, 0, 1.5], [0, 0, 2], [0, 0, 0]])
    landmarks = case.landmarks(lambda places: to_ct(places + tilt))
    assert case.miss([case.ball(), organ], landmarks) < case.miss(case.ball(), landmarks) / 2
    anatomy = Anatomy.read(fitted_of(case.run), [case.ball(), organ], landmarks)
    assert anatomy.organ is anatomy.meshes[1] and anatomy.registration.surface_residual < 0.6
    solid, last = anatomy.solid, case.run.frames[-1]
    assert solid.mesh.volumes().sum() == pytest.approx(slab.volumes().sum(), rel=0.06)
    assert np.median(np.linalg.norm(solid.at(last).residuals, axis=1)) < 0.2


def test_a_mesh_is_drawn_behind_the_tools_and_fades_where_tissue_is_lost(blocked_run, tmp_path):
    run = fitted_of(blocked_run)
    centre = endo4d.track(blocked_run, [[50, 40]], 0).positions[0, 0] * 1.2
    trimesh.creation.icosphere(2, 9).apply_translation(centre).export(mesh := tmp_path / "ball.stl")
    images = []
    for name, drawn in {
        "with": {"mesh": mesh},
        "without": {"points": write(tmp_path / "p", "point,frame,x,y", "a,0,5,70")},
    }.items():
        with av.open(str(endo4d.export_as(blocked_run, "overlay", tmp_path / name, **drawn)[0])) as video:
            images.append(next(video.decode(video=0)).to_ndarray(format="rgb24")[:80].astype(int))
    change = np.abs(images[0] - images[1]).mean(2)
    assert change[35:45, 42:47].mean() > 15 > 3 * change[35:45, 54:59].mean()
    meshes = DrawnMeshes(anatomy := Anatomy.read(run, mesh, None))
    stage = RunDisplay(run, SourceFrames(run, None, check=True), "", meshes=meshes)
    pictures = [stage.picture(view_of((96, 80), shows_meshes=on), Trails(None, (), "distance")) for on in (0, 1)]
    plain, shown = (picture.panes["model"] for picture in pictures)
    assert np.abs(plain.image.astype(int) - shown.image)[35:45, 42:47].mean() > 15
    assert "estimate" in pictures[1].legend.title
    anatomy.solid.at(0).above[:, 2] = 1
    assert (meshes.draw_on(plain.image, 0, run.camera(0)) == plain.image).all()


def test_a_margin_stays_a_smooth_line_through_its_points(case):
    tracked = TrackedPoints(run := fitted_of(case.run), Points.read(case.margin()))
    (line,) = trace_lines(tracked)
    for frame, places, corners in zip(run.frames, line.paths, tracked.paths, strict=True):
        pixels, corners = (run.camera(frame).project(each)[0] @ (1, 1j) for each in (places, corners))
        assert np.abs(np.angle(np.diff(pixels) / np.roll(np.diff(pixels), 1), deg=True)).max() < 20
        assert np.abs(pixels - corners[:, None]).min(1).max() < 2


def test_the_page_shows_the_mesh_and_the_margin(case, page):
    options = {"mesh": case.ball(), "landmarks": case.landmarks(), "points": case.margin(), "frames": (0, 3)}
    page.goto(endo4d.export_as(case.run, "web", case.folder / "web", **options)[0].as_uri())
    read = """([x, y]) => [...document.getElementById("figures").getContext("2d").getImageData(x, y, 1, 1).data]"""
    page.wait_for_selector("#picture[aria-busy=false]")
    middle, rim = case.run.camera(0).project(case.centre)[0], Points.read(case.margin()).pixels[4]
    assert page.evaluate(read, middle.round().tolist())[3] > 100
    assert page.evaluate(read, rim.round().tolist())[:3] == [0, 255, 255]
    assert "model's estimate" in page.inner_text("aside")
    page.uncheck("#meshes")
    page.wait_for_selector("#picture[aria-busy=false]")
    assert page.evaluate(read, middle.round().tolist())[3] == 0


@pytest.fixture(scope="module")
def handed(truth_run, tmp_path_factory):
    case = Case(truth_run, tmp_path_factory.mktemp("solid"))
    options = {"mesh": case.ball(), "landmarks": case.landmarks(), "frames": [0, 5, 10]}
    endo4d.export_as(truth_run, "solid", case.folder / "out", **options)
    return case


def test_vtk_reads_the_series_in_metres(handed):
    def read(name):
        reader = vtkIOXML.vtkXMLUnstructuredGridReader()
        reader.SetFileName(str(handed.folder / "out" / name))
        reader.Update()
        return reader.GetOutput(), vtk_to_numpy(reader.GetOutput().GetPoints().GetData())

    (_, rest), (grid, now) = read("solid_000000.vtu"), read("solid_000010.vtu")
    corners = vtk_to_numpy(grid.GetCells().GetConnectivityArray()).reshape(-1, 4)
    assert grid.GetCellType(0) == 10 and Tetrahedra(now, corners).volumes().min() > 0 and len(corners) > 4000
    np.testing.assert_allclose(vtk_to_numpy(grid.GetPointData().GetVectors()), now - rest, atol=1e-6)
    point = write(handed.folder / "in.csv", "point,frame,X,Y,Z", ("a", 0, *handed.centre))
    followed = endo4d.track(handed.run, point).positions[10, 0]
    assert np.abs(1000 * read("mesh1_000010.vtu")[1].mean(0) - followed).max() < 0.2 < np.abs(now - rest).max() * 200
    about = json.loads((handed.folder / "out" / "registration.json").read_text())
    np.testing.assert_allclose(about["centres"], [handed.centre], atol=0.01)


def test_the_glb_is_closed_and_valid(handed):
    (surface,) = trimesh.load(glb := handed.folder / "out" / "solid.glb").geometry.values()
    assert surface.is_volume and 0.05 < surface.extents.max() < 0.2
    if not (validator := ROOT / ".venv" / "node_modules" / "gltf-validator").exists():
        pytest.skip("`make test` installs gltf-validator, where there is npm")
    script = (
        "require(process.argv[1]).validateBytes(new Uint8Array(require('fs').readFileSync(process.argv[2])))"
        ".then(({issues}) => console.log(issues.numErrors + issues.numWarnings))"
    )
    assert subprocess.check_output(["node", "-e", script, validator, glb]).strip() == b"0"


def test_mujoco_dents_the_scene_and_it_springs_back(handed):
    mujoco = pytest.importorskip("mujoco")
    model = mujoco.MjModel.from_xml_path(str(handed.folder / "out" / "scene.xml"))
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    rest, moves = data.flexvert_xpos.copy(), []
    top = rest[np.linalg.norm(rest - handed.places[4] / 1000, axis=1).argmin()]
    for step in range(2000):
        data.mocap_pos[0] = top - np.array([0, 0, 0.007 * max(1 - step / 600, 0) if step < 1000 else 0.04])
        mujoco.mj_step(model, data)
        moves.append(np.linalg.norm(data.flexvert_xpos - rest, axis=1).max())
    assert data.time == pytest.approx(2000 * model.opt.timestep) and not data.warning.number.any()
    assert 0.003 < max(moves) < 0.01 and moves[-1] < 0.001


@pytest.mark.slow
def test_tissue_under_a_grasper_rests_where_its_neighbours_do_and_beside_it_keeps_its_peak(tmp_path, monkeypatch):
    """The tool sweeps, so some tissue is seen only while it is pulled, and some only while it is pressed."""
    write_recording(phantom := BlockPhantom(384, 304, 41, 3), tmp_path / "clip")
    rest, pulled = (phantom.view(frame, tool=False).depth for frame in (0, 30))
    hidden, on_peak = ~phantom.view(0).tissue, phantom.view(30).tissue & (rest - pulled > 4)

    def measure_errors():
        run = endo4d.fit_clip(tmp_path / "clip", tmp_path / "run", preset="fast", report=False, overwrite=True)
        at_rest = np.percentile(np.abs(run.render(0).depth - rest)[hidden], 90)
        return at_rest, np.abs(run.render(30).depth - pulled)[on_peak].mean()

    ours = measure_errors()
    monkeypatch.setitem(vars(TRACKING.depth), "min_peak_fraction", np.inf)
    without_peaks = measure_errors()
    monkeypatch.setitem(vars(TRACKING.depth), "rest_sigmas_samples", ())
    assert ours[0] < 0.7 * measure_errors()[0] and ours[1] < 0.8 * without_peaks[1]
