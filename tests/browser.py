"""Headless Chromium, and what a page of the viewer shows."""

import shutil
import time
from contextlib import contextmanager
from io import BytesIO

import numpy as np
from PIL import Image

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
_FLAGS = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--no-proxy-server"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright  # the GPU tests run without it

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS) as browser:
        yield browser


def canvas(page, selector="#panes"):
    shot = page.screenshot(clip=page.locator(selector).bounding_box())
    return np.asarray(Image.open(BytesIO(shot)).convert("RGB"))


def until(condition, seconds=40):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.1)
    return result
