"""The page, in a real browser."""

import shutil

import pytest

from tests.helpers import eventually, gputop
from tests.report.conftest import MARKUP

pytestmark = pytest.mark.system
_QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=_QUIET_CHROMIUM)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a file's page, which must then make no request and no complaint."""
    address, seen = (tmp_path / "page.html").as_uri(), []
    page = browser.new_page(viewport={"width": 1200, "height": 1000}, timezone_id="Asia/Tokyo")
    page.on("request", lambda request: seen.append(request.url))
    page.on("console", lambda message: message.type == "error" and seen.append(message.text))
    page.on("pageerror", seen.append)
    page.on("dialog", seen.append)

    def show(file):
        assert gputop(None, "report", file, "--html", tmp_path / "page.html", TZ="UTC").returncode == 0
        page.goto(address)
        page.wait_for_selector(".scatterlayer .trace", state="attached")
        return page

    yield show
    page.close()
    assert seen == [address]


def span(page):
    return page.evaluate("document.getElementById('chart').layout.xaxis.range")


def test_it_zooms_on_one_axis_and_keeps_text_as_text(show, recording):
    page = show(recording)
    whole = span(page)
    assert whole[0].replace("T", " ").startswith("2025-03-14 10:00")
    assert page.locator(".annotation").count() == 5 and page.locator(".shapelayer path").count() == 1
    assert MARKUP in page.inner_text("#processes") and MARKUP in page.inner_text("#gpus")

    page.locator(".xy .point").first.hover(force=True)
    eventually(lambda: "<img src=x" in page.locator(".hoverlayer").last.text_content())
    assert page.locator("main img, main a[href], main a[*|href]").count() == 0

    box = page.locator(".xy2 .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.05, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.15, box["y"] + 30, steps=4)
    page.mouse.up()
    eventually(lambda: span(page) != whole)
    start, end = zoomed = span(page)
    assert "2025-03-14 10:00:30" < start < end < "2025-03-14 10:03"

    page.emulate_media(color_scheme="dark")
    eventually(lambda: page.evaluate("document.getElementById('chart').layout.paper_bgcolor") != "#fff")
    assert span(page) == zoomed
    page.click("#events button")
    eventually(lambda: "10:00:40" in span(page)[0])


def test_a_log_with_no_times_is_charted_by_sample(show, tmp_path):
    (tmp_path / "dmon.log").write_text("# gpu pwr sm\n" + "0 100 50\n" * 30)
    assert span(show(tmp_path / "dmon.log")) == [1, 30]
