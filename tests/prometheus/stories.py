"""Servers that hold a made-up past: a mock of the query API, the real Prometheus, and VictoriaMetrics.

A story is a function from seconds since the test began to the series scraped then, each as labels and a
value. The same tests run on every server, which keeps the mock honest.
"""

import collections
import functools
import gzip
import itertools
import json
import re
import subprocess
import time
from bisect import bisect

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gputop.output.metrics import SnapshotCollector
from tests.prometheus import dcgm
from tests.prometheus.servers import Prometheus, VictoriaMetrics, Web

SCRAPE_S = 15
_FIRST_S, _LAST_S = -1200, 300
_LOOKBACK_S = 300
_fullmatch = functools.lru_cache(4096)(re.fullmatch)  # a range query is evaluated anew at each step


def own_page(*snapshots):
    """What `gputop serve` says after these snapshots."""
    collector = SnapshotCollector()
    for snapshot in snapshots:
        collector.add(snapshot)
    return generate_latest(collector).decode()


def parse(page):
    families = text_string_to_metric_families(page)
    return [({"__name__": s.name} | s.labels, s.value) for family in families for s in family.samples]


def scraped(instance, series, job="gpu"):
    """With the labels that a scrape adds. None is a scrape that fails."""
    target = {"instance": instance, "job": job}
    up = {"__name__": "up"} | target, int(series is not None)
    return [up, *((labels | target, value) for labels, value in series or ())]


def dcgm_node(host, *loads, **labels):
    """A load is a key of `dcgm.LOADS`, figures, or None for a GPU that is missing."""
    return scraped(
        f"{host}:9400",
        [
            series
            for index, load in enumerate(loads)
            if load is not None
            for series in dcgm.series(
                host, index, dcgm.LOADS[load] if isinstance(load, str) else load, **labels
            )
        ],
    )


def real(folder, story):
    began, lines = int(time.time()), collections.defaultdict(list)
    for moment in range(_FIRST_S, _LAST_S, SCRAPE_S):
        for labels, value in story(moment):
            line = dcgm.page([(labels, value)]).rstrip()
            lines[line.rpartition(" ")[0]].append(f"{line} {began + moment}\n")
    (folder / "story").write_text("".join(line for series in lines.values() for line in series) + "# EOF\n")
    command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", folder / "story", folder / "data"]
    subprocess.run(command, check=True, capture_output=True)
    return Prometheus(folder, {})


def victoria(folder, story, scrape_s=SCRAPE_S):
    """It answers for 30 s ago, so that is when the story's moment 0 is."""
    began = int(time.time()) - 30
    lines = [
        f"{dcgm.page([series]).rstrip()} {(began + moment) * 1000}\n"
        for moment in range(_FIRST_S, _LAST_S, scrape_s)
        for series in story(moment)
    ]
    return VictoriaMetrics(folder, lines)


class Mock(Web):
    """Knows only the PromQL that gputop writes. Its clock stands still until a test moves `now_s`."""

    def __init__(self, story, tls=None):
        self.began, self.now_s = int(time.time()), 1
        self.requests, self.extra = [], {}
        self._scrape = functools.cache(lambda moment: list(story(moment)))
        self._stored = functools.cache(self._store)
        self._matching = functools.cache(self._match)
        super().__init__(self.query, tls)

    def query(self, request):
        self.requests.append(request)
        fields, result = request.fields, collections.defaultdict(list)
        end = float(fields.get("time") or fields.get("end") or self.began + self.now_s)
        for at in range(int(float(fields.get("start", end))), int(end) + 1, int(fields.get("step", 1))):
            for labels, value in self._evaluate(fields["query"], at - self.began):
                result[frozenset(labels.items())].append([at, str(value)])
        series = [
            {"metric": dict(labels)} | ({"values": points} if "step" in fields else {"value": points[0]})
            for labels, points in result.items()
        ]
        body = json.dumps({"status": "success", "data": {"result": series}} | self.extra)
        request.send(gzip.compress(body.encode(), 1), Content_Encoding="gzip")

    def _evaluate(self, query, now):
        def inner(text):
            return self._evaluate(text, now)

        if query == "vector(time())":
            return [({}, self.began + now)]
        if match := _fullmatch(r"(.*) (/|==|>) (\d+)", query):
            sign, number = match[2], int(match[3])
            kept = [s for s in inner(match[1]) if {"/": True, "==": s[1] == number, ">": s[1] > number}[sign]]
            return [(labels, value / number if sign == "/" else value) for labels, value in kept]
        if match := _fullmatch(r"(max|count) by \((.*?)\) \((.*)\)", query):
            groups = collections.defaultdict(list)
            for labels, value in inner(match[3]):
                groups[tuple((k, labels[k]) for k in match[2].split(",") if labels.get(k))].append(value)
            return [
                (dict(key), (max if match[1] == "max" else len)(values)) for key, values in groups.items()
            ]
        if " or " in query:
            first = {}
            for labels, value in (series for part in query.split(" or ") for series in inner(part)):
                first.setdefault(frozenset((labels | {"__name__": ""}).items()), (labels, value))
            return list(first.values())
        if match := _fullmatch(r"(.*) unless (.*)", query):
            present = [labels for labels, _ in inner(match[2])]
            return [(labels, value) for labels, value in inner(match[1]) if labels not in present]
        if match := _fullmatch(r"(.*) offset (\d+)s", query):
            return self._evaluate(match[1], now - int(match[2]))
        function, selector, window = _fullmatch(r"(?:(\w+)\()?(.*?)(?:\[(\d+)s\])?\)?", query).groups()
        return [
            (
                labels,
                {"timestamp": self.began + points[-1][0], "count_over_time": len(points)}.get(
                    function, points[-1][1]
                ),
            )
            for labels, points in self._select(selector, now, int(window or _LOOKBACK_S))
        ]

    def _select(self, selector, now, window):
        found = self._matching(selector, self.now_s)
        series = (
            (labels, points[bisect(points, (now - window,)) : bisect(points, (now + 1,))])
            for labels, points in found
        )
        return [(labels, points) for labels, points in series if points]

    def _match(self, selector, until):
        name, _, matchers = selector.partition("{")
        patterns = {key: json.loads(text) for key, text in re.findall(r'(\w+)=~?(".*?")', matchers)}
        names = patterns.pop("__name__", name).split("|")
        series = (one for name in names for one in self._stored(until).get(name, ()))
        return [s for s in series if all(_fullmatch(text, s[0].get(k, "")) for k, text in patterns.items())]

    def _store(self, until):
        """Each name's series, as their labels and their points."""
        found, named = collections.defaultdict(list), collections.defaultdict(list)
        moments = range(_FIRST_S, until + 1, SCRAPE_S)
        for scrape, alike in itertools.groupby(moments, self._scrape):
            alike = list(alike)
            for labels, value in scrape:
                found[frozenset(labels.items())] += zip(alike, itertools.repeat(value))
        for key, points in found.items():
            labels = dict(key)
            named[labels["__name__"]].append((labels, points))
        return named
