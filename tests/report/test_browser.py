"""The page, in a real browser."""

import pytest

from tests.browser import open_page
from tests.helpers import eventually, gputop
from tests.report.conftest import MARKUP

pytestmark = pytest.mark.system


def write_page(file, path):
    assert gputop(None, "report", file, "--html", path, TZ="UTC").returncode == 0


def span(page):
    ends = page.evaluate("document.getElementById('chart').layout.xaxis.range")
    return [end.replace("T", " ") if isinstance(end, str) else end for end in ends]


def check_zoom_and_text(page):
    whole = span(page)
    assert whole[0].startswith("2025-03-14 10:00")
    assert page.locator(".annotation").count() == 5 and page.locator(".shapelayer path").count() == 1
    assert MARKUP in page.inner_text("#processes") and MARKUP in page.inner_text("#gpus")

    page.locator(".xy .point").first.hover(force=True)
    eventually(lambda: "<img src=x" in page.locator("#chart .hoverlayer").text_content())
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


def check_owners(page):
    """Their chart follows the zoom, and names only those who hold memory under the pointer."""
    assert page.evaluate("ownerChart.layout.xaxis.range") == page.evaluate("chart.layout.xaxis.range")

    def hovered():
        for x in (200, 210):
            page.locator("#owner-chart .nsewdrag").hover(position={"x": x, "y": 100}, force=True)
        return page.locator("#owner-chart .hoverlayer").text_content()

    text = eventually(hovered)
    assert "ann's train.py: 30,000 MiB" in text and "no listed process" not in text


def check_means_and_their_range(page):
    """Power that flips between 0 and 100 W is a level line in a band, until one zooms in."""

    def levels(trace):
        return page.evaluate(f"[...new Set(chart.data.at({trace}).y)].filter((watts) => watts !== null)")

    assert all(40 < watts < 60 for watts in levels(-1)) and sorted(levels(-2)) == [0, 100]
    page.evaluate("Plotly.relayout(chart, {'xaxis.range': [100, 200]}).then(() => null)")
    eventually(lambda: sorted(levels(-1)) == [0, 100])


def test_it_zooms_on_one_axis_keeps_text_as_text_and_charts_a_log_with_no_times(recording, tmp_path):
    """All in one browser, which is slow to start."""
    write_page(recording, tmp_path / "page.html")
    with open_page(tmp_path / "page.html", timezone_id="Asia/Tokyo") as page:
        check_zoom_and_text(page)
        check_owners(page)
        (tmp_path / "dmon.log").write_text("# gpu pwr sm\n" + "0 100 50\n" * 30)
        write_page(tmp_path / "dmon.log", tmp_path / "page.html")
        page.reload()
        page.wait_for_selector(".scatterlayer .trace", state="attached")
        assert span(page) == [1, 30]
        (tmp_path / "dmon.log").write_text("power.draw\n" + "100\n0\n" * 4000)
        write_page(tmp_path / "dmon.log", tmp_path / "page.html")
        page.reload()
        page.wait_for_selector(".scatterlayer .trace", state="attached")
        check_means_and_their_range(page)
