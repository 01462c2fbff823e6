"""Hidden spans of tracks are completed from the modes of the tissue's motion."""

import numpy as np
import pytest

from endo4d.estimate.tracks.motion_modes import complete_by_modes
from endo4d.geometry.camera import Camera

FRAMES, LENS = 40, Camera(96, 72, 80, 80, 47.5, 35.5)
CAMERAS = [LENS] * FRAMES


def make_tracks(seed):
    """A breath and a beat, in which neighbouring points differ, and a rod that hides each for some frames."""
    random, pixels = np.random.default_rng(seed), LENS.pixel_grid()[::2, ::2].reshape(-1, 2)
    frames = np.arange(FRAMES)[:, None]
    waves = np.sin(frames * 2 * np.pi / np.array([23, 9]))
    motion = np.einsum("fk,knc->fnc", waves, random.normal(0, 0.5, (2, len(pixels), 3)))
    truth = (LENS.unproject(pixels, np.full(len(pixels), 60.0)) + motion).astype(np.float32)
    seen = np.abs(pixels[:, 0] - (4 * frames - 30)) > 10
    points = np.where(seen[..., None], truth + random.normal(0, 0.02, truth.shape), truth.mean(0))
    return truth, points.astype(np.float32), seen


@pytest.mark.parametrize("seed", range(3))
def test_a_hidden_point_goes_on_in_its_own_rhythm(seed):
    truth, points, seen = make_tracks(seed)
    inpainted = points.copy()
    complete_by_modes(points, seen, np.ones_like(seen), CAMERAS)
    before, after = (np.linalg.norm(each - truth, axis=2)[~seen].mean() for each in (inpainted, points))
    assert after < before / 2 and (points[seen] == inpainted[seen]).all()


def test_only_wanted_spans_between_two_sightings_change():
    _, points, seen = make_tracks(0)
    seen[25:, :100] = seen[:15, 100:200] = False
    wanted, before = np.ones_like(seen), points.copy()
    wanted[:, 200:300] = False
    complete_by_modes(points, seen, wanted, CAMERAS)
    changed = (points != before).any(2)
    assert not (changed[25:, :100].any() or changed[:15, 100:200].any() or changed[:, 200:300].any())
    assert changed[:, 300:][~seen[:, 300:]].all()


def test_still_tissue_and_frames_that_show_nothing_are_no_fault():
    truth, _, seen = make_tracks(0)
    points, seen[18:21] = np.repeat(truth[:1], FRAMES, 0), False
    complete_by_modes(points, seen, np.ones_like(seen), CAMERAS)
    assert np.abs(points - truth[0]).max() < 1e-3
