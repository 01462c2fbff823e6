import json
import shlex
import shutil

import pytest
from fits import SMALL_FIELD, model_of

SMALL = ["--steps", 30, "--set", *(f"{key}={value}" for key, value in SMALL_FIELD.items())]
SIDES = "25° to the left", "The endoscope", "25° to the right"
NAME = "<img src=x onerror=alert(1)> & '$(run)"


def test_the_report_stands_alone_and_reproduces_the_run(endo4d, page, tiny_source, tmp_path):
    source, run = shutil.copytree(tiny_source, tmp_path / f"clip {NAME}"), tmp_path / NAME
    assert "contains footage" in endo4d("fit", source, "--out", run, "--holdout", 4, "--frames", ":10", *SMALL)
    scores, asked = json.loads(endo4d("eval", run, "--json")), []
    page.on("request", lambda request: asked.append(request.url[:5]))
    page.goto(shutil.copy(run / "report.html", tmp_path / "alone.html").as_uri())
    text = page.inner_text("body")
    assert page.inner_text("h1") == NAME and "contains footage" in text and "lengths are relative" in text
    for value in scores["psnr"], scores["psnr_tissue"], scores["flow_blend"]["psnr"]:
        assert f"{value:.2f}" in text
    assert f"Worst: frame {min(scores['per_frame'], key=lambda row: row['psnr_tissue'])['frame']}," in text
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 15
    sides = [page.get_by_alt_text(f"{title}: colour").get_attribute("src") for title in SIDES]
    assert len(set(sides)) == 3 and all(title in text for title in SIDES)
    assert [url for url in asked if url != "data:"] == ["file:"]

    losses = json.loads((run / "run.json").read_text())["losses"]
    assert losses["step"] == pytest.approx(range(1, 31)) and losses["picture"][-1] < losses["picture"][0]
    before, command = model_of(run), shlex.split(page.inner_text("pre"))[1:]
    endo4d(*(run if word == "RUN" else word for word in command), "--overwrite", "--no-report")
    assert model_of(run) == before and not (run / "report.html").exists()
