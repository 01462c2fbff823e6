"""One lens and one rig, as each tool writes them."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import writers
import yaml
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from endo4d.data.calibration import from_mapping, read_calibration
from endo4d.data.calibration.ros import read_camera_info
from endo4d.data.layouts import c3vd
from endo4d.data.load import get_checked_baseline
from endo4d.data.optics import make_calibrated_pinhole
from endo4d.data.options import ReadOptions
from endo4d.data.source import find_footage
from endo4d.errors import Endo4dError

SIZE, NAMES = (160, 128), ("fx", "fy", "cx", "cy")
K, D = np.array([[144, 0, 79.5], [0, 145, 63.5], [0, 0, 1]]), [-0.35, 0.12, 0.001, -0.002, 0.03]
K2, D2 = np.array([[146, 0, 83.0], [0, 147, 62.0], [0, 0, 1]]), [-0.3, 0.1, 0.002, 0.001, 0.01]
R, T = cv2.Rodrigues(np.array([0.01, 0.04, -0.02]))[0], np.array([-4.0, 0.1, 0.2])
POSE = np.vstack([np.c_[R, T / 1000], [0, 0, 0, 1]])
FROM_ONE = np.array([[0, 0, 1], [0, 0, 1], [0, 0, 0]])


def flat(matrix, terms=(), prefix="", names=("k1", "k2", "p1", "p2", "k3")):
    values = zip((*NAMES, *names), (*matrix[[0, 1, 0, 1], [0, 1, 2, 2]], *terms), strict=False)
    return {prefix + name: value for name, value in values}


def saved(path, content):
    content = json.loads(json.dumps(content, default=lambda array: array.tolist()))
    path.write_text(json.dumps(content) if path.suffix == ".json" else yaml.safe_dump(content))
    return path


def matlab(matrix, terms, old=True):
    lens = {"IntrinsicMatrix": (matrix + FROM_ONE).T} if old else {"K": matrix + FROM_ONE}
    lens |= {"RadialDistortion": [*terms[:2], terms[4]], "TangentialDistortion": terms[2:4], "ImageSize": SIZE[::-1]}
    lens |= {"FocalLength": np.diag(matrix)[:2], "PrincipalPoint": matrix[:2, 2] + 1}
    return lens | {"Intrinsics": lens, "NumRadialDistortionCoefficients": 3, "EstimateTangentialDistortion": True}


def kalibr(matrix, terms, model="radtan"):
    lens = {"camera_model": "pinhole", "intrinsics": list(flat(matrix).values()), "resolution": SIZE}
    return lens | {"distortion_model": model, "distortion_coeffs": terms}


def camera_infos():
    turns_and_projections = cv2.stereoRectify(K, np.array(D), K2, np.array(D2), SIZE, R, T[:, None] / 1000)[:4]
    keys = "camera_matrix", "distortion_coefficients", "rectification_matrix", "projection_matrix"
    return [
        {"image_width": 160, "image_height": 128, "distortion_model": "plumb_bob"}
        | {key: {"data": np.ravel(part).tolist()} for key, part in zip(keys, parts, strict=True)}
        for parts in ((K, D, *turns_and_projections[::2]), (K2, D2, *turns_and_projections[1::2]))
    ]


LENSES = {
    "dist_coeff": {"camera_matrix": K, "dist_coeff": D},
    "distortion_coeffs": {"cameraMatrix": K, "distortion_coeffs": [D]},
    "matrix and terms": {"camera_matrix": K, "k1": D[0], "k2": D[1], "p1": D[2], "p2": D[3], "k3": D[4]},
    "numbers and list": flat(K) | {"distortion": D},
    "nested": {
        "camera": {"intrinsics": flat(K), "distortion": dict(list(flat(K, D).items())[4:])},
        "board": {"width": 9},
    },
    "radial": {"mtx": K, "radial_distortion": [*D[:2], D[4]], "tangential_distortion": D[2:4]},
    "by columns, from 0": {"intrinsic_matrix": K.T.ravel(), "D": D},
    "old MATLAB": matlab(K, D),
    "new MATLAB": matlab(K, D, old=False),
    "Kalibr": {"cam0": kalibr(K, D)},
    "ORB-SLAM": flat(K, D, "Camera.") | {"Camera.type": "PinHole", "Viewer.ViewpointF": 500},
    "ROS": camera_infos()[0],
}
FISHEYES = {
    "matrix": {"distortion_model": "equidistant", "K": K, "D": D[:4]},
    "flat": flat(K, D[:4], names=("k1", "k2", "k3", "k4")) | {"model": "KannalaBrandt8"},
    "from k0": flat(K, D[:4], names=("k0", "k1", "k2", "k3")) | {"model": "fisheye"},
    "NR-SLAM": flat(K, D[:4], "Camera.", ("k0", "k1", "k2", "k3")) | {"Camera.model": "KannalaBrandt8"},
    "flag": {"K": K, "D": D[:4], "is_fisheye": True},
    "Kalibr": {"cam0": kalibr(K, D[:4], "equidistant")},
    "ORB-SLAM": flat(K, D[:4], "Camera1.", ("k1", "k2", "k3", "k4")) | {"Camera.type": "KannalaBrandt8"},
}
RIGS = {
    "OpenCV in cm": {"K1": K, "D1": D, "K2": K2, "D2": D2, "R": R, "T": T / 10, "unit": "cm"},
    "term by term": {f"{key}_l": value for key, value in flat(K, D).items()}
    | {f"{key}_r": value for key, value in flat(K2, D2).items()}
    | {"R": R, "T": T},
    "nested": {"left": {"K": K, "D": D}, "right_camera": {"K": K2, "D": D2}, "R": R, "T": T},
    "Kalibr": {"cam0": kalibr(K, D), "cam1": kalibr(K2, D2) | {"T_cn_cnm1": POSE}},
    "old MATLAB": {"CameraParameters1": matlab(K, D), "CameraParameters2": matlab(K2, D2), "WorldUnits": "inches"}
    | {"RotationOfCamera2": R.T, "TranslationOfCamera2": T / 25.4},
    "new MATLAB": {"CameraParameters1": matlab(K, D, False), "CameraParameters2": matlab(K2, D2, False)}
    | {"PoseCamera2": {"R": R, "Translation": T}, "WorldUnits": "millimeters"},
    "ORB-SLAM": flat(K, D, "Camera1.") | flat(K2, D2, "Camera2.") | {"Stereo.T_c1_c2": np.linalg.inv(POSE)},
    "ORB-SLAM, rectifying": flat(K, prefix="Camera.")
    | {
        f"{side}.{letter}": value
        for side, info in zip(("LEFT", "RIGHT"), camera_infos(), strict=True)
        for letter, value in zip("KDRP", list(info.values())[3:], strict=True)
    },
    "STIR 2024": {"leftcameramat": K, "rightcameramat": K2, "leftdistortioncoeffs": D, "rightdistortioncoeffs": D2}
    | {"rotation": cv2.Rodrigues(R)[0], "translation": T / 1000},
    "STIR 2026": {"K_left": K, "K_right": K2, "D_left": D, "D_right": D2, "R_left_to_right": R}
    | {"t_left_to_right": T / 1000},
}


def assert_lens(lens, matrix, terms):
    assert_allclose(lens.matrix, matrix)
    assert_allclose(lens.coefficients[: len(terms)], terms)


def assert_rig(rig):
    assert_lens(rig.left, K, D), assert_lens(rig.right, K2, D2)
    assert_allclose(np.c_[rig.rotation, rig.translation], np.c_[R, T], atol=1e-6)
    assert rig.notes == () and rig.size in (None, SIZE)


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
@pytest.mark.parametrize("name", LENSES)
def test_every_spelling_gives_one_lens(tmp_path, name, suffix):
    path = saved(tmp_path / f"lens{suffix}", LENSES[name])
    for case in str, str.lower:
        path.write_text(case(path.read_text()))
        found = read_calibration(path, stereo=False)
        assert_lens(found.left, K, D)
        assert (found.left.model, found.right, found.notes) == ("opencv", None, ()) and found.size in (None, SIZE)


@pytest.mark.parametrize("name", FISHEYES)
def test_every_spelling_of_a_fisheye(tmp_path, name):
    found = read_calibration(saved(tmp_path / "lens.yaml", FISHEYES[name]))
    assert_lens(found.left, K, D[:4])
    assert (found.left.model, found.notes) == ("fisheye", ())


@pytest.mark.parametrize("name", RIGS)
def test_every_format_gives_one_rig_in_mm(tmp_path, name):
    assert_rig(read_calibration(saved(tmp_path / "rig.json", RIGS[name])))


@pytest.mark.parametrize("baseline", [{"Camera.bf": 144 * 0.004}, {"Stereo.b": 0.004}])
def test_a_rectified_orb_slam_pair(baseline):
    assert_allclose(from_mapping(Path("a"), flat(K, prefix="Camera.") | baseline).translation, [-4, 0, 0])


@pytest.fixture
def ros_clip(tmp_path):
    for side, info in zip(("left", "right"), camera_infos(), strict=True):
        writers.save(tmp_path / side, "{}.png", np.zeros((1, 128, 160, 3), np.uint8))
        saved(tmp_path / f"{side}.yaml", info)
    return tmp_path


def test_either_ros_file_brings_the_other(ros_clip):
    for name in "left.yaml", "right.yaml", "":
        assert_rig(read_calibration(ros_clip / name))
    assert_rig(read_camera_info(ros_clip, *camera_infos()))
    assert_lens(read_calibration(ros_clip / "right.yaml", stereo=False).left, K2, D2)
    (ros_clip / "right.yaml").rename(ros_clip / "second.yaml")
    assert "for one eye" in read_calibration(ros_clip / "left.yaml").notes[0]
    with pytest.raises(Endo4dError, match="right eye's half"):
        read_calibration(ros_clip / "second.yaml")


def test_two_files_that_make_no_rig_say_so(tmp_path):
    for side in "left", "right":
        saved(tmp_path / f"{side}.yaml", {"K": K})
    assert "right.yaml is not used" in read_calibration(tmp_path / "left.yaml").notes[0]


def test_a_stated_unit_needs_no_flag_and_is_never_multiplied(ros_clip):
    footage = find_footage(ros_clip, ReadOptions(), warnings := [])
    assert warnings == []
    assert (
        get_checked_baseline(footage, None) == get_checked_baseline(footage, 1000) == pytest.approx(np.linalg.norm(T))
    )
    with pytest.raises(Endo4dError, match="contradicts"):
        get_checked_baseline(footage, 2000)


def test_the_flag_replaces_a_stated_unit_that_cannot_be(ros_clip):
    path = saved(ros_clip / "mm.json", RIGS["STIR 2026"] | {"t_left_to_right": T})
    footage = find_footage(ros_clip, ReadOptions(calibration=str(path)), [])
    assert get_checked_baseline(footage, 1) == pytest.approx(np.linalg.norm(T))
    with pytest.raises(Endo4dError, match="no endoscope"):
        get_checked_baseline(footage, None)


@pytest.mark.parametrize("kind", ["fisheye", "shifted"])
def test_rectified_eyes_see_a_point_at_its_depth(kind):
    terms, point = np.array([-0.1, 0.02, 0, 0]) * (kind == "fisheye"), np.array([9.0, -6, 40])
    turn, shift = (R, T) if kind == "fisheye" else (np.eye(3), T * (1, 0, 0))
    model, pose = "equidistant" if kind == "fisheye" else "radtan", np.c_[turn, shift / 1000]
    content = {"cam0": kalibr(K, terms, model), "cam1": kalibr(K2, terms, model) | {"T_cn_cnm1": np.r_[pose, POSE[3:]]}}
    view = make_calibrated_pinhole(from_mapping(Path("a"), content), SIZE, True, None, [])
    camera, project = view.camera, cv2.fisheye.projectPoints if kind == "fisheye" else cv2.projectPoints
    for eye, (matrix, seen) in enumerate([(K, point), (K2, turn @ point + shift)]):
        x, y, z = view.turn @ point - (eye * view.baseline, 0, 0)
        where = np.float32([[[camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy]]])
        recorded = project(seen[None, None], np.zeros(3), np.zeros(3), matrix, terms)[0]
        assert_allclose(cv2.remap(view.maps[eye], where, None, cv2.INTER_LINEAR), recorded, atol=0.05)
    assert kind == "fisheye" or (camera.fx, camera.cx) == (144, 79.5)


@given(
    st.sampled_from(
        ["lens_distortion", "radial_k", "k7_coeff", "xi", "k0", "s9_prism", "KC_15", "distCoeffsB", "kappa"]
    ),
    st.floats(1.1, 9),  # a number that the lens has too would pass for a repeat
    st.sampled_from(sorted(LENSES)),
)
def test_an_unused_distortion_term_is_refused_by_name_in_every_format(key, value, name):
    with pytest.raises(Endo4dError, match=f"would be wrong: {key};"):
        from_mapping(Path("a"), LENSES[name] | {key: value, "working_distance": 50, "rms": 0.3})
    assert from_mapping(Path("a"), LENSES[name] | {key: 0}).notes == ()


@given(
    st.sampled_from(["focal_mm", "model", "distortion_std", "new_principal_point", "min_dist"]),
    st.floats(1.1, 9),  # a number that the lens has too would pass for a repeat
    st.sampled_from(sorted(LENSES)),
)
def test_another_key_like_a_lens_parameter_is_named_if_unused(key, value, name):
    found = from_mapping(Path("a"), LENSES[name] | {key: value, "working_distance": 50, "rms": 0.3})
    make_calibrated_pinhole(found, SIZE, False, None, warnings := [])
    assert len(warnings) == 1 and f"lens: {key};" in warnings[0]


def test_a_value_that_only_repeats_the_lens_needs_no_word():
    found = from_mapping(Path("a"), {"K": K, "D": D, "k1": D[0], "focal_length": [144, 145]})
    assert_lens(found.left, K, D)
    assert found.notes == ()


@pytest.mark.parametrize(
    "content",
    [
        {"K": [[144, 1.8, 79.5], *K[1:]]},
        {"K": [[144, 1.8, 79.5], *K[1:]], "skew": 1.8},
        flat(K) | {"Skew": 1.8},
        flat(K) | {"alpha_c": 1.8 / 144},
        {"IntrinsicMatrix": [[144, 0, 0], [1.8, 145, 0], [80.5, 64.5, 1]], "Skew": 1.8},
    ],
)
def test_skew_is_read_in_pixels(content):
    found = from_mapping(Path("a"), content)
    assert (found.left.skew, found.notes) == (pytest.approx(1.8), ())


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ({"K": K, "my_numbers": D}, "lens: my_numbers;"),
        ({"M1": K, "M2": K2, "D": D, "R": R, "T": T}, "only its left eye"),
        (RIGS["Kalibr"] | {"cam2": kalibr(K + 5, [0.2, 0, 0, 0])}, "cam2.intrinsics"),
    ],
)
def test_what_is_left_out_is_said(content, warning):
    make_calibrated_pinhole(from_mapping(Path("a"), content), SIZE, True, None, warnings := [])
    assert warning in warnings[0]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "fx: 144\ncx: 80\ncy: 60\ndistortion_model: fov", "lens model, fov"),
        ("a.yaml", "cam0: {camera_model: ds, intrinsics: [0, 0, 1, 1, 1, 1]}", "lens model, ds"),
        ("a.yaml", "fx: 144\ncx: 80\ncy: 60\nD: [0.1, 0.2, 0.3]", "k3 or in p1"),
        ("a.yaml", "fx: 144\ncx: 80\ncy: 60\nD: [1, 2, 3, 4, 5]\nfisheye: true", "four distortion terms"),
        ("a.yaml", "fx: 144\ncx: 80\ncy: 60\nfx: 150", "fx twice"),
        ("a.json", '{"fx": 144, "cx": 80, "cy": 60, "fx": 150}', "fx twice"),
        ("a.ini", "[one]\nfx=144\ncx=80\ncy=60\n[two]\nfx=150", "differ"),
        ("a.txt", "144 0 0\n0 144 0\n80 60 1", "transposed"),
        ("a.yaml", "fx: 144\ncx: 80\ncy: 60\nD: [0.1, 0.2, 0, 0]\nk1: 0.3", "would be wrong: k1;"),
        ("a.yaml", "fx: 144\ncx: 80\ncy: 60\nD: [0, 0, 0, 0]\ncamera: {D: [0.1, 0, 0, 0]}", "wrong: camera.D;"),
        ("a.yaml", "fx: 144\ncx: 80\ncy: 60\nk1: 0.1\nk2: 0.2\nk3: 0.3\nk4: 0.4", "as a fisheye does"),
        ("a.yaml", "%YAML:1.0\nfx: 144\ncx: 80\ncy: 60\nfx: 150", "fx twice"),
        ("a.yaml", "%YAML:1.0\nfx: 144\nD: [1 2]\ncx: 80\ncy: 60", "OpenCV stops at line 3"),
        ("a.ini", "fx=144\ncx=80\ncy=60\nfx=150", "already exists"),
        ("a.xml", "<a><fx>144</fx><fx>150</fx><cx>80</cx><cy>60</cy></a>", "no camera matrix"),
        ("a.mat", "MATLAB 5.0", "jsonencode"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(Endo4dError, match=cause):
        read_calibration(tmp_path / name)


def test_normalised_intrinsics_are_scaled_or_refused_by_name(ros_clip):
    def view(fx, fy, cx=0.5, cy=0.5, **more):
        found = from_mapping(Path("a"), {"fx": fx, "fy": fy, "cx": cx, "cy": cy} | more)
        return make_calibrated_pinhole(found, SIZE, False, None, warnings).camera

    warnings = []
    for camera in view(1.05, 1.3), view(1.05, 1.3, width=640, height=512):
        assert_allclose([camera.fx, camera.fy, camera.cx, camera.cy], [168, 166.4, 79.5, 63.5])
    assert "normalised" in warnings[0]
    for numbers in (0.9, 0.9, 0.5, 0.4), (4.2, 4.2, 80, 64):
        with pytest.raises(Endo4dError, match="normalised"):
            view(*numbers)
    with pytest.raises(Endo4dError, match=r"--focal.*normalised"):
        find_footage(ros_clip / "left", ReadOptions(focal=0.82), [])


@pytest.mark.parametrize("between", [" = ", ": ", "\t"])
def test_c3vd_counts_its_centre_from_0(tmp_path, between):
    first = c3vd.FIRST_RELEASE_CALIBRATION.left
    assert_allclose([first.cx, first.cy], [678.545, 542.976], atol=1e-3)
    writers.save(tmp_path / "clip/rgb", "{}.png", np.zeros((1, 108, 135, 3), np.uint8))
    np.savetxt(tmp_path / "clip/pose.txt", np.eye(4).reshape(1, 16), delimiter=",")
    names = "width", "height", "cx", "cy", "a0", "a2", "a3", "a4", "c", "d", "e", "a1"
    for centre, meant in ((677.5, 543.0), (677.5, 543.0)), ((679.5448, 543.9759), (678.5448, 542.9759)):
        values = zip(names, (1350, 1080, *centre, *first.distortion, 0), strict=True)
        lines = ["; the lens", "Camera intrinsics", *(f"{name}{between}{value}" for name, value in values)]
        (tmp_path / "camera_intrinsics.txt").write_text("\n".join(lines))
        assert read_calibration(tmp_path / "camera_intrinsics.txt").left.distortion == first.distortion
        camera = find_footage(tmp_path / "clip", ReadOptions(), []).view.camera
        assert_allclose([camera.cx, camera.cy], (np.array(meant) + 0.5) / 10 - 0.5)


def test_matlab_s_fisheye_is_c3vd_s_model():
    a0, a2, a3, a4, c, d, e = (first := c3vd.FIRST_RELEASE_CALIBRATION.left).distortion
    content = {"MappingCoefficients": [a0, a2, a3, a4], "StretchMatrix": [[c, e], [d, 1]]}
    found = from_mapping(Path("a"), content | {"DistortionCenter": [first.cx + 1, first.cy + 1]})
    assert vars(found.left) == vars(first) and found.notes == ()
