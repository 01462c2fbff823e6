"""An exported page in a browser, used as a person would use it."""

from base64 import b64decode
from io import BytesIO, StringIO
from urllib.parse import unquote

import numpy as np
import pandas as pd
from browser import until
from PIL import Image


class WebPage:
    def __init__(self, page, path, address=""):
        self.page, self.requests, self.errors = page, [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(error.message))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.goto(f"{path.as_uri()}#{address}")
        self.drawn()

    def drawn(self):
        self.page.wait_for_selector('#picture[aria-busy="false"]')
        assert not self.errors, self.errors

    def go(self, address):
        self.page.evaluate("address => { history.replaceState(0, '', address); player.followAddress() }", f"#{address}")
        self.drawn()
        return self.image()

    def image(self, canvas="canvas"):
        url = self.page.evaluate("id => document.getElementById(id).toDataURL()", canvas)
        return np.asarray(Image.open(BytesIO(b64decode(url.partition(",")[2]))).convert("RGB"))

    def text(self, name):
        return self.page.inner_text(f"#{name}")

    def click(self, pixel, size, tap=False):
        """On a pixel of a source of this size. Returns the pixel under the pointer, which lands on the screen's."""
        box, before = self.page.locator("#canvas").bounding_box(), self.text("reading")
        corner, zoom = np.array([box["x"], box["y"]]), np.array([box["width"], box["height"]]) / size
        place = (corner + (np.array(pixel) + 0.5) * zoom).round()
        (self.page.touchscreen.tap if tap else self.page.mouse.click)(*place.tolist())
        until(lambda: self.text("reading") != before)
        self.drawn()
        return (place - corner) / zoom - 0.5

    def table(self):
        """What Download CSV saves."""
        text = unquote(self.page.get_attribute("#save", "href").partition(",")[2])
        return {name: column.to_numpy() for name, column in pd.read_csv(StringIO(text)).items()}


def psnr(one, other):
    return -10 * np.log10(np.mean((one / 255 - other / 255) ** 2) + 1e-12)
