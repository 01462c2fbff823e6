"""Tracks, measurements and maps against closed forms."""

import numpy as np
import pytest
from flat_run import FRAMES, HEIGHT, WIDTH, flat_run, rolled, sliding, stretched
from hypothesis import given
from hypothesis import strategies as st

import endo4d
from endo4d.measurement import surface

SHARE = np.linspace(0, 1, FRAMES)
ELL = [[30, 20], [90, 20], [90, 40], [50, 40], [50, 70], [30, 70]]  # 1,800 square pixels


def test_a_known_stretch(tiny_run):
    run = flat_run(tiny_run, stretched, seconds=list(np.arange(FRAMES) / 20))
    wide, tall = 1 + 0.2 * SHARE, 1 - 0.1 * SHARE
    distance = endo4d.measure(run, [[40, 30], [80, 30], [40, 50]], 0, what="distance", names="abc", reference=5)
    assert (distance.names, distance.unit) == (["a to b", "a to c", "b to c"], "mm")
    np.testing.assert_allclose(distance.values.T, [20 * wide, 10 * tall, np.hypot(20 * wide, 10 * tall)], rtol=1e-4)
    np.testing.assert_allclose(distance.columns["change"][:, 0], 20 * wide - 22, atol=1e-3)
    for corners in ELL, ELL[::-1]:
        np.testing.assert_allclose(
            endo4d.measure(run, corners, 0, what="area").values[:, 0], 450 * wide * tall, rtol=1e-3
        )
    strain = endo4d.measure(run, [[40, 30], [0, 0]], [3, 8], what="strain")
    np.testing.assert_allclose(strain.columns["strain_max"].T, [wide - 1] * 2, atol=1e-3)
    np.testing.assert_allclose(strain.columns["strain_min"].T, [tall - 1] * 2, atol=1e-3)
    backwards = endo4d.measure(run, [[40, 30]], 0, what="strain", reference=10)
    assert [column[0, 0] for column in backwards.columns.values()] == pytest.approx([1 / 9, -1 / 6], abs=1e-3)
    moved = endo4d.measure(run, [[103.5, 47.5]], 0, what="displacement", reference=2.5)
    np.testing.assert_allclose(moved.columns["dX"][:, 0], 4 * SHARE - 1, atol=1e-3)
    speed = endo4d.measure(run, [[103.5, 47.5]], 0, what="velocity")
    assert speed.unit == "mm/s" and speed.values == pytest.approx(8, rel=1e-3)


def test_bending_shortens_the_straight_distance_alone(tiny_run):
    run, ends = flat_run(tiny_run, rolled), [[23.5, 27.5], [103.5, 67.5]]
    straight, along = (endo4d.measure(run, ends, 0, what=what).values[:, 0] for what in ("distance", "geodesic"))
    assert straight[-1] == pytest.approx(np.hypot(60 * np.sin(2 / 3), 20), rel=1e-3)
    assert along == pytest.approx(np.hypot(40, 20), rel=2e-3)
    picked_bent = endo4d.track(run, ends, 0).pixels[-1]
    assert endo4d.measure(run, picked_bent, 10, what="geodesic").values == pytest.approx(np.hypot(40, 20), rel=0.02)
    assert np.abs(endo4d.measure(run, ends, 0, what="strain").values).max() < 2e-3


def test_the_shortest_path_goes_round_a_hill(tiny_run):
    def hill(points, share):
        return points - np.outer(15 * share * np.exp(-(points[:, :2] ** 2).sum(1) / 18), [0, 0, 1])

    along = endo4d.measure(flat_run(tiny_run, hill), [[23.5, 47.5], [103.5, 47.5]], 0, what="geodesic").values[:, 0]
    assert along[0] == pytest.approx(40, rel=1e-3) and 41 < along[-1] < 44  # over the top it is 60


@given(st.lists(st.floats(4, 45), min_size=3, max_size=12), st.floats(0, 7))
def test_a_net_fills_any_star_shaped_region(radii, turn):
    angles = turn + np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = np.array(radii)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    nodes, triangles = surface.triangulate_polygon(corners, endo4d.Camera(WIDTH, HEIGHT, 1, 1, 0, 0))
    wanted = np.dot(radii, np.roll(radii, 1)) * np.sin(2 * np.pi / len(radii)) / 2
    assert surface.is_simple_polygon(corners)
    assert surface.measure_mesh_area(np.pad(nodes, [(0, 0), (0, 1)]), triangles) == pytest.approx(wanted, rel=5e-3)


@pytest.fixture
def behind_tools(tiny_run):
    """Tissue slides 2 pixels a frame, under one tool that stands still and one that moves with it."""
    tissue = np.ones((FRAMES, HEIGHT, WIDTH), bool)
    tissue[:, :40, 50:60] = False
    for frame in range(FRAMES):
        tissue[frame, 60:, 20 + 2 * frame : 50 + 2 * frame] = False
    return flat_run(tiny_run, sliding, tissue)


