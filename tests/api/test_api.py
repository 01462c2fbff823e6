"""The public functions' own promises: their arguments, units, warnings and threads."""

import json
import shutil

import numpy as np
import pytest
import tifffile
import torch
from fits import SMALL_FIELD, fit_tiny, model_of
from hypothesis import given
from hypothesis import strategies as st

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data import recording
from endo4d.data.load import full_colors
from endo4d.data.numbers import detect_decimal_mark, parse_number, parse_ungrouped_number
from endo4d.data.text import parse_numbers
from endo4d.estimate import networks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("frames", [[2, 6], (2, 6), range(2, 6), slice(2, 6), np.array([2, 6]), (2.0, np.int8(6))])
def test_frames_are_a_range_however_it_is_written(tiny_source, tmp_path, frames):
    assert fit_tiny(tiny_source, tmp_path, steps=1, frames=frames).frames.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("reading", "cause"),
    [
        ({"frames": [0, 5, 9]}, "frames: .* not a range"),
        ({"frames": 20}, "frames: 20 is not a range"),
        ({"frames": range(0, 9, 2)}, "not a range"),
        ({"frames": (0, 2.5)}, "not a whole number"),
        ({"holdout": "eight"}, "holdout: 'eight' is not a whole number"),
        ({"focal": [1, 2]}, "focal: .* not a number"),
        ({"tools": ["sam"]}, "tools: .* not text"),
        ({"poses": "orb"}, "give one of flow, colmap"),
    ],
)
def test_a_wrong_keyword_value_is_named(tiny_source, tmp_path, reading, cause):
    for function in endo4d.fit_clip, endo4d.prepare_clip:
        with pytest.raises(endo4d.Endo4dError, match=cause):
            function(tiny_source, tmp_path, **reading)


def test_messages_name_no_private_class(tiny_run, tmp_path):
    with pytest.raises(TypeError, match=r"^fit_clip\(\) got .* 'hold_out'; did you mean 'holdout'"):
        endo4d.fit_clip("phantom", tmp_path, hold_out=8)
    with pytest.raises(TypeError, match=r"endo4d\.Run\(folder\)"):
        endo4d.evaluate(str(tiny_run.folder))
    path = shutil.copytree(tiny_run.folder, tmp_path / "run") / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"lens": 3}))
    with pytest.raises(endo4d.Endo4dError, match=r"lens: input should be an object with named values\)"):
        endo4d.Run(path.parent)


def test_playback_leaves_the_callers_threads_alone(tiny_run):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        playing = tiny_run.play(range(10))
        next(playing)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_a_batchs_warnings_name_their_clip(tiny_source, tmp_path):
    sources, heard = [shutil.copytree(tiny_source, tmp_path / name) for name in ("one", "two")], []
    for source in sources:
        shutil.rmtree(source / "depth")
    with endo4d.monitored(warn=heard.append):
        endo4d.fit_batch(sources, tmp_path / "out", steps=1, settings=SMALL_FIELD, report=False, device="cpu")
    assert [text.partition(":")[0] for text in heard if "no measured depth" in text] == ["one", "two"]


def test_with_an_assumed_focal_length_every_output_says_approximate(tiny_clip, tmp_path):
    clip = endo4d.Clip(tiny_clip.color, tissue=tiny_clip.tissue, depth=tiny_clip.depth, mm_per_unit=1)
    prepared = endo4d.prepare_clip(clip, tmp_path / "clip")
    run = fit_tiny(prepared, tmp_path / "run", steps=2, report=True)
    endo4d.render_frames(run, tmp_path / "frames", time=[0])
    (ply,) = endo4d.export_as(run, "ply", tmp_path / "ply", frames=[0])
    with tifffile.TiffFile(tmp_path / "frames" / "depth" / "000000.tiff") as tiff:
        units = [json.loads(tiff.pages.first.description)["unit"]]
    units += [run.unit, endo4d.evaluate(run)["unit"], endo4d.import_ply(ply, tmp_path / "imported").unit]
    assert units == ["approximate mm"] * 4
    paths = [endo4d.export_as(run, kind, tmp_path / kind, frames=[0])[-1] for kind in ("mesh", "tum")]
    assert all(b"approximate mm" in path.read_bytes() for path in [*paths, run.folder / "report.html"])
    assert "approximate mm" in endo4d.inspect_source(prepared, tmp_path / "sheet.png")["Depth"]
    assert fit_tiny(prepared, tmp_path / "given", steps=1, focal=50).unit == "mm"

    # Older formats said so in words alone.
    for path, key, version in (
        (run.folder / "run.json", "format_version", 2),
        (prepared / "clip.json", "clip_format_version", 1),
    ):
        content = json.loads(path.read_text()) | {key: version}
        path.write_text(json.dumps({k: v for k, v in content.items() if k not in ("provenance", "focal_is_assumed")}))
    assert endo4d.Run(run.folder).unit == fit_tiny(prepared, tmp_path / "old", steps=1).unit == "approximate mm"


def test_the_smoothness_weight_does_not_choose_the_fill(tiny_source, tmp_path):
    def fitted(name, **settings):
        settings = {key.replace("_", ".", 1): value for key, value in settings.items()}
        return model_of(fit_tiny(tiny_source, tmp_path / name, steps=4, settings=settings).folder)

    none = fitted("none", priors_smoothness=0)
    assert (
        none
        == fitted("hardly", priors_smoothness=1e-30)
        != fitted("blend", priors_smoothness=0, flow_hidden_fill="blend")
    )


def test_a_fit_loads_a_network_once_and_decodes_a_short_clip_once(tiny_clip, tmp_path, monkeypatch):
    loads, decodes, load = [], [], recording.load
    monkeypatch.setattr(networks, "find_spec", loads.append)
    monkeypatch.setattr(recording, "load", lambda *args, **options: decodes.append(1) or load(*args, **options))
    monkeypatch.setattr(recording, "full_colors", None)
    clip = endo4d.Clip(tiny_clip.color, tissue=tiny_clip.tissue)
    fit_tiny(clip, tmp_path / "short", steps=1, depth_scale=None, settings={"windows.screen": False})
    assert (len(loads), len(decodes)) == (1, 1)
    monkeypatch.setattr(recording, "full_colors", full_colors)
    run = fit_tiny(
        clip, tmp_path / "long", steps=1, depth_scale=None, settings={"windows.frames": 8, "windows.overlap": 4}
    )
    assert len(fitted_of(run).windows) > 1 and len(loads) == 2


@given(
    st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=5),
    st.sampled_from(".,"),
    st.sampled_from([" ", ";", "\t", ", "]),
)
def test_every_reader_of_numbers_agrees(values, mark, between):
    texts = [f"{value:.4f}".replace(".", mark) for value in values]
    wanted = [float(f"{value:.4f}") for value in values]
    assert parse_numbers(between.join(texts)) == wanted == [parse_ungrouped_number(text) for text in texts]
    assert [parse_number(text, detect_decimal_mark(texts)) for text in texts] == wanted
