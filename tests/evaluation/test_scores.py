import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from endo4d.backends.reference.ssim import ssim_map_reference
from endo4d.evaluation import scoring
from endo4d.evaluation.blends import blend_by_flow, blend_neighbours
from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.scores import score_image
from endo4d.export.report import write_report
from endo4d.runs.fitted import FittedRun

SETTINGS = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2, "data_range": 1}


@pytest.fixture
def pair():
    rng = np.random.default_rng(0)
    truth = cv2.resize(rng.integers(30, 220, (16, 20, 3), np.uint8), (100, 80), interpolation=cv2.INTER_CUBIC)
    tissue = np.ones((80, 100), bool)
    tissue[:, :20] = False
    return (truth + rng.normal(0, 9, truth.shape)).clip(0, 255).astype(np.uint8), truth, tissue


def test_scores_agree_with_scikit_image(pair):
    image, truth, tissue = pair
    scores, (x, y) = score_image(*pair), (image * tissue[..., None] / 255 for image in (image, truth))
    assert scores["psnr"] == pytest.approx(peak_signal_noise_ratio(y, x))
    assert scores["psnr_tissue"] == pytest.approx(peak_signal_noise_ratio(truth[tissue], image[tissue]))
    assert scores["psnr"] - scores["psnr_tissue"] == pytest.approx(-10 * np.log10(0.8))
    # The papers pad with zeros, and scikit-image reflects.
    padded = (np.pad(image, [(5, 5), (5, 5), (0, 0)]) for image in (x, y))
    mean, full = structural_similarity(*padded, full=True, **SETTINGS)
    assert scores["ssim"] == pytest.approx(mean)
    assert scores["ssim_tissue"] == pytest.approx(full[5:-5, 5:-5][tissue].mean())


@pytest.mark.parametrize("size", [(80, 100), (7, 33), (1, 21)])
def test_the_training_ssim_is_the_scored_one(pair, size):
    image, truth, tissue = (each[: size[0], : size[1]] for each in pair)
    trained = ssim_map_reference(*(torch.tensor(x * tissue[..., None] / 255).permute(2, 0, 1) for x in (image, truth)))
    scores, trained = score_image(image, truth, tissue), trained.permute(1, 2, 0).numpy()
    assert (scores["ssim"], scores["ssim_tissue"]) == pytest.approx((trained.mean(), trained[tissue].mean()), abs=1e-5)


def test_the_flow_blend_recovers_a_shift_that_the_neighbour_blend_blurs(pair):
    before, middle, after = (np.roll(pair[1], shift, 1) for shift in (-2, 0, 2))
    errors = [
        np.abs(blend(before, after).astype(int) - middle)[:, 10:-10].mean()
        for blend in (blend_by_flow, blend_neighbours)
    ]
    assert errors[0] < 1 < 5 < errors[1]


@pytest.mark.parametrize(("gap", "is_long", "said"), [((2, 9), False, "all 2 "), ((4, 5), True, "4 of its 8 ")])
def test_a_gap_does_not_change_which_frames_the_report_says_it_scored(
    tiny_run, tmp_path, monkeypatch, gap, is_long, said
):
    folder = shutil.copytree(tiny_run.folder, tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    record["gaps"], record["read_options"]["holdout"] = [{"start": gap[0], "stop": gap[1], "reason": "smoke"}], 0
    (folder / "run.json").write_text(json.dumps(record))
    monkeypatch.setitem(vars(EVALUATION.scoring), "max_sample_frames", 4)
    if is_long:
        monkeypatch.setitem(vars(EVALUATION.scoring), "max_report_pixels", 10_000)
    write_report(FittedRun(folder))
    scores, text = scoring.evaluate_run(FittedRun(folder)), (folder / "report.html").read_text("utf-8")
    assert said + "training frames" in text and (scores["report_sample"] is not None) == is_long
    assert "<td>{psnr:.2f}</td><td>{ssim:.4f}</td>".format(**scores["report_sample"] or scores) in text
