"""`eval` on pixels that the training masks hid in every frame."""

import json
from dataclasses import replace

import numpy as np
import pytest
from fits import fit_tiny
from skimage.metrics import peak_signal_noise_ratio

from endo4d import evaluate
from endo4d.api.run import fitted_of
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.evaluation.untrained import describe_untrained

BAR, HELD_OUT = (np.arange(41) >= 33)[:, None] & (np.arange(53) < 22), (1, 9)  # too short to be found as a border


@pytest.fixture(scope="module")
def barred(tiny_clip, tmp_path_factory):
    """A run of a clip with a white status bar, which its masks hide; `tools/` and `bar/` have other masks."""
    folder, color = tmp_path_factory.mktemp("barred"), np.where(BAR[..., None], np.uint8(255), tiny_clip.color)
    masks = {"clip": tiny_clip.tissue & ~BAR, "tools": tiny_clip.tissue, "bar": tiny_clip.tissue & BAR}
    masks["clip"][:6, 4:8, 4:8] = False  # the later frames train these
    for name, tissue in masks.items():
        write_endonerf(replace(tiny_clip, color=color, tissue=tissue), folder / name)
    return fit_tiny(folder / "clip", folder / "run"), folder, color


def test_pixels_that_never_trained_are_counted_and_scored_apart(barred, tiny_clip):
    run, folder, color = barred
    with pytest.warns(UserWarning, match="never trained"):
        scores = evaluate(run, masks=folder / "tools/masks")
    wanted, never = [], BAR | ~np.delete(tiny_clip.tissue, HELD_OUT, 0).any(0)
    for frame in HELD_OUT:
        tissue, drawn, truth = tiny_clip.tissue[frame], fitted_of(run).draw(frame, run.camera(frame)), color[frame]
        error, rest = (drawn.astype(float) - truth) ** 2, tissue & ~never
        without = peak_signal_noise_ratio(truth[rest], drawn[rest])
        wanted.append([never[tissue].mean(), error[tissue & never].sum() / error[tissue].sum(), without])
    found = scores["untrained"]
    assert [found["share"], found["error_share"], found["without"]["psnr_tissue"]] == pytest.approx(np.mean(wanted, 0))
    assert found["without"]["psnr"] > scores["psnr"] + 5


def test_the_command_warns_once_and_only_when_it_matters(endo4d, barred):
    run, folder, _ = barred
    scores = json.loads(endo4d("eval", run.folder, "--json", "--masks", folder / "tools/masks"))
    assert endo4d.err.count("never trained") == 1 and any("never trained" in note for note in scores["notes"])
    table = endo4d("eval", run.folder, "--masks", folder / "tools/masks")
    assert f"{scores['untrained']['without']['psnr']:.2f} /" in table and "like with like" not in table
    assert "like with like" in endo4d.err
    own = json.loads(endo4d("eval", run.folder, "--json"))
    assert own["untrained"]["share"] < 0.001 and "never trained" not in str(own["notes"]) + endo4d.err


def test_masks_that_score_nothing_that_trained(endo4d, barred):
    run, folder, _ = barred
    scores = json.loads(endo4d("eval", run.folder, "--json", "--masks", folder / "bar/masks"))
    assert scores["untrained"] == {"share": 1, "error_share": 1, "without": None}
    assert "100.00%" in endo4d("eval", run.folder, "--masks", folder / "bar/masks") and "100% of" in endo4d.err


@pytest.mark.parametrize(("share", "gain", "warns"), [(0.001, 0.01, False), (0.001, 0.5, True), (0.05, 0, True)])
def test_a_few_harmless_pixels_get_no_warning(share, gain, warns):
    untrained = {"share": share, "error_share": 0.1, "without": {"psnr_tissue": 30 + gain}}
    assert bool(describe_untrained(untrained, 30, other_masks=True)) == warns
