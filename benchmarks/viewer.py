"""The viewer's frame rate, counted in headless Chromium on the same cores, with software graphics."""

import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

_SECONDS = 8
# Each new picture is uploaded once as a texture, just before the browser first draws it.
_COUNTER = """
window.shown = 0;
const upload = WebGL2RenderingContext.prototype.texSubImage2D;
WebGL2RenderingContext.prototype.texSubImage2D = function (...given) {
  if (given.at(-1) instanceof HTMLImageElement) { window.shown++; }
  return upload.apply(this, given);
};
"""


def browser_rate(run: Path) -> float:
    """New pictures drawn per second, on a canvas of 640x512."""
    from browser import chromium

    command = [sys.executable, "-m", "endo4d", "view", str(run), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, chromium() as browser:
        try:
            page = browser.new_page(viewport={"width": 960, "height": 512})
            page.add_init_script(_COUNTER)
            page.goto(server.stdout.readline().split()[-1])
            page.get_by_label("Source beside").uncheck()
            page.get_by_label("Play").check()
            page.wait_for_timeout(3000)
            clock = "[window.shown, performance.now() / 1000]"
            before, _, after = page.evaluate(clock), page.wait_for_timeout(1000 * _SECONDS), page.evaluate(clock)
            return (after[0] - before[0]) / (after[1] - before[1])
        finally:
            server.terminate()
