"""Tables of the viewer, the report and the exports."""

import subprocess
import sys
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np
from fitted import USUAL, fitted, scratch
from footage import PULLING
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.phantom import Phantom
from endo4d.export.report import write_report
from endo4d.export.side_view import SideView
from endo4d.measurement.mesh import Mesh

sys.path.append(str(Path(__file__).parents[1] / "tests"))

_SECONDS, _PAIRS = 8, 6


def browser_rate(run: Path) -> float:
    """New images drawn per second, on a canvas of 640x512."""
    from browser import chromium

    command = [sys.executable, "-m", "endo4d", "view", str(run), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, chromium() as browser:
        try:
            page = browser.new_page(viewport={"width": 980, "height": 584})
            page.goto(server.stdout.readline().split()[-1])
            page.get_by_label("Show").select_option("model")
            page.get_by_role("button", name="Play").click()
            page.wait_for_timeout(3000)
            clock = "[viewer.shown, performance.now() / 1000]"
            before, _, after = page.evaluate(clock), page.wait_for_timeout(1000 * _SECONDS), page.evaluate(clock)
            return (after[0] - before[0]) / (after[1] - before[1])
        finally:
            server.terminate()


def sharing(data: Path) -> str:
    rows = []
    for preset in "default", "fast":
        run = endo4d.Run(fitted(data / PULLING, preset)["run"])
        rate, started = browser_rate(run.folder), perf_counter()
        write_report(fitted_of(run))
        report, started = perf_counter() - started, perf_counter()
        paths = endo4d.export_as(run, "ply", scratch(), frames="held-out")
        each = (perf_counter() - started) / len(paths)
        worst = min(
            cv2.PSNR(run.render(frame).color, endo4d.import_ply(path, scratch()).render(0).color)
            for frame, path in zip(run.held_out, paths, strict=True)
        )
        ply = f"{worst:.1f}", f"{each:.1f}", f"{paths[0].stat().st_size / 1e6:.1f}"
        rows.append([f"`{preset}`", f"{rate:.0f}", f"{report:.1f}", *ply])
    return markdown(
        ["", "Viewer, FPS", "Report, s", "PLY against the run, worst PSNR", "s a frame", "MB a frame"], rows
    )


def mesh() -> str:
    phantom = Phantom()
    net = Mesh(fitted_of(endo4d.Run(fitted("phantom", "default")["run"])))
    material = phantom.material_at(net.pixels, 0)
    errors = [np.linalg.norm(net.positions(f) - phantom.positions(material, f), axis=1) for f in range(phantom.frames)]
    return (
        f"On the phantom, the mesh's vertices lie a mean of {np.mean(errors):.2f} mm from their true places, and "
        f"{np.mean(np.array(errors) < 0.5):.1%} lie within 0.5 mm, hidden ones included."
    )


def web(data: Path) -> str:
    """Each page in Chromium, against its run: images in three frames, and distances between clicks on tissue."""
    from browser import chromium
    from web_page import WebPage, psnr

    rows = []
    for clip, preset in (PULLING, "default"), (PULLING, "fast"), ("heart", "fast"), ("bowel", "fast"):
        run = endo4d.Run(fitted(data / clip, preset, flags=USUAL if clip == PULLING else "")["run"])
        started = perf_counter()
        (path,), whole = endo4d.export_as(run, "web", scratch()), fitted_of(run)
        export, camera, random = perf_counter() - started, run.camera(run.frames[0]), np.random.default_rng(0)
        size = np.array([camera.width, camera.height])
        with chromium() as browser:
            tab, started = browser.new_page(viewport={"width": 1200, "height": 800}), perf_counter()
            (page := WebPage(tab, path)).image()
            first, scores, pixels, picked, tables = perf_counter() - started, {0: [], 20: []}, [], [], []
            for frame in run.frames[[2, len(run.frames) // 3, -5]]:
                for degrees in 20, -20, 0:
                    shown = cv2.resize(page.go(f"frame={frame}&orbit={degrees}"), size)
                    scores[abs(degrees)].append(psnr(shown, whole.draw(frame, SideView(whole, degrees).camera(frame))))
                seen = np.argwhere(endo4d.render_map(run, "evidence", frame) == 0)[:, ::-1]
                for ends in random.choice(seen, (_PAIRS, 2)):
                    tab.evaluate("player.choose([])")
                    page.drawn()
                    pixels += [page.click(end, size) for end in ends]
                    picked += [frame, frame]
                    tables.append(page.table())
        groups = np.arange(len(pixels)) // 2
        wanted = endo4d.measure(run, pixels, picked, what="distance", groups=groups, errors=True)
        off = np.abs(np.stack([table["distance"] for table in tables], 1) - wanted.values)
        bars = np.stack([table["distance_error"] for table in tables], 1) / wanted.errors["distance"]
        rows.append(
            [
                f"`{clip}`, `{preset}`",
                f"{path.stat().st_size / 1e6:.1f} ({whole.megabytes:.1f})",
                f"{export:.0f}",
                f"{first:.1f}",
                f"{min(scores[0]):.1f} / {min(scores[20]):.1f}",
                f"{np.nanmedian(off):.3f} / {np.nanmax(off):.2f} {run.unit}",
                f"{np.mean(off[np.isfinite(off)] < 0.05):.0%}",
                "{:.2f} to {:.2f}".format(*np.nanpercentile(bars, [5, 95])),
            ]
        )
    header = ["", "MB (saved model)", "Export, s", "First image, s", "Worst PSNR, endoscope / 20° aside"]
    return markdown([*header, "Off `measure`, median / most", "Within 0.05", "Error bar over `measure`'s"], rows)
