"""DICOM video, written by `pydicom` itself."""

import sys

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from writers import right_eye, truth, write_video

from endo4d.cli.main import main
from endo4d.data.options import ReadOptions
from endo4d.data.recording import read_clip
from endo4d.errors import Endo4dError

pydicom = pytest.importorskip("pydicom")
from pydicom import uid  # noqa: E402
from pydicom.encaps import encapsulate  # noqa: E402

PATIENT = {"PatientName": "Quixote^Dulcinea", "PatientID": "XQ77310042", "PatientBirthDate": "19310407"}


def write_dicom(path, frames=None, syntax=uid.ExplicitVRLittleEndian, data=None, meaning="RGB", bits=8, **elements):
    header = pydicom.Dataset()
    header.set_pixel_data(truth().color if frames is None else frames, meaning, bits)
    header.SOPClassUID = uid.VideoEndoscopicImageStorage
    if syntax == uid.RLELossless:
        header.compress(syntax)
    header.file_meta.TransferSyntaxUID = syntax
    if data is not None:
        header.PixelData = data
    header.update(PATIENT | elements)
    header.save_as(path, enforce_file_format=True)
    return path


def jpegs(**how):
    data = encapsulate([cv2.imencode(".jpg", image[..., ::-1])[1].tobytes() for image in truth().color], **how)
    return {"syntax": uid.JPEGBaseline8Bit, "data": data, "PhotometricInterpretation": "YBR_FULL_422"}


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless])
def test_frames_and_their_time_in_a_file_without_a_suffix(tmp_path, syntax):
    path = write_dicom(tmp_path / "IM0001", syntax=syntax, FrameTime=20)
    assert_array_equal(read_clip(tmp_path).color, truth().color)
    clip = read_clip(path, ReadOptions(frames=(2, 5)))
    assert_array_equal(clip.color, truth().color[2:5])
    assert_allclose(clip.seconds, [0.04, 0.06, 0.08])
    path.write_bytes(path.read_bytes()[132:-999])  # without its preamble, too
    clip = read_clip(path)
    assert_array_equal(clip.color, truth().color[:5])
    assert "5 of the 6 frames" in clip.warnings[0]


@pytest.mark.parametrize("how", [{}, {"has_bot": False}, {"fragments_per_frame": 3, "has_bot": False}])
def test_jpeg_frames_at_uneven_times(tmp_path, how):
    path = write_dicom(tmp_path / "a.dcm", **jpegs(**how), FrameTimeVector=[0, 40, 40, 80, 40, 40])
    clip = read_clip(path, ReadOptions(frames=(1, 6)))
    assert np.abs(clip.color.astype(int) - truth().color[1:]).mean() < 3
    assert_allclose(clip.seconds, [0.04, 0.08, 0.16, 0.2, 0.24])


def test_deep_inverted_grey(tmp_path):
    frames = np.full((2, 16, 16), 4095 - 200 * 4095 // 255, np.uint16)
    clip = read_clip(write_dicom(tmp_path / "a.dcm", frames, meaning="MONOCHROME1", bits=12, CineRate=10))
    assert (clip.color == 200).all() and clip.seconds[1] == 0.1


@pytest.mark.parametrize(
    ("name", "codec", "syntax"),
    [
        ("a.mp4", "libx264", uid.MPEG4HP41),
        ("a.ts", "libx264", uid.MPEG4HP41F),
        ("a.h264", "libx264", uid.MPEG4HP41),
        ("a.mpg", "mpeg2video", uid.MPEG2MPML),
        ("a.mp4", "libx265", uid.HEVCMP51),
    ],
)
def test_an_encapsulated_stream(tmp_path, name, codec, syntax):
    video = write_video(tmp_path / name, truth().color, codec=codec, options={"x265-params": "log-level=none"})
    data, frames = encapsulate([video.read_bytes()], 3, has_bot=False), read_clip(video).color
    clip = read_clip(path := write_dicom(tmp_path / "a.dcm", syntax=syntax, data=data, FrameTime=40))
    assert_array_equal(clip.color, frames)
    assert_array_equal(read_clip(path, ReadOptions(frames=(4, 6))).color, frames[4:])
    assert_allclose(clip.seconds, np.arange(6) * 0.04)
    assert len(clip.warnings) == 1  # of the lens
    clip = read_clip(write_dicom(path, syntax=syntax, data=data, FrameTime=20))
    assert clip.seconds[1] == 0.02 and "header says 50 frames a second" in clip.warnings[0]


def test_a_file_for_each_eye(tmp_path):
    write_dicom(tmp_path / "left.dcm")
    write_dicom(tmp_path / "right.dcm", right_eye())
    assert_array_equal(read_clip(tmp_path).right, right_eye())


@pytest.mark.slow
def test_no_patient_field_is_copied(tmp_path, capfd):
    path = write_dicom(tmp_path / "a.dcm", FrameTime=40, BurnedInAnnotation="YES")
    estimates = ["--tools", "none", "--depth-model", "shading", "--size", "48"]
    assert not main(["prepare", str(path), "--out", str(tmp_path / "out/clip"), *estimates])
    written = b"".join(file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())
    shown = "".join(capfd.readouterr())
    assert b"a.dcm" in written and "identifies" in shown
    assert not any(value.encode() in written or value in shown for value in PATIENT.values())


def test_refusals_name_the_cause_and_quote_nothing(tmp_path, monkeypatch):
    path = write_dicom(tmp_path / "a.dcm", **jpegs())
    content = path.read_bytes()
    for end in range(140, content.index(b"\xff\xd8") + 50, 13):
        (tmp_path / "cut").write_bytes(content[:end])
        with pytest.raises(Endo4dError, match=r"DICOM|truncated") as refusal:
            read_clip(tmp_path / "cut")
        assert not any(value in str(refusal.value) for value in PATIENT.values())
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(Endo4dError, match=r"endo4d\[dicom\]"):
        read_clip(path.rename(tmp_path / "a.mp4"))


def test_palette_colour_and_jpeg_2000(tmp_path):
    tables = {}
    for name, value in ("Red", 200), ("Green", 60), ("Blue", 50):
        tables[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tables[f"{name}PaletteColorLookupTableData"] = (np.arange(256) % 2 * value * 257).astype("<u2").tobytes()
    path = write_dicom(tmp_path / "a.dcm", np.ones((2, 16, 16), np.uint8), meaning="PALETTE COLOR", **tables)
    assert (read_clip(path).color == (200, 60, 50)).all()
    Image.fromarray(truth().color[0]).save(tmp_path / "a.j2k")
    data = encapsulate([(tmp_path / "a.j2k").read_bytes()] * 6)
    assert_array_equal(read_clip(write_dicom(path, syntax=uid.JPEG2000Lossless, data=data)).color[5], truth().color[0])
