"""The manual's links lead somewhere, and it lists all that a script can read."""

import dataclasses
import itertools
import re
from pathlib import Path

import pytest

from gputop import model
from gputop.analysis.peak import JobAtPeak
from gputop.analysis.summary import BudgetVerdict, GpuSummary, ProcessSummary, Summary
from gputop.sources.prometheus import names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def links(page):
    """Each (file, anchor) that the page refers to in this repository."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    headings = re.findall(r"(?m)^#+ (.+)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}


def names_in(page):
    """What the page has in backticks, with `a_{b,c}` as `a_b` and `a_c`."""
    for quoted in re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text("utf-8")):
        choices = [part.split(",") for part in re.split(r"[{}]", quoted)]
        yield from map("".join, itertools.product(*choices))


@pytest.mark.parametrize(
    ("records", "pages"),
    [
        ((model.Snapshot, model.Gpu, model.Process, model.MigInstance, model.Allocation), ["json.md"]),
        ((model.Event,), ["json.md"]),
        ((model.Lock,), ["json.md", "privilege.md"]),
        ((Summary, GpuSummary, ProcessSummary, BudgetVerdict, JobAtPeak), ["run.md"]),
    ],
)
def test_every_json_key_is_listed(records, pages):
    keys = {field.name for record in records for field in dataclasses.fields(record)}
    assert keys - {name for page in pages for name in names_in(page)} == set()


def test_every_metric_is_listed():
    declared = [value for name, value in vars(names).items() if name.isupper()]
    candidates = [name for value in declared for name in (value if isinstance(value, dict) else [value])]
    metrics = {name for name in candidates if str(name).startswith("gputop_")}
    assert "gputop_gpu_power_watts" in metrics
    assert metrics - {f"gputop_{name}" for name in names_in("prometheus.md")} == set()
