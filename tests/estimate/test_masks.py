"""Tools and fixed text as they are found by default, and a round field of view that moves."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from endo4d.data.options import ReadOptions
from endo4d.data.phantom import Phantom
from endo4d.data.recording import read_clip
from endo4d.estimate.context import Context
from endo4d.estimate.masks.overlays import find_overlays
from endo4d.estimate.masks.stage import mask_tools
from endo4d.estimate.screening.round_view import find_round_view
from endo4d.estimate.stages import screen_clip

FRAMES = 6
ROWS, COLUMNS = np.indices((256, 320))
STEEL = 120, 122, 128


@cache
def pulled():
    return Phantom(frames=FRAMES, seed=5).clip()


@cache
def bare():
    return np.stack([Phantom(frames=FRAMES, seed=5).view(frame, tool=False).color for frame in range(FRAMES)])


def with_backbone(test):
    return pytest.mark.models(pytest.mark.usefixtures("backbone")(test))


def found(clip):
    context = Context(ReadOptions())
    return clip.tissue & ~mask_tools(clip, context, lambda done, total: None).tissue


def tools_in(color):
    return found(replace(pulled(), color=color, tissue=np.ones(color.shape[:3], bool)))


def strokes(width, *ends, step=4):
    """Lines that move `step` pixels to the right in each frame."""
    masks = np.zeros((FRAMES, 256, 320), np.uint8)
    for frame, mask in enumerate(masks):
        for x, y, to_x, to_y in ends:
            cv2.line(mask, (x + step * frame, y), (to_x + step * frame, to_y), 1, width)
    return masks > 0


def grasper(color, step=4, start=0):
    """A grey shaft, and open jaws that mirror the tissue: darker, and too red to pass for steel."""
    shaft = strokes(30, (start - 60, 150, start + 90, 130), step=step)
    jaws = strokes(5, (start + 100, 126, start + 138, 108), (start + 100, 132, start + 140, 142), step=step) & ~shaft
    color = color.copy()
    color[jaws] = 0.55 * (0.55 * color[jaws] + 0.45 * color[jaws][:, 1:2])
    color[shaft] = STEEL
    return color, shaft, jaws


@with_backbone
def test_open_jaws_that_mirror_the_tissue_are_masked():
    color, shaft, jaws = grasper(bare())
    tools = tools_in(color)
    assert tools[jaws].mean() > 0.95 and tools[shaft].mean() > 0.99
    assert tools[~shaft & ~jaws].mean() < 0.025


@with_backbone
def test_jaws_are_followed_when_their_shaft_has_left_the_view():
    color, shaft, jaws = grasper(bare(), step=-12, start=-55)
    assert not shaft[-1].any() and tools_in(color)[-1][jaws[-1]].mean() > 0.9


@with_backbone
def test_a_vessel_at_the_tip_is_not_a_jaw():
    shaft, vessel = strokes(30, (-60, 150, 90, 130)), strokes(3, (100, 128, 150, 120))
    color = bare().copy()
    color[vessel] = color[vessel] * (0.75, 0.4, 0.45)
    color[shaft] = STEEL
    assert tools_in(color)[vessel & strokes(9, (118, 125, 150, 120))].mean() < 0.1


@with_backbone
def test_glare_beside_a_tool_is_tissue_and_a_white_tool_in_it_is_not():
    glow = np.exp(-((ROWS - 95) ** 2 + (COLUMNS - 90) ** 2) / (2 * 22**2))[..., None]
    color, shaft = (bare() * (1 + 3 * glow)).clip(0, 255).astype(np.uint8), strokes(30, (-60, 150, 90, 125))
    color[shaft] = STEEL
    assert tools_in(color)[:, 80:100, 80:100].mean() < 0.1
    color[shaft] = 250
    assert tools_in(color)[shaft].mean() > 0.95


@with_backbone
def test_a_tool_is_found_on_pale_tissue_among_markers():
    pale = (0.15 * bare() + 0.85 * np.array([205, 195, 175])).astype(np.uint8)
    for frame in pale:
        for centre in (40, 122), (70, 165), (200, 60):
            cv2.circle(frame, centre, 9, (30, 110, 60), -1)
    color, shaft = pale.copy(), strokes(30, (-60, 160, 110, 130))
    color[shaft] = 95, 88, 80
    color[shaft & strokes(8, (-60, 160, 110, 130))] = 160, 152, 140  # its sheen
    tools = tools_in(color)
    assert tools[shaft].mean() > 0.97 and tools[~shaft].mean() < 0.02 and not tools_in(pale).any()


@with_backbone
@pytest.mark.parametrize(("name", "frames"), [("pulling", (12, 24)), ("bowel", (100, 108))])
def test_real_graspers(real_data, name, frames):
    clip = read_clip(real_data / name, ReadOptions(frames=frames))
    tools = found(replace(clip, tissue=np.ones_like(clip.tissue)))
    assert tools[~clip.tissue].mean() > 0.96 and tools[clip.tissue].mean() < 0.05


def captioned(color):
    text = np.zeros(color.shape[1:3], np.uint8)
    cv2.putText(text, "GRASPER 12:30", (150, 40), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 1, 2)
    return np.where(text[..., None] > 0, np.uint8(255), color), text > 0


def test_text_that_is_fixed_on_the_screen_is_masked_and_marks_on_tissue_are_not():
    pattern = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 45, (256, 400, 1)), (0, 0), 1.5)[..., None]
    tissue = (pattern + np.array([170, 90, 80])).clip(0, 255).astype(np.uint8)
    marked = captioned(tissue[None])[0][0]
    color, text = captioned(np.stack([tissue[:, 9 * frame :][:, :320] for frame in range(FRAMES)]))
    overlays, view = find_overlays(color, np.ones_like(text)), np.ones_like(text)
    assert overlays[text].mean() > 0.9 and not overlays[60:].any()
    assert not find_overlays([marked[:, 9 * frame :][:, :320] for frame in range(FRAMES)], view).any()
    assert not find_overlays([marked[:, :320]] * FRAMES, view).any()


def through_a_scope(color, radius=115, stretch=1.0, blur=2.0, shake=10):
    """The frames, and the share of the light that reaches each pixel."""
    turns = np.arange(len(color))[:, None, None]
    x, y = (COLUMNS - 160 - shake * np.sin(turns)) / stretch, ROWS - 128 - shake * np.cos(2 * turns)
    light = (1 - np.tanh((np.hypot(x, y) - radius - shake / 5 * turns) / (2 * blur))) / 2
    noise = np.random.default_rng(0).normal(16, 2, light.shape)
    return (color * light[..., None] + (noise * (1 - light))[..., None]).astype(np.uint8), light


@pytest.mark.parametrize(
    "scope", [{}, {"radius": 155}, {"stretch": 1.25}, {"blur": 0.4}, {"blur": 4}, {"shake": 0}], ids=str
)
def test_a_round_view_is_masked_in_each_frame_with_its_rim(scope):
    color, light = through_a_scope(pulled().color, **scope)
    for frame in color:
        cv2.putText(frame, "REC", (3, 251), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255))
    training = screen_clip("clip", replace(pulled(), color=color, tissue=np.ones(light.shape, bool)), 0).training
    assert light[training.tissue].min() > 0.85 and training.tissue[light > 0.97].mean() > 0.9
    assert np.array_equal(training.aperture, training.tissue.any(0))


def test_a_round_view_is_found_past_a_status_bar_and_through_a_dark_frame():
    color, light = through_a_scope(bare(), radius=135, shake=2)
    color[3], color[:, 236:] = 16, (50, 55, 70)
    view = find_round_view(color, np.arange(FRAMES))
    for frame in range(FRAMES):
        assert light[frame][view.at(frame)].min() > 0.8 and view.at(frame)[light[frame] > 0.97].mean() > 0.88


@pytest.mark.parametrize("kind", ["falling light", "dark organ", "octagon", "borders", "black"])
def test_other_darkness_is_no_round_view(kind):
    x, y = np.abs(COLUMNS - 160), np.abs(ROWS - 128)
    light = {
        "falling light": np.exp(-((np.hypot(x, y) / 120) ** 2)),
        "dark organ": np.hypot(ROWS, COLUMNS) > 90,
        "octagon": x + y < 215,
        "borders": (x < 120) & (y < 110),
        "black": 0 * x,
    }[kind]
    assert find_round_view((bare() * light[..., None]).astype(np.uint8), np.arange(FRAMES)) is None


def test_tools_are_found_inside_a_round_view_that_moves():
    color, light = through_a_scope(pulled().color, radius=135)
    training = screen_clip("clip", replace(pulled(), color=color, tissue=np.ones(light.shape, bool)), 0).training
    tools = found(training)
    assert tools[training.tissue & ~pulled().tissue].mean() > 0.97 and tools[pulled().tissue].mean() < 0.02


def test_a_held_out_frame_takes_its_neighbours_round_view_and_changes_none():
    color, light = through_a_scope(pulled().color)
    masks = screen_clip("clip", replace(pulled(), color=color), 8).completed().tissue
    assert light[masks & (np.arange(FRAMES) != 1)[:, None, None]].min() > 0.85
    assert light[[0, 2]][:, masks[1]].min() > 0.85 and not (masks & ~pulled().tissue).any()
    color[1] = through_a_scope(pulled().color, radius=90, blur=5)[0][1]
    assert np.array_equal(screen_clip("clip", replace(pulled(), color=color), 8).completed().tissue, masks)


def test_the_masks_of_a_prepared_clip_are_kept_and_made_again_if_deleted():
    color, light = through_a_scope(pulled().color)
    clip = replace(pulled(), color=color, is_prepared=True)
    assert np.array_equal(screen_clip("clip", clip, 0).completed().tissue, clip.tissue)
    without = replace(clip, has_masks=False, tissue=np.ones_like(clip.tissue))
    assert light[screen_clip("clip", without, 0).training.tissue].min() > 0.85