def test_states_and_evidence(behind_tools):
    with pytest.warns(UserWarning) as caught:
        tracks = endo4d.track(behind_tools, [[45, 20], [118, 50], [35, 80]], 0, names=["under", "away", "covered"])
    assert ["".join(state[0] for state in states) for states in tracks.state.T] == [
        "ssshhhhhsss",
        "sssssoooooo",
        "h" * 11,
    ]
    assert tracks.evidence[5].tolist() == ["seen at another time", "seen at another time", "never seen"]
    assert [str(each.message)[:28] for each in caught] == [
        "the run's motion was not hel",
        "point covered is on a tool w",
        "point covered is never seen,",
    ]
    np.testing.assert_allclose(tracks.pixels[:, 2], np.column_stack([35 + 20 * SHARE, [80] * FRAMES]), atol=1e-3)
    with pytest.warns(UserWarning, match="rest on tissue that no frame shows"):
        across = endo4d.measure(behind_tools, [[10, 80], [70, 80]], 0, what="geodesic")
    assert set(across.evidence.flat) == {"never seen"}
    assert set(endo4d.measure(behind_tools, [[10, 80], [70, 80]], 0, what="distance").evidence.flat) == {"seen"}
    with pytest.warns(UserWarning, match="`change` is against frame 5"):
        endo4d.measure(behind_tools, [[45, 20], [10, 10]], 0, what="distance", reference=5)
    since_hidden = endo4d.measure(behind_tools, [[45, 20]], 0, what="displacement", reference=5)
    assert set(since_hidden.evidence.flat) == {"seen at another time"}


def test_tissue_hides_tissue(tiny_run):
    def flap(points, share):
        return points + np.outer(points[:, 0] < 0, [12 * share, 0, -12 * share])

    states = endo4d.track(flat_run(tiny_run, flap), [[75, 48], [55, 48], [115, 48]], 0).state
    assert states[[0, -1]].tolist() == [["seen"] * 3, ["hidden", "seen", "seen"]]
    with pytest.raises(endo4d.Endo4dError, match="point 1 is behind other tissue in frame 10"):
        endo4d.measure(flat_run(tiny_run, flap), [[115, 48], [75, 48]], [10, 0], what="geodesic")


def test_a_fully_masked_frame_shows_nothing(tiny_run):
    run = flat_run(tiny_run, sliding, trained=[0, 2, 3, 5, 6, 7, 8, 10])
    assert np.flatnonzero(endo4d.track(run, [[40, 40]], 0).state == "hidden").tolist() == [4]


def test_maps(tiny_run, behind_tools):
    evidence = endo4d.render_map(behind_tools, "evidence", 5)
    assert evidence[[20, 20, 80], [30, 55, 45]].tolist() == [0, 1, 2]
    pose = np.eye(4)
    pose[0, 3] = -30
    aside = endo4d.render_map(behind_tools, "evidence", 0, behind_tools.camera(0).moved_to(pose))
    np.testing.assert_equal(aside[48, [10, 48, 100]], [np.nan, 1, 0])
    assert endo4d.render_map(behind_tools, "displacement", 7, reference=2) == pytest.approx(5, abs=1e-3)
    strain = endo4d.render_map(flat_run(tiny_run, stretched), "strain", 10)
    np.testing.assert_allclose(strain.reshape(-1, 2), np.tile([0.2, -0.1], (WIDTH * HEIGHT, 1)), atol=2e-3)
    run = flat_run(tiny_run, rolled)
    x, y = np.rint(endo4d.track(run, [[93.5, 47.5]], 0).pixels[10, 0]).astype(int)
    assert endo4d.render_map(run, "normal", 10)[y, x] == pytest.approx([np.sin(0.5), 0, -np.cos(0.5)], abs=0.04)


def test_millimetres_need_a_measured_scale_or_a_known_length(tiny_run):
    points, known = [[40, 30], [80, 30], [40, 50]], ("0", "1", 5)
    run = flat_run(tiny_run, stretched, unit="relative", depth_is_prior=True)
    with pytest.warns(UserWarning, match="unvalidated"):
        assert endo4d.measure(run, points, 0, what="velocity").unit == "relative/frame"
        area = endo4d.measure(run, points, 0, what="area", known_length=known)
    assert area.unit == "approximate mm^2" and area.values[0, 0] == pytest.approx(5 * 2.5 / 2, rel=1e-3)
    with pytest.raises(endo4d.Endo4dError, match="millimetres already"):
        endo4d.measure(flat_run(tiny_run, stretched), points, 0, what="area", known_length=known)


@pytest.mark.parametrize(
    ("points", "options", "cause"),
    [
        ([[1, 1], [128, 3]], {}, "point 1 at .128, 3. is off the 128x96 image"),
        ([[1, 1], [np.nan, 3]], {}, "point 1 at"),
        ([[1, 1], [5, 3]], {"frame": [0, 11]}, "point 1 is in frame 11"),
        ([[1, 1], [5, 3]], {"reference": -1}, "--reference"),
        ([[1, 1], [5, 3]], {"names": "aa"}, "different names"),
        ([[9, 9], [20, 20]], {"what": "distance", "groups": "ab"}, "point 0 has no other"),
        ([[1, 1], [5, 3]], {"what": "area"}, "fewer than three"),
        ([[1, 1], [50, 1], [1, 40], [70, 60]], {"what": "area"}, "crosses itself"),
        ([[1, 1], [2, 2], [3, 3]], {"what": "area"}, "encloses nothing"),
        (np.ones((30, 2)), {"what": "geodesic"}, "435 pairs"),
        (np.ones((100_001, 2)), {}, "limit"),
        ([[9, 9], [126, 9]], {"what": "geodesic", "frame": [10, 0]}, "point 1 is off the image in frame 10"),
        ([[1, 1], [50, 3]], {"known_length": ("0", "x", 5)}, "has no point x"),
        ([[1, 1], [50, 3]], {"known_length": ("0", "0", 5)}, "pixels apart"),
        ([[1, 1], [50, 3]], {"known_length": ("0", "1", 0)}, "not a length"),
    ],
)
def test_refusals(tiny_run, points, options, cause):
    with pytest.raises(endo4d.Endo4dError, match=cause):
        endo4d.measure(
            flat_run(tiny_run, sliding, unit="relative"), points, **{"frame": 0, "what": "distance"} | options
        )
