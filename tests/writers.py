"""The phantom, written as each data set stores its own. Nothing here uses the product's readers."""

import json
import struct
import tarfile
from dataclasses import replace
from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
import tifffile
from PIL import Image
from scipy.spatial.transform import Rotation

from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom

PHANTOM = Phantom(160, 128, frames=6, seed=2, motion="breathe", camera_travel=14, principal_offset=(5.5, -3))
BASELINE = 5.0
OPENGL = np.diag([1.0, -1, -1, 1])


@cache
def truth():
    return PHANTOM.clip()


def right_camera(left):
    pose = left.world_from_camera.copy()
    pose[:3, 3] += BASELINE * pose[:3, 0]
    return left.moved_to(pose)


@cache
def right_eye():
    return np.stack([PHANTOM.view(frame, right_camera(PHANTOM.camera(frame))).color for frame in range(PHANTOM.frames)])


def matrix(lens=None):
    lens = lens or truth().lens
    return np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])


def write_video(path, frames, stamps=None, codec="libx264rgb", options=None, rotation=0, mirrored=False):
    """Lossless by default. `stamps` are in milliseconds."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options or {"crf": "0"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = "rgb24" if codec == "libx264rgb" else "yuv420p"
        if stamps is not None:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            if stamps is not None:
                frame.pts, frame.time_base = stamps[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def save(folder, name, images, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, first):
        path = folder / name.format(number)
        tifffile.imwrite(
            path, image, photometric="rgb" if image.ndim == 3 else None
        ) if "tif" in name else Image.fromarray(image).save(path)


def storage(path, **values):
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in values.items():
        file.write(key, value)
    file.release()
    return path


def rig():
    flat = np.zeros((1, 5))
    return {"M1": matrix(), "D1": flat, "M2": matrix(), "D2": flat, "R": np.eye(3), "T": np.array([[-BASELINE, 0, 0]])}


def endonerf(root):
    write_endonerf(truth(), root)
    return {"depth_scale": 1}


def _frame_data(folder):
    folder.mkdir(parents=True)
    names = {"KL": "M1", "DL": "D1", "KR": "M2", "DR": "D2", "R": "R", "T": "T"}
    for frame, pose in enumerate(truth().world_from_camera):
        content = {"camera-calibration": {key: rig()[name].tolist() for key, name in names.items()}}
        content["camera-pose"] = np.linalg.inv(pose).tolist()
        (folder / f"frame_data{frame:06}.json").write_text(json.dumps(content))


def scared(root):
    clip, loose = truth(), root / "loose"
    _frame_data(loose / "frame_data")
    points = [clip.lens.unproject(clip.lens.pixel_grid(), depth).astype(np.float32) for depth in clip.depth]
    save(loose / "scene_points", "scene_points{:06}.tiff", [np.vstack([each, 0 * each]) for each in points])
    (root / "data").mkdir()
    for name in "frame_data", "scene_points":
        with tarfile.open(root / "data" / f"{name}.tar.gz", "w:gz") as archive:
            archive.add(loose / name, ".")
    write_video(root / "data" / "rgb.mp4", np.concatenate([clip.color, right_eye()], 1))


def scared_preprocessed(root):
    clip, data = truth(), root / "data"
    _frame_data(data / "frame_data")
    save(data / "left_finalpass", "frame_data{:06}.png", clip.color)
    save(data / "disparity", "frame_data{:06}.tiff", (clip.lens.fx * BASELINE / clip.depth).astype(np.float32))
    q = [[1, 0, 0, -clip.lens.cx], [0, 1, 0, -clip.lens.cy], [0, 0, 0, clip.lens.fx], [0, 0, 1 / BASELINE, 0]]
    (data / "reprojection_data").mkdir()
    for frame in clip.frames:
        (data / "reprojection_data" / f"frame_data{frame:06}.json").write_text(json.dumps({"reprojection-matrix": q}))


def c3vd(root):
    """Through a Scaramuzza lens, from a wider pinhole image."""
    lens, a2, stretch = truth().lens, -1.5e-3, (0.9999, 0.003, -0.002)
    sensor = (lens.pixel_grid() - (lens.cx, lens.cy)) @ np.linalg.inv([[stretch[0], stretch[2]], [stretch[1], 1]]).T
    wide = replace(lens, width=480, height=384, fx=2 * lens.fx, fy=2 * lens.fy, cx=239.5, cy=191.5)
    where = (sensor / (lens.fx + a2 * (sensor**2).sum(2, keepdims=True)) * wide.fx + (wide.cx, wide.cy)).astype("f4")
    views = [PHANTOM.view(frame, wide.moved_to(pose)) for frame, pose in enumerate(truth().world_from_camera)]
    save(root, "{}_color.png", [cv2.remap(view.color, where, None, cv2.INTER_LINEAR) for view in views])
    depths = [cv2.remap(view.depth, where, None, cv2.INTER_LINEAR) for view in views]
    save(root, "{:04}_depth.tiff", [np.rint(depth * 655.35).astype(np.uint16) for depth in depths])
    np.savetxt(root / "pose.txt", truth().world_from_camera.mT.reshape(-1, 16), delimiter=",")
    values = lens.width, lens.height, lens.cx + 1, lens.cy + 1, lens.fx, a2, 0, 0, *stretch
    (root / "lens_omnidirectional_values.txt").write_text(" ".join(map(str, values)))


def stereomis(root):
    clip, lens = truth(), truth().lens
    save(root / "masks", "{:06}l.png", clip.tissue * np.uint8(255), first=1)
    write_video(root / "IFBS_ENDOSCOPE.mp4", np.concatenate([clip.color, right_eye()], 1))
    eye = f"res_x=160\nres_y=128\nfc_x={lens.fx}\nfc_y={lens.fy}\ncc_x={lens.cx}\ncc_y={lens.cy}\nkc_0=0\n"
    pose = [f"R_{i}={v}" for i, v in enumerate(np.eye(3).flat)] + [f"T_0={-BASELINE}", "T_1=0", "T_2=0"]
    (root / "StereoCalibration.ini").write_text(f"[StereoLeft]\n{eye}\n[StereoRight]\n{eye}" + "\n".join(pose))
    poses = clip.world_from_camera
    rows = np.column_stack([clip.frames, poses[:, :3, 3] / 1000, Rotation.from_matrix(poses[:, :3, :3]).as_quat()])
    np.savetxt(root / "groundtruth.txt", rows, header="stamp tx ty tz qx qy qz qw")


def hamlyn(root):
    root.mkdir()
    write_video(root / "left.avi", truth().color)
    write_video(root / "right.avi", right_eye())
    for side in "Left", "Right":
        rows = [*matrix(), [0] * 4]
        (root / f"{side}_Camera_Calibration_Intrinsic.txt").write_text("\n".join(" ".join(map(str, r)) for r in rows))
    np.savetxt(root / "camera_extrinsic.txt", [*np.eye(3), [-BASELINE, 0, 0]])


def hamlyn_rectified(root):
    save(root / "image01", "{:010}.png", truth().color)
    save(root / "depth01", "{:010}.png", np.rint(truth().depth).astype(np.uint16))
    np.savetxt(root / "intrinsics.txt", np.column_stack([matrix(), np.zeros(3)]))


def surgt(root):
    root.mkdir()
    write_video(root / "video.mp4", np.concatenate([truth().color, right_eye()], 1))
    storage(root / "calibration.yaml", **rig())
    (root / "info.yaml").write_text(
        "video_stack: vertical\nresolution:\n  width: 160\n  height: 128\nname_video: video.mp4\n"
    )


def sparse_points():
    clip = truth()
    seen = clip.tissue[0, 2::6, 2::6]
    return clip.camera(0).unproject(clip.lens.pixel_grid()[2::6, 2::6][seen], clip.depth[0, 2::6, 2::6][seen])


def _colmap(root):
    clip, lens = truth(), truth().lens
    save(root / "images", "frame {}.png", clip.color)
    save(root / "depth", "{}.tiff", clip.depth)
    save(root / "masks", "frame {}.png.png", clip.tissue * np.uint8(255))
    (root / "sparse" / "0").mkdir(parents=True)
    inverse = np.linalg.inv(clip.world_from_camera)
    poses = np.column_stack([Rotation.from_matrix(inverse[:, :3, :3]).as_quat(scalar_first=True), inverse[:, :3, 3]])
    images = [(90 - 7 * frame, *pose, 3, f"frame {frame}.png") for frame, pose in enumerate(poses.tolist())][::-1]
    return root / "sparse" / "0", (lens.fx, lens.fy, lens.cx + 0.5, lens.cy + 0.5), images


def colmap_text(root):
    model, lens, images = _colmap(root)
    (model / "cameras.txt").write_text("# Camera list\n3 PINHOLE 160 128 " + " ".join(map(str, lens)))
    lines = [" ".join(map(str, image)) + "\n" + "1.5 2.5 -1" * (index % 2) for index, image in enumerate(images)]
    (model / "images.txt").write_text("# Image list\n" + "\n".join(lines))
    (model / "points3D.txt").write_text(
        "".join(f"{i} {x} {y} {z} 9 9 9 0.1 1 0\n" for i, (x, y, z) in enumerate(sparse_points()))
    )
    return {"depth_scale": 1}


def colmap_binary(root):
    model, lens, images = _colmap(root)

    def write(name, records):
        (model / name).write_bytes(struct.pack("<Q", len(records)) + b"".join(records))

    write("cameras.bin", [struct.pack("<iiQQ4d", 3, 1, 160, 128, *lens)])
    write(
        "images.bin",
        [struct.pack("<i7di", *i[:-1]) + i[-1].encode() + struct.pack("<xQddq", 1, 1, 2, -1) for i in images],
    )
    write(
        "points3D.bin", [struct.pack("<Q3d3BdQii", i, *p, 9, 9, 9, 0.1, 1, 1, 0) for i, p in enumerate(sparse_points())]
    )
    return {"depth_scale": 1}


def nerfstudio(root):
    clip, lens = truth(), truth().lens
    save(root / "images", "frame_{:05}.png", clip.color)
    save(root / "depths", "frame_{:05}.tiff", clip.depth)
    poses = clip.world_from_camera @ OPENGL
    poses[:, :3, 3] /= 1000
    frames = [
        {
            "file_path": f"images/frame_{i:05}.png",
            "depth_file_path": f"depths/frame_{i:05}.tiff",
            "transform_matrix": pose,
        }
        for i, pose in enumerate(poses.tolist())
    ]
    top = {"fl_x": lens.fx, "fl_y": lens.fy, "cx": lens.cx + 0.5, "cy": lens.cy + 0.5, "w": 160, "h": 128}
    (root / "transforms.json").write_text(json.dumps(top | {"frames": frames[::-1]}))


def images(root):
    save(root / "images", "{}.PNG", truth().color, first=8)
    save(root / "depth", "{}.tiff", truth().depth, first=8)
    return {"calibration": str(storage(root / "lens.xml", camera_matrix=matrix())), "depth_scale": 1}


def side_by_side(root):
    root.mkdir()
    write_video(root / "surgery.mkv", np.concatenate([truth().color, right_eye()], 2))
    storage(root / "calibration.yml", **rig())


WITH_POSES = endonerf, scared, scared_preprocessed, c3vd, stereomis, colmap_text, colmap_binary, nerfstudio
WITHOUT_POSES = hamlyn, hamlyn_rectified, surgt, images, side_by_side
