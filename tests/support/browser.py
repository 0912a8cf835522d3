"""Headless Chromium, driven through chromedriver's WebDriver API."""

import base64
import contextlib
import os
import shutil

import pytest

from tests.support.clients import http
from workers.sandbox import LOOPBACK

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--window-size=1400,760"),
    *("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
]


class Browser:
    def __init__(self, url):
        self._url = url

    def call(self, method, path, body=None):
        status, answer = http(method, self._url + path, body, timeout=120)
        assert status == 200, answer
        return answer["value"]

    def visit(self, url):
        self.call("POST", "/url", {"url": url})

    def run(self, script):
        return self.call("POST", "/execute/sync", {"script": script, "args": []})

    def text(self):
        return self.run("return document.body ? document.body.innerText : ''")

    def screenshot(self):
        return base64.b64decode(self.call("GET", "/screenshot"))


@contextlib.contextmanager
def browser(sandbox):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("chromium and chromedriver are not on PATH")
    port = sandbox.ports.take()
    url = f"http://{LOOPBACK}:{port}"
    process = sandbox.spawn("chromedriver", [driver, f"--port={port}"])
    process.wait_for(lambda: sandbox.api.healthy(f"{url}/status"))
    options = {"binary": chromium, "args": FLAGS + ["--no-sandbox"] * (os.geteuid() == 0)}
    session = Browser(url).call("POST", "/session", {"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}})
    opened = Browser(f"{url}/session/{session['sessionId']}")
    try:
        yield opened
    finally:
        opened.call("DELETE", "")
