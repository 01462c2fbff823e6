"""Firefox over WebDriver BiDi, behind the few calls of Playwright's that the page's tests make.

Playwright drives only its own build of Firefox, which no system's packages have.
"""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from browser import until
from websockets.sync.client import connect

FIREFOX = shutil.which("xvfb-run") and (shutil.which("firefox") or shutil.which("firefox-esr"))
"""Without a screen, even a virtual one, it has no WebGL."""
_PREFERENCES = {"webgl.force-enabled": True, "network.proxy.type": 0, "network.dns.disabled": True}


@contextmanager
def firefox():
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in _PREFERENCES.items()]
        Path(profile, "user.js").write_text("\n".join(lines))
        command = ["xvfb-run", "--auto-servernum", FIREFOX, "--profile", profile, "--remote-debugging-port", "0"]
        with (
            (log := Path(profile, "log")).open("w") as file,
            subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | {"HOME": profile}),
        ):
            address = until(lambda: re.search(r"ws://\S+", log.read_text()))[0]
            with connect(f"{address}/session", max_size=None, proxy=None, ping_interval=None) as socket:
                browser = Firefox(socket)
                try:
                    yield browser
                finally:
                    browser.call("browser.close")


class Firefox:
    def __init__(self, socket):
        self._socket, self._numbers, self.listeners = socket, count(), {}
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])

    def call(self, method, **params):
        self._socket.send(json.dumps({"id": (number := next(self._numbers)), "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(120))).get("id") != number:
            event = answer["params"]
            if answer["method"] == "network.beforeRequestSent":
                self.listeners.get("request", id)(SimpleNamespace(url=event["request"]["url"]))
            else:
                self.listeners.get("console", id)(SimpleNamespace(type=event["level"], text=event["text"]))
        assert answer["type"] == "success", answer
        return answer["result"]

    def new_context(self, offline, viewport=None):
        return SimpleNamespace(new_page=lambda: FirefoxPage(self, viewport or {"width": 1280, "height": 720}))


class FirefoxPage:
    def __init__(self, browser, viewport):
        tab = browser.call("browsingContext.create", type="tab")["context"]
        self._browser, self._tab, self.on = browser, tab, browser.listeners.__setitem__
        self._call("browsingContext.setViewport", viewport=viewport)
        self.context = SimpleNamespace(close=lambda: self._call("browsingContext.close"))
        self.mouse = SimpleNamespace(click=self._click_at)
        self.keyboard = SimpleNamespace(press=self._press)

    def _call(self, method, **params):
        return self._browser.call(method, context=self._tab, **params)

    def goto(self, url):
        self._call("browsingContext.navigate", url=url, wait="complete")

    def reload(self):
        self._call("browsingContext.reload", wait="complete")

    def evaluate(self, script, argument=None):
        called = f"({script})({json.dumps(argument)})" if argument is not None else script
        expression = f"(async () => JSON.stringify(await ({called}) ?? null))()"
        found = self._browser.call(
            "script.evaluate", expression=expression, target={"context": self._tab}, awaitPromise=True
        )
        assert found["type"] == "success", found
        return json.loads(found["result"]["value"])

    def _of(self, selector, member):
        return self.evaluate(f"document.querySelector({json.dumps(selector)})?.{member}")

    def wait_for_selector(self, selector):
        until(lambda: self._of(selector, "tagName"))

    def wait_for_timeout(self, milliseconds):
        time.sleep(milliseconds / 1000)

    def inner_text(self, selector):
        return self._of(selector, "innerText")

    def get_attribute(self, selector, name):
        return self._of(selector, f"getAttribute({json.dumps(name)})")

    def locator(self, selector):
        return SimpleNamespace(
            bounding_box=lambda: self._of(selector, "getBoundingClientRect()"),
            count=lambda: self.evaluate(f"document.querySelectorAll({json.dumps(selector)}).length"),
        )

    def click(self, selector):
        self._of(selector, "scrollIntoView({block: 'nearest'})")
        box = self.locator(selector).bounding_box()
        self._click_at(round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2))

    uncheck = click

    def _click_at(self, x, y):
        steps = [
            {"type": "pointerMove", "x": x, "y": y},
            *({"type": f"pointer{way}", "button": 0} for way in ("Down", "Up")),
        ]
        self._call("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def _press(self, key):
        value = {"ArrowLeft": "\ue012", "ArrowRight": "\ue014"}[key]
        steps = [{"type": kind, "value": value} for kind in ("keyDown", "keyUp")]
        self._call("input.performActions", actions=[{"type": "key", "id": "keys", "actions": steps}])
