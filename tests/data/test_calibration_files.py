"""Calibrations that are split over several files, and those in a syntax of their own."""

import cv2
import numpy as np
import pytest
import writers
from numpy.testing import assert_allclose

from data.test_calibration_formats import D2, K2, SIZE, D, K, R, T, assert_lens, assert_rig, camera_infos, saved
from endo4d.data.calibration import read_calibration
from endo4d.data.options import ReadOptions
from endo4d.data.source import find_footage
from endo4d.errors import Endo4dError

POSE = np.vstack([np.c_[R, T], [0, 0, 0, 1]])
RECTIFIED = dict(
    zip(
        ("R1", "R2", "P1", "P2", "Q"),
        cv2.stereoRectify(K, np.array(D), K2, np.array(D2), SIZE, R, T[:, None]),
        strict=False,
    )
)
LENSES = {"M1": K, "D1": D, "M2": K2, "D2": D2}
SPLIT_LENSES = {
    "SciKit-Surgery": {"calib.intrinsics.txt": K, "calib.distortion.txt": [D]},
    "a column": {"camera_matrix.txt": K, "dist_coeffs.txt": D},
    "camel case": {"scope2CameraMatrix.txt": K, "scope2DistCoeffs.txt": [D]},
    "named values": {"calibration.json": {"K": K}, "distortion.yaml": {"dist": D}},
}
SPLIT_RIGS = {
    "OpenCV": {"intrinsics.yml": LENSES, "extrinsics.yml": {"R": R, "T": T} | RECTIFIED},
    "SciKit-Surgery": {"calib.left.intrinsics.txt": K, "calib.left.distortion.txt": [D], "calib.l2r.txt": POSE}
    | {"calib.right.intrinsics.txt": K2, "calib.right.distortion.txt": [D2]},
    "a file an eye": {"left.json": {"K": K, "D": D}, "right.json": {"K": K2, "D": D2}}
    | {"stereo.json": {"R": R, "T": T / 10, "unit": "cm"}},
    "R and T apart": {"K_left.txt": K, "D_left.txt": D, "K_right.txt": K2, "D_right.txt": D2, "R.txt": R, "T.txt": T},
}


def write(folder, files):
    for name, content in files.items():
        if name.endswith(".txt"):
            np.savetxt(folder / name, content)
        elif name.endswith(".yml"):
            writers.storage(folder / name, **{key: np.atleast_2d(value) for key, value in content.items()})
        else:
            saved(folder / name, content)


@pytest.mark.parametrize("files", SPLIT_LENSES.values(), ids=SPLIT_LENSES)
def test_any_part_of_a_lens_brings_the_other(tmp_path, files):
    write(tmp_path, files | {"scope1_distortion.txt": [D2], "extrinsics.txt": np.ones((5, 12))})
    for name in files:
        found = read_calibration(tmp_path / name, stereo=False)
        assert_lens(found.left, K, D)
        assert found.notes == () and all(other in found.format for other in files if other != name)


@pytest.mark.parametrize("files", SPLIT_RIGS.values(), ids=SPLIT_RIGS)
def test_any_part_of_a_rig_brings_the_others(tmp_path, files):
    write(tmp_path, files)
    for name in files:
        assert_rig(read_calibration(tmp_path / name))


def test_a_folder_s_parts_are_found_among_other_matrices(tmp_path):
    others = {"calib.essential.txt": R, "calib.fundamental.txt": R, "calib.left.extrinsics.0.txt": POSE}
    write(tmp_path, SPLIT_RIGS["SciKit-Surgery"] | others)
    for side in "left", "right":
        writers.save(tmp_path / side, "{}.png", np.zeros((1, 128, 160, 3), np.uint8))
    assert find_footage(tmp_path, ReadOptions(), warnings := []).view.baseline == pytest.approx(np.linalg.norm(T))
    assert warnings == []
    assert_lens(read_calibration(tmp_path / "calib.right.distortion.txt", stereo=False).left, K2, D2)


def test_a_whole_calibration_takes_nothing_from_beside_it(tmp_path):
    write(tmp_path, {"calibration.yml": LENSES | {"R": R, "T": T}, "distortion.txt": [D2], "extrinsics.txt": [[1]]})
    assert_rig(read_calibration(tmp_path / "calibration.yml"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"extrinsics.yml": {"R": R, "T": T} | RECTIFIED}, "not their lenses"),
        ({"intrinsics.yml": LENSES}, "no R and T"),
        ({"extrinsics.txt": POSE, "intrinsics.txt": K}, "intrinsics.txt has only one lens"),
        ({"intrinsics.txt": K, "dist.txt": [D], "distortion.txt": [D2]}, "dist.txt or distortion.txt"),
        ({"intrinsics.txt": K, "distortion.txt": [D, D2]}, "distortion.txt: .* one row or column"),
        ({"intrinsics.txt": K, "distortion.json": {"numbers": D}}, "distortion.json: has no distortion terms"),
        ({"distortion.txt": [D2], "intrinsics.txt": np.c_[K, [0, 0, 0]][:2]}, "intrinsics.txt: .* three rows"),
        ({"distortion.txt": [D2], "intrinsics.json": {"K": K, "D": D}}, "would be wrong: distortion"),
    ],
)
def test_parts_that_make_no_whole_are_refused(tmp_path, files, cause):
    write(tmp_path, files)
    with pytest.raises(Endo4dError, match=cause):
        read_calibration(tmp_path / next(iter(files)))


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({"rectify.yml": RECTIFIED}, "taken as rectified"),
        ({"intrinsics.txt": K, "extrinsics.txt": POSE}, "extrinsics.txt is not used"),
        ({"intrinsics.txt": K, "left_distortion.txt": [D]}, "left_distortion.txt is not used"),
    ],
)
def test_a_part_that_is_left_out_is_named(tmp_path, files, note):
    write(tmp_path, files)
    assert note in read_calibration(tmp_path / next(iter(files))).notes[0]


