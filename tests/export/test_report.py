import json
import shlex
import shutil

import numpy as np
import pytest
from browser import until
from fits import SMALL_FIELD, model_of
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.evaluation.options import EVALUATION
from endo4d.export.report import write_report
from endo4d.export.report_charts import make_chart
from endo4d.runs.fitted import FittedRun

SMALL = ["--steps", 30, "--set", *(f"{key}={value}" for key, value in SMALL_FIELD.items())]
SIDES = "25° to the left", "The endoscope", "25° to the right"
NAME = "<img src=x onerror=alert(1)> & '$(run)"
CUT_OFF = """[...document.querySelectorAll('body *')].filter(each => {
    const box = each.getBoundingClientRect(), frame = (each.ownerSVGElement || document.body).getBoundingClientRect();
    return box.width && (box.left < frame.left - 1 || box.right > frame.right + 1);
}).map(each => each.outerHTML.slice(0, 80))"""


def test_the_report_stands_alone_and_reproduces_the_run(endo4d, page, tiny_source, tmp_path):
    source, run = shutil.copytree(tiny_source, tmp_path / f"clip {NAME}"), tmp_path / NAME
    said = endo4d("fit", source, "--out", run, "--holdout", 4, "--frames", ":10", *SMALL)
    assert "contains footage" in said
    scores, asked = json.loads(endo4d("eval", run, "--json")), []
    page.on("request", lambda request: asked.append(request.url[:5]))
    page.goto(shutil.copy(run / "report.html", tmp_path / "alone.html").as_uri())
    text = page.inner_text("body")
    assert "onerror" not in page.content() and "contains footage" in text and "lengths are relative" in text
    for value in scores["psnr"], scores["psnr_tissue"], scores["flow_blend"]["psnr"]:
        assert f"{value:.2f}" in text
    assert f"Worst: frame {min(scores['per_frame'], key=lambda row: row['psnr_tissue'])['frame']}," in text
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 16
    assert page.locator("svg").count() == 4
    sides = [page.get_by_alt_text(f"{title}: colour").get_attribute("src") for title in SIDES]
    assert len(set(sides)) == 3 and all(title in text for title in SIDES)
    assert [url for url in asked if url != "data:"] == ["file:"]

    for use in "looking", "measuring":
        answer = f"Trust it for {use}? {scores['verdict'][use]}"
        assert answer in said and page.inner_text(f"#{use} h2").lower() == answer.lower()
    assert "The scale is unknown" in page.inner_text("#measuring") and "--depth-scale" in page.inner_text("#measuring")
    page.set_viewport_size({"width": 320, "height": 740})
    page.click("summary")
    assert page.evaluate("document.documentElement.scrollWidth") == 320 and page.evaluate(CUT_OFF) == []
    assert page.evaluate("document.querySelector('#looking h2').getBoundingClientRect().bottom + scrollY") < 400

    losses = json.loads((run / "run.json").read_text())["losses"]
    assert losses["step"] == pytest.approx(range(1, 31)) and losses["picture"][-1] < losses["picture"][0]
    before, command = model_of(run), shlex.split(page.inner_text("pre"))[1:]
    endo4d(*({"RUN": run, "SOURCE": source}.get(word, word) for word in command), "--overwrite", "--no-report")
    assert model_of(run) == before and not (run / "report.html").exists()


@pytest.mark.slow
def test_the_report_of_a_run_with_a_gap_agrees_with_eval_and_each_reason_leads_somewhere(endo4d, page, tmp_path):
    clip = Phantom(96, 80, frames=24, seed=3).clip()
    clip.color[8:11] = 0
    write_endonerf(clip, tmp_path / "clip")
    endo4d("fit", tmp_path / "clip", "--out", tmp_path / "run", "--holdout", 8, "--depth-scale", 1, *SMALL)
    scores = json.loads(endo4d("eval", tmp_path / "run", "--json"))
    page.goto((tmp_path / "run/report.html").as_uri())
    assert scores["gaps"] and 9 not in scores["frames"] and "frames 8 to 10" in page.inner_text("#gaps + ul")
    for index, row in enumerate([scores, scores["flow_blend"], scores["neighbour_blend"]], 3):
        cells = page.locator(f"#scores tr:nth-child({index}) td").all_inner_texts()
        assert cells == "{psnr:.2f} {ssim:.4f} {psnr_tissue:.2f} {ssim_tissue:.4f}".format(**row).split()
    for use in "looking", "measuring":
        doubts = [each for each in scores["verdict"]["findings"] if each[use] not in ("yes", None)]
        assert page.inner_text(f"#{use} h2").lower().endswith(scores["verdict"][use])
        assert page.locator(f"#{use} li").count() == len(doubts) and "gaps" in [each["key"] for each in doubts]
        for doubt in doubts:
            (item := page.locator(f"#{use} li", has_text=doubt["found"][1:].replace("`", ""))).get_by_role(
                "link"
            ).click()
            assert doubt["limit"] in item.inner_text() and doubt["remedy"].replace("`", "") in item.inner_text()
            expect(page.locator(":target")).to_be_in_viewport()
    assert set(page.locator(".mark").all_inner_texts()) <= {"passed", "needs care", "not known", "failed"}
    assert page.evaluate("document.querySelector('video').getBoundingClientRect().top + scrollY") < 100
    until(lambda: page.evaluate("document.querySelector('video').duration > 1"))


@pytest.mark.parametrize("is_long", [False, True])
def test_the_scores_are_those_of_eval(endo4d, tiny_run, tmp_path, monkeypatch, is_long):
    folder = shutil.copytree(tiny_run.folder, tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    record["read_options"]["holdout"] = 0  # so that its nine training frames are scored
    (folder / "run.json").write_text(json.dumps(record))
    monkeypatch.setitem(vars(EVALUATION.scoring), "max_sample_frames", 4)
    if is_long:
        monkeypatch.setitem(vars(EVALUATION.scoring), "max_report_pixels", 10_000)
    write_report(FittedRun(folder))
    scores, text = json.loads(endo4d("eval", folder, "--json")), (folder / "report.html").read_text("utf-8")
    shown = scores["report_sample"] if is_long else scores
    assert (len(scores["frames"]), len(shown["frames"])) == (9, 4 if is_long else 9)
    assert ("4 of its 9 training frames" in text) == is_long == ("The report's sample" in endo4d("eval", folder))
    for row in shown, shown["flow_blend"], shown["neighbour_blend"]:
        assert "<td>{psnr:.2f}</td><td>{ssim:.4f}</td><td>{psnr_tissue:.2f}</td>".format(**row) in text
    assert f"From the input: {scores['depth']['rmse']:.3g} mm" in text
    for finding in scores["verdict"]["findings"]:
        assert finding["found"][1:].split("`")[0].replace("'", "&#39;") in text


@given(st.lists(st.none() | st.floats(-1e6, 1e6, width=32), max_size=9), st.booleans())
def test_a_chart_holds_any_values(values, log):
    drawn = make_chart("", "", range(len(values)), {"line": values}, log=log)
    known = [value for value in values if value is not None and (value > 0 or not log)]
    assert (drawn is None) == (not known)
    if drawn:
        x, y = np.array([point.split(",") for point in drawn.lines[0].path.replace("L", "M").split("M")[1:]], float).T
        assert len(x) == len(known) and (np.diff(x) > 0).all() and (np.diff(y) * np.diff(known) <= 0).all()
        assert min(drawn.y_ticks) <= y.min() <= y.max() <= max(drawn.y_ticks) and 2 <= len(drawn.y_ticks) <= 7
