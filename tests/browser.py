"""A report's page in headless Chromium, for the tests and the screenshots."""

import shutil
from contextlib import contextmanager

import pytest

_PATIENCE_MS = 180_000  # on a loaded machine, plotly alone takes half a minute to load
_QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def open_page(path, **context):
    """Yields a playwright page once its chart is drawn. The page must make no request and no complaint."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    address, seen = path.resolve().as_uri(), []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=_QUIET_CHROMIUM)
        try:
            page = browser.new_page(viewport={"width": 1200, "height": 1000}, **context)
            page.set_default_timeout(_PATIENCE_MS)
            page.on("request", lambda request: seen.append(request.url))
            page.on("console", lambda message: message.type == "error" and seen.append(message.text))
            page.on("pageerror", seen.append)
            page.on("dialog", seen.append)
            page.goto(address)
            page.wait_for_selector(".scatterlayer .trace", state="attached")
            yield page
        finally:
            browser.close()
    assert set(seen) == {address}, seen