def test_opencv_s_yaml_is_read_as_opencv_reads_it(tmp_path):
    lines = ["# scope 2", "%YAML:1.0", "camera_matrix: !!opencv-matrix", "   rows: 3", "   cols: 3", "   dt: d"]
    lines += [f"   data:{K.ravel().tolist()}", "Viewer.PointSize:2", "model: fisheye # not a pinhole"]
    (path := tmp_path / "lens.yaml").write_text("\n".join([*lines, "...", "---", f"D:{D[:4]}"]))
    found = read_calibration(path)
    assert_lens(found.left, K, D[:4])
    assert (found.left.model, found.notes) == ("fisheye", ())


def ros_text(info):
    lines = ["# oST version 5.0 parameters", "[image]", "width", "160", "", "height", "128", "[narrow_stereo/eye]"]
    for name, matrix in zip(
        ("camera matrix", "distortion", "rectification", "projection"), list(info.values())[3:], strict=True
    ):
        rows = np.reshape(matrix["data"], (1 if name == "distortion" else 3, -1))
        lines += ["", name, *(" ".join(map(str, row)) for row in rows)]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("suffix", [".txt", ".ini"])
def test_ros_s_text_form_holds_one_eye_or_both(tmp_path, suffix):
    left, right = map(ros_text, camera_infos())
    for name, text in {"ost": left + right, "left": left, "right": right}.items():
        (tmp_path / (name + suffix)).write_text(text)
    for name in "ost", "left", "right":
        assert_rig(read_calibration(tmp_path / (name + suffix)))
    found = read_calibration(tmp_path / f"right{suffix}", stereo=False)
    assert_lens(found.left, K2, D2)
    assert found.size == SIZE


@pytest.mark.parametrize(("end", "cause"), [("", "names no lens model"), (" 0.O3", "not all numbers")])
def test_ros_s_text_form_is_refused_where_it_may_be_a_fisheye_or_is_mistyped(tmp_path, end, cause):
    (tmp_path / "ost.txt").write_text(ros_text(camera_infos()[0]).replace(" 0.03\n", end + "\n"))
    with pytest.raises(Endo4dError, match=cause):
        read_calibration(tmp_path / "ost.txt")


def calibu(path, model, terms, cameras=1):
    numbers = "; ".join(map(str, [144, 145, 79.5, 63.5, *terms]))
    camera = f"""<camera><camera_model name="" index="0" type="calibu_fu_fv_u0_v0{model}" version="8">
        <width> 160 </width><height> 128 </height><right> [ 1; 0; 0 ] </right><params> [ {numbers} ] </params>
        </camera_model><pose><T_wc> [ 1, 0, 0, 0; 0, 1, 0, 0; 0, 0, 1, 0 ] </T_wc></pose></camera>"""
    path.write_text(f"<rig>{camera * cameras}</rig>")
    return path


@pytest.mark.parametrize(
    ("model", "given", "terms"),
    [("", [], [0] * 5), ("_k1_k2_k3", [-0.3, 0.1, 0.02], [-0.3, 0.1, 0, 0, 0.02]), ("_kb4", D[:4], D[:4])],
)
def test_calibu_s_type_says_what_its_parameters_are(tmp_path, model, given, terms):
    found = read_calibration(calibu(tmp_path / "a.xml", model, given))
    assert_lens(found.left, K, terms)
    assert (found.left.model == "fisheye", found.size, found.notes) == (model == "_kb4", SIZE, ())


@pytest.mark.parametrize(("model", "cameras", "cause"), [("_w", 1, "lens model, w"), ("", 2, "several cameras")])
def test_other_calibu_rigs_are_refused(tmp_path, model, cameras, cause):
    with pytest.raises(Endo4dError, match=cause):
        read_calibration(calibu(tmp_path / "a.xml", model, [], cameras))


def test_c3vd_without_poses_is_known_by_its_lens(tmp_path):
    writers.save(tmp_path / "rgb", "{}.png", np.zeros((1, 128, 160, 3), np.uint8))
    lens = {
        "width": 160,
        "height": 128,
        "cx": 80,
        "cy": 64,
        "a0": 91,
        "a2": -5e-3,
        "a3": 0,
        "a4": 0,
        "c": 1,
        "d": 0,
        "e": 0,
    }
    (tmp_path / "camera_intrinsics.txt").write_text("".join(f"{key} = {value}\n" for key, value in lens.items()))
    footage = find_footage(tmp_path, ReadOptions(), warnings := [])
    assert (footage.layout, footage.poses, footage.view.camera.fx, warnings) == ("C3VD", None, 91, [])
    np.savetxt(tmp_path / "camera_intrinsics.txt", K)  # a lab's own folder, whose depth is not in C3VD's unit
    footage = find_footage(tmp_path, ReadOptions(), [])
    assert (footage.layout, footage.mm_per_depth, footage.view.camera.fx) == ("folder of images", None, 144)


def test_opencv_s_pair_of_files_equals_the_one_that_holds_both(real_data):
    folder = real_data / "faults" / "opencv-extrinsics-file"
    whole = read_calibration(folder / "both.yml")
    for name in "intrinsics.yml", "extrinsics.yml":
        found = read_calibration(folder / name)
        assert (vars(found.left), vars(found.right), found.notes) == (vars(whole.left), vars(whole.right), ())
        assert_allclose(np.c_[found.rotation, found.translation], np.c_[whole.rotation, whole.translation])
